"""`metalheap.record()`. Each program runs in a process of its own."""

import collections
import csv
import gzip
import signal
import textwrap

import numpy as np

from metalheap._traces.formats import open_trace
from metalheap._traces.replay import Setup, replay_all
from metalheap._traces.schema import Op
from metalheap._traces.trace_file import TraceFile
from support import MIB
from torch_forks import run_after_torch

PRELUDE = """
import os, sys, pytest, torch, metalheap
from pathlib import Path
from support import MIB, eventually
os.chdir(sys.argv[1])
def block(size):
    return torch.empty(size, dtype=torch.uint8)
"""


def run(program, folder, **options):
    return run_after_torch(PRELUDE + textwrap.dedent(program), folder, **options)


def test_a_trace_tells_what_the_allocator_did(tmp_path):
    program = """
        metalheap.install("cpu", memory_limit="64MiB")
        early = block(1234)
        with metalheap.record("run.csv.gz"):
            small = [block(100) for _ in range(40_000)]
            del small, early
            if (child := os.fork()) == 0:
                block(777)
                sys.exit()
            assert os.waitpid(child, 0)[1] == 0
            large = [block(40 * MIB) for _ in range(2)]
            del large
            metalheap.empty_cache()
        block(999)
        s = metalheap.stats()
        print(s.peak_live, s.peak_held, s.peak_spilled, s.purges, s.flushes)
    """
    live, held, spilled, purges, flushes = map(int, run(program, tmp_path).stdout.split())
    with gzip.open(tmp_path / "run.csv.gz", "rt") as file:
        assert file.readline() == "# metalheap trace version=2 device=host\n"
        rows = list(csv.DictReader(file))
    sizes = collections.defaultdict(list)
    for row in rows:
        sizes[row["op"]].append(int(row["bytes"] or 0))

    assert sizes["alloc"] == [1234, *[100] * 40_000, 40 * MIB, 40 * MIB]
    assert len(sizes["free"]) == len(sizes["alloc"])
    assert (max(sizes["held"]), max(sizes["spilled"]), sizes["mode"]) == (held, spilled, [1, 0])
    assert (len(sizes["purge"]), len(sizes["flush"])) == (purges, flushes)
    assert purges > 0
    times = [int(row["microseconds"]) for row in rows]
    assert times == sorted(times)
    assert times[0] < times[-1]
    assert [row["op"] for row in rows].index("end") == len(rows) - 1

    trace = open_trace(tmp_path / "run.csv.gz")
    assert replay_all(trace, Setup()).peak_live == live == 80 * MIB
    assert (trace.device, trace.notes) == ("host", [])


def test_a_trace_cut_short_by_a_kill_still_opens(tmp_path):
    program = """
        from metalheap._traces.formats import open_trace
        metalheap.install("cpu")
        with metalheap.record("run.csv.gz"):
            kept = block(5000)
            batches = lambda: open_trace(Path("run.csv.gz")).batches()
            assert eventually(lambda: any(5000 in events["bytes"] for events in batches()))
            os.kill(os.getpid(), 9)
    """
    assert run(program, tmp_path, check=False).returncode == -signal.SIGKILL
    trace = open_trace(tmp_path / "run.csv.gz")
    assert replay_all(trace, Setup()).peak_live == 5000
    assert "cut short" in trace.notes[0]


def test_crashes_in_a_row_keep_the_last_whole_trace(tmp_path):
    def write(text, ends):
        file = TraceFile(tmp_path / "run.csv")
        file.write(text)
        if ends:
            file.finish()
        return {path.suffix: path.read_bytes() for path in tmp_path.iterdir()}

    write(b"whole", ends=True)
    for text in (b"1", b"2"):
        write(text, ends=False)
    assert write(b"3", ends=False) == {".previous": b"whole", ".partial": b"2", ".csv": b"3"}
    assert write(b"new", ends=True) == {".partial": b"3", ".csv": b"new"}


