import os
import re
import subprocess
import sys

import pytest

from metalheap._cli import main
from metalheap._doctor import behaviours, comparison


def doctor(capsys, *arguments):
    status = main(["doctor", *arguments])
    return status, capsys.readouterr().out


def test_the_host_passes_whatever_the_users_settings(capsys, monkeypatch):
    monkeypatch.setenv("METALHEAP_MEMORY_LIMIT", "1MiB")
    status, report = doctor(capsys, "--device", "cpu")
    assert status == 0, report
    assert report.endswith("8 passed, 0 failed, 0 skipped.\n")
    assert "METALHEAP_MEMORY_LIMIT=1MiB" in report
    table = (
        r"Beside stock.*\n.*\n +host +stock +\d+ +[\d.]+ +last .*\n +host +metalheap .*identical"
    )
    assert re.search(table, report), report


@pytest.mark.parametrize(
    ("device", "ours", "verdict"),
    [
        ("metal", ([b"1.00001"], None), "within 0.01%"),
        ("metal", ([b"1.01"], None), "FAIL: they differ"),
        ("metal", ([b"NaN"], None), "FAIL: they differ"),
        ("host", ([b"1.00001"], None), "FAIL: they differ"),
        ("host", ([], "no answer"), "FAIL: no answer"),
    ],
)
def test_the_comparison_judges_the_losses(monkeypatch, device, ours, verdict):
    def run_child(module, arguments, timeout):
        losses, failure = ([b"1.0"], None) if "stock" in arguments else ours
        line = b'{"measured": {"peak_bytes": 1, "step_seconds": 1, "losses": [%b]}}'
        return [line % loss for loss in losses], failure

    monkeypatch.setattr(comparison, "run_child", run_child)
    result = comparison.compare(device, timeout=1)
    assert result.rows[1][-1].startswith(verdict)
    assert result.has_failed == verdict.startswith("FAIL")


@pytest.mark.skipif(sys.platform == "darwin", reason="a Mac has Metal")
def test_an_absent_device_fails_only_when_asked_for(capsys, monkeypatch):
    monkeypatch.setattr("metalheap._cli.doctor.run_checks", lambda *_: [])
    assert doctor(capsys)[0] == 0
    status, report = doctor(capsys, "--device", "metal")
    assert status == 1
    assert "metal: not present: the metal device needs a Mac" in report


@pytest.mark.parametrize(
    ("sabotage", "expected"),
    [
        ("os.abort()", "the process ended with status -6"),
        ("os.write(2, b'hung') and time.sleep(600)", "no answer after 300 seconds"),
        ("os._exit(0)", "the process ended with status 0"),
    ],
)
def test_a_crash_or_hang_is_reported_against_its_check(capsys, monkeypatch, sabotage, expected):
    program = (
        "import metalheap, os, runpy, time;"
        f"metalheap.Allocator.empty_cache = lambda self: {sabotage};"
        "runpy.run_module('metalheap._doctor', run_name='__main__')"
    )

    class Sabotaged(subprocess.Popen):
        def __init__(self, command, **options):
            self.is_checks = "metalheap._doctor" in command
            sabotaged = [sys.executable, "-c", program, "host"]
            super().__init__(sabotaged if self.is_checks else command, **options)

        def communicate(self, input=None, timeout=None):
            """Time runs out when the hang begins, however slow the machine is to get there."""
            if not (self.is_checks and timeout and os.read(self.stderr.fileno(), 4) == b"hung"):
                return super().communicate(input, timeout)
            self.kill()
            raise subprocess.TimeoutExpired(self.args, timeout, *super().communicate())

    monkeypatch.setattr(subprocess, "Popen", Sabotaged)
    status, report = doctor(capsys, "--device", "host")
    assert status == 1
    assert "ok    heaps by size" in report
    assert f"FAIL  purging        {expected}" in report


def test_a_check_fails_when_its_behaviour_is_missing(monkeypatch):
    monkeypatch.setattr(behaviours.Allocator, "empty_cache", lambda self: None)
    with pytest.raises(AssertionError, match="still held"):
        behaviours.purging("host")
