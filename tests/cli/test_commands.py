"""The command list, its errors, and `build-adapter`."""

import subprocess
import sys
from pathlib import Path

import pytest

from metalheap._cli import COMMANDS, main
from metalheap._torch import cpu, observer


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"usage: metalheap {command}" in capsys.readouterr().out


def test_the_script_and_the_module_are_one_program():
    ways = [Path(sys.executable).with_name("metalheap")], [sys.executable, "-m", "metalheap"]
    for way in ways:
        result = subprocess.run([*way, "replay", "absent.csv"], capture_output=True, text=True)
        assert (result.returncode, result.stdout) == (1, "")
        assert result.stderr == "metalheap replay: absent.csv: No such file or directory\n"


@pytest.mark.parametrize(
    "arguments", [[], ["fly"], ["replay", "t.csv", "--lag", "-1"], ["report", "t.csv"]]
)
def test_bad_usage_has_status_2(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)


def test_a_prebuilt_adapter_needs_no_compiler(tmp_path, monkeypatch):
    # In place of a minute's work, this compiler copies what the real one made for the other tests.
    copy = 'for output; do :; done\ncp "{}"/"$(basename "$output" .so)"-*.so "$output"'
    cpu.build()
    (tmp_path / "cxx").write_text(f"#!/bin/sh\n{copy.format(observer.build().parent)}\n")
    (tmp_path / "cxx").chmod(0o755)
    monkeypatch.setenv("CXX", str(tmp_path / "cxx"))
    monkeypatch.setenv("METALHEAP_CACHE_DIR", str(tmp_path))
    command = [sys.executable, "-m", "metalheap", "build-adapter", "--device", "cpu"]
    adapter = Path(subprocess.check_output(command, text=True).strip())
    assert adapter.is_file()
    assert adapter.is_relative_to(tmp_path)
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CXX")
    program = "import metalheap; metalheap.install('cpu', explain=True)"
    subprocess.check_call([sys.executable, "-c", program])
