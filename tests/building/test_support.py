"""The suite's own helpers fail when they should."""

import os
import signal
import subprocess

import pytest

import support
from torch_forks import run_after_torch


@pytest.mark.parametrize(
    ("body", "complaint"),
    [("pass", "only 2 of 3 ran"), ("pytest.skip()", "1 skipped"), ("assert False", "exit 1")],
)
def test_a_nested_run_counts_its_tests(tmp_path, monkeypatch, body, complaint):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-k test_one")
    file = tmp_path / "test_nested.py"
    file.write_text(f"import pytest\ndef test_one(): pass\ndef test_two(): {body}\n")
    with pytest.raises(AssertionError, match=complaint):
        support.run_pytest(file, at_least=3)


def test_a_build_is_reused_until_a_header_or_a_flag_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(support, "ROOT", tmp_path)
    (tmp_path / "main.c").write_text('#include "value.h"\nint main(void) { return VALUE; }\n')

    def build(value, *flags):
        (tmp_path / "value.h").write_text(f"#define VALUE {value}\n")
        program = support.build_once("main", ["cc", *flags, tmp_path / "main.c"])
        assert subprocess.call([program]) == value
        return program.stat().st_ino

    assert build(1) == build(1)
    assert len({build(1), build(2), build(1, "-O2")}) == 3


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("assert False", 1),
        ("sys.exit(7)", 7),
        ("atexit.register(os.kill, os.getpid(), 9)", -signal.SIGKILL),
    ],
)
def test_a_forked_program_ends_as_a_fresh_one_would(ending, status):
    with pytest.raises(AssertionError, match=f"exit {status}\n"):
        run_after_torch(f"import atexit, os, sys; {ending}")


def test_a_forked_program_has_its_own_surroundings(tmp_path, monkeypatch):
    program = """
        import os, sys, torch
        print(__name__, *sys.argv, os.getcwd(), os.environ.get("WORD"), hasattr(torch, "mark"))
        torch.mark = print("said", file=sys.stderr)
    """
    monkeypatch.chdir(tmp_path)
    for word in ("given", None):
        result = run_after_torch(program, 5, env=word and {"WORD": word})
        assert result.stdout == f"__main__ -c 5 {os.getcwd()} {word} False\n"
        assert result.stderr == "said\n"
