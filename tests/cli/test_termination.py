"""A scheduler ends a job with SIGTERM. It gets its summary, and ends as it would have."""

import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from metalheap._traces.formats import open_trace
from metalheap._traces.replay import Setup, replay_all
from support import MIB

TERMINATED = -signal.SIGTERM
OWN_HANDLER = "signal.signal(signal.SIGTERM, lambda *_: sys.exit(42))"
# The rest of the summary needs torch, but the signal does not.
WITHOUT_TORCH = "_native.call_before_termination(lambda: print('last words', file=sys.stderr))"


def terminate(folder, before="", after="", wait="time.sleep(60)", options=None):
    start = WITHOUT_TORCH if options is None else "import torch; kept = torch.ones(16 << 20)"
    lines = ["import ctypes, os, signal, sys, time", "from metalheap import _native"]
    lines += [before, start, after, "print('ready', flush=True)", wait]
    (folder / "job.py").write_text("\n".join(lines))
    launcher = [] if options is None else ["-m", "metalheap", "run", "--device=cpu", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, *launcher, "job.py"], cwd=folder, **pipes) as job:
        assert job.stdout.readline() == "ready\n", job.stderr.read()
        job.terminate()
        said = job.stderr.read()
    return job.returncode, said


def test_a_job_that_pages_is_summed_up_and_its_trace_is_whole(tmp_path):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as on_disk:
        options = ["--memory-limit=32MiB", f"--spill-dir={on_disk}", "--record=t.csv", "--explain"]
        status, said = terminate(tmp_path, options=options)
    assert status == TERMINATED
    assert said.count("metalheap: cpu: tensors peaked at 64 MiB") == 1
    assert re.search(r"paged up to \d+ MiB past the limit of 32 MiB", said)
    assert "job.py:4" in said.partition("tensors peaked")[2]
    if Path("/proc/self/io").exists():
        assert float(re.search(r"the kernel counts .* and ([\d.]+) MiB written", said)[1]) >= 32
    trace = open_trace(tmp_path / "t.csv")
    assert replay_all(trace, Setup()).peak_live >= 64 * MIB and trace.notes == []


def test_a_job_with_its_own_handler_is_summed_up_as_it_exits(tmp_path):
    status, said = terminate(tmp_path, after=OWN_HANDLER, options=[])
    assert (status, said.count("tensors peaked")) == (42, 1)


@pytest.mark.parametrize("when", ["before", "after"])
def test_the_programs_handler_is_kept(tmp_path, when):
    assert terminate(tmp_path, **{when: OWN_HANDLER}) == (42, "")


def test_a_program_that_ignores_it_goes_on(tmp_path):
    ignore = "signal.signal(signal.SIGTERM, signal.SIG_IGN)"
    assert terminate(tmp_path, before=ignore, wait="time.sleep(0.5)") == (0, "")


def test_a_library_that_chains_handlers_finds_none(tmp_path):
    check = "assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL"
    assert terminate(tmp_path, after=check) == (TERMINATED, "last words\n")


def test_a_program_that_never_lets_go_of_pythons_lock_still_ends(tmp_path):
    hold = "ctypes.PyDLL(None).system(b'echo ready; exec sleep 7 >&- 2>&-'); os._exit(0)"
    assert terminate(tmp_path, after=hold) == (TERMINATED, "")


def test_a_forked_child_ends_at_once_and_says_nothing(tmp_path):
    child = (
        "child = os.fork() or time.sleep(60) or os._exit(0); os.kill(child, signal.SIGTERM);"
        "assert os.waitpid(child, 0)[1] == signal.SIGTERM"
    )
    quiet = "import warnings; warnings.simplefilter('ignore')"
    assert terminate(tmp_path, before=quiet, after=child) == (TERMINATED, "last words\n")


def test_a_program_that_ends_meanwhile_still_has_the_signals_status(tmp_path):
    slow = "_native.call_before_termination(lambda: (started.set(), time.sleep(60)))"
    before = f"import threading; started = threading.Event(); {slow}"
    wait = "started.wait(); _native.stop_delaying_termination()"
    assert terminate(tmp_path, before=before, wait=wait) == (TERMINATED, "")