def test_failures_are_named_and_lose_no_file(tmp_path):
    program = """
        import resource
        def record(path, blocks=0):
            with metalheap.record(path):
                for _ in range(blocks):
                    block(64)

        with pytest.raises(metalheap.InstallError, match="not installed"):
            record("run.csv")
        metalheap.install("cpu")
        with pytest.raises(FileNotFoundError, match="absent/run.csv"):
            record("absent/run.csv")
        with pytest.raises(IsADirectoryError):
            record(".")
        with pytest.raises(KeyError), metalheap.record("run.csv"):
            with pytest.raises(ValueError, match="running already"):
                record("run.csv")
            block(4321)
            raise KeyError
        whole = Path("run.csv").read_text()
        assert ",4321," in whole and whole.splitlines()[-1].startswith("end,")

        for room in (0, 1000):
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, -1))
            with pytest.raises(OSError, match="run.csv"):
                record("run.csv", blocks=1000)
            assert Path("run.csv").read_text() == whole
        record("run.csv", blocks=1)
        assert Path("run.csv").read_text().count("alloc") == 1
    """
    run(program, tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"run.csv", "run.csv.partial"}
    assert replay_all(open_trace(tmp_path / "run.csv.partial"), Setup()).peak_live == 64


def test_a_trace_is_whole_after_running_out_of_memory_or_ctrl_c(tmp_path):
    program = """
        import signal, threading
        from metalheap._traces.trace_file import TraceFile
        metalheap.install("cpu", memory_limit="64MiB", permit_exceeding_system_ram=False)
        with pytest.raises(torch.OutOfMemoryError), metalheap.record("full.csv"):
            kept = block(40 * MIB)
            block(30 * MIB)
        del kept

        with pytest.raises(KeyboardInterrupt), metalheap.record("within.csv.gz"):
            block(111)
            signal.raise_signal(signal.SIGINT)

        interrupted, finish = threading.Event(), TraceFile.finish
        def interrupt(*_):
            signal.signal(signal.SIGINT, lambda *_: None)
            interrupted.set()
            raise KeyboardInterrupt
        def finish_after_ctrl_c(file):
            # Python overlooks a signal that comes just before a thread blocks on a lock.
            while not interrupted.wait(0.05):
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            finish(file)
        signal.signal(signal.SIGINT, interrupt)
        TraceFile.finish = finish_after_ctrl_c
        with pytest.raises(KeyboardInterrupt), metalheap.record("closing.csv.gz"):
            block(222)
        os._exit(0)
    """
    run(program, tmp_path)
    for name, size in (("full.csv", 40 * MIB), ("within.csv.gz", 111), ("closing.csv.gz", 222)):
        trace = open_trace(tmp_path / name)
        assert (replay_all(trace, Setup()).peak_live, trace.notes) == (size, [])
    rows = csv.DictReader((tmp_path / "full.csv").read_text().splitlines()[1:])
    limits = [(r["op"], int(r["bytes"]), r["name"]) for r in rows if r["op"] in ("limit", "oom")]
    assert limits == [("limit", 64 * MIB, "memory_limit"), ("oom", 30 * MIB, "memory_limit")]


def test_events_wait_on_the_disk_while_the_writer_cannot_keep_up(tmp_path):
    program = """
        import numpy, threading
        from metalheap._traces.recording import Recording
        from metalheap._install import allocator_for
        metalheap.install("cpu", numpy=True)
        may_write, write_some = threading.Event(), Recording._write_some
        Recording._write_some = lambda self: may_write.wait() and write_some(self)
        recording = Recording(allocator_for("cpu"), Path("run.csv.gz"))
        for size in range(1, 200_001):
            numpy.empty(size % 500 + 1, "u1")
        assert os.fstat(recording._scratch.fileno()).st_size > 2 * MIB
        may_write.set()
        assert eventually(lambda: os.fstat(recording._scratch.fileno()).st_size == 0)
        recording.close()
    """
    run(program, tmp_path)
    trace = open_trace(tmp_path / "run.csv.gz")
    events = np.concatenate(list(trace.batches()))
    sizes = events["bytes"][events["op"] == Op.ALLOC]
    assert np.array_equal(sizes, np.arange(1, 200_001) % 500 + 1)
    assert (np.diff(events["microseconds"]) >= 0).all()
    assert trace.notes == []
    assert [path.name for path in tmp_path.iterdir()] == ["run.csv.gz"]
