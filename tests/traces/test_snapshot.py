"""Reading PyTorch's memory snapshots."""

import gzip
import os
import pickle
import resource
import sys

import pytest

from metalheap._traces.events import TraceError
from metalheap._traces.formats import open_trace
from metalheap._traces.replay import Setup, replay_all
from metalheap._traces.schema import Op

FRAMES = [
    {"filename": "CUDACachingAllocator.cpp", "line": 0, "name": "malloc"},
    {"filename": "/env/site-packages/torch/nn/linear.py", "line": 9, "name": "forward"},
    {"filename": "train.py", "line": 41, "name": "step"},
]


def entry(action, address, size, time=0, **more):
    return {"action": action, "addr": address, "size": size, "time_us": 10**15 + time} | more


def segment(address, blocks, device=0):
    return {
        "device": device,
        "address": address,
        "total_size": sum(size for _, size in blocks),
        "blocks": [
            {"state": state, "size": size, "requested_size": size - 1} for state, size in blocks
        ],
    }


@pytest.fixture
def read(tmp_path):
    def read(snapshot, pack=bytes, **options):
        path = tmp_path / "dump.pickle"
        path.write_bytes(pack(pickle.dumps(snapshot)))
        return open_trace(path, **options)

    return read


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_history_that_starts_mid_run(read, pack):
    snapshot = {
        "segments": [
            segment(0, [("active_allocated", 512), ("inactive", 512)]),
            segment(4096, [("active_allocated", 2048)]),
        ],
        "device_traces": [
            [
                entry("free_completed", 800, 100),
                entry("free_requested", 512, 200, time=1, frames=FRAMES),
                entry("segment_alloc", 4096, 2048, time=2),
                entry("alloc", 4096, 2047, time=3, stream=0x7F00, frames=FRAMES),
                entry("free_completed", 512, 200, time=4),
                entry("segment_free", 8192, 64, time=5),
                {"action": "oom", "size": 9999, "device_free": 1},
                entry("an action from a later torch", 0, 0, time=6),
            ]
        ],
    }
    trace = read(snapshot, pack)
    (events,) = trace.batches()
    assert events[["op", "id", "bytes", "microseconds"]].tolist() == [
        (Op.HELD, -1, 1024 + 64, 0),
        (Op.ALLOC, 1, 511, 0),
        (Op.ALLOC, 2, 200, 0),
        (Op.FREE, 2, -1, 1),
        (Op.IN_FLIGHT, -1, 200, 1),
        (Op.HELD, -1, 3072 + 64, 2),
        (Op.ALLOC, 3, 2047, 3),
        (Op.IN_FLIGHT, -1, 0, 4),
        (Op.HELD, -1, 3072, 5),
        (Op.PURGE, -1, 64, 5),
        (Op.OOM, -1, 9999, 5),
    ]
    assert events["stream"][events["op"] == Op.ALLOC].tolist() == [0, 0, 1]
    assert events["owner"][events["op"] == Op.ALLOC].tolist() == [-1, -1, 1]
    assert trace.owners[1].place == "train.py:41 in step"
    assert replay_all(trace, Setup("cuda")).peak_live == 511 + 2047
    assert (trace.gap, len(trace.notes)) == ("", 1)
    assert "begins with 711 B already live" in trace.notes[0]


def test_a_history_that_lacks_entries_gives_no_peak(read):
    def gap(entries, **block):
        segments = [segment(0, [("active_allocated", 512)])]
        segments[0]["blocks"][0] |= block
        return read({"segments": segments, "device_traces": [entries]}).gap

    passing = [entry("alloc", 4096, 8), entry("free_requested", 4096, 8)]
    assert gap([entry("alloc", 0, 511), *passing], frames=FRAMES) == ""
    assert "lost its oldest entries" in gap(passing, frames=FRAMES)
    assert "misses the frees" in gap(passing[:1])


def test_a_paused_history_may_miss_frees_and_allocations(read):
    entries = [entry(action, 0, 8) for action in ["alloc"] * 2 + ["free_requested"] * 2]
    result = replay_all(read({"segments": [], "device_traces": [entries]}), Setup())
    assert (result.requests, result.peak_live) == (2, 8)


def test_the_busiest_gpu_is_read_unless_one_is_named(read):
    snapshot = {
        "segments": [segment(0, [("active_allocated", 11)])],
        "device_traces": [[], [], [entry("alloc", 0, 70)]],
    }
    busiest, first = read(snapshot), read(snapshot, gpu=0)
    assert [replay_all(trace, Setup()).peak_live for trace in (busiest, first)] == [70, 10]
    assert "busiest: 2" in busiest.notes[0]
    assert "no history" in first.notes[-1]
    with pytest.raises(TraceError, match="nothing on GPU 1; it has 0, 2"):
        read(snapshot, gpu=1)


def test_a_pickle_that_calls_a_function_is_refused_unrun(read, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(TraceError, match=r"mkdir.*code is refused"):
        read({"segments": [MakesAFolder()]})
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("snapshot", "message"),
    [
        ({"weights": [1.0]}, "'segments' is missing"),
        (7, "not laid out as a PyTorch memory snapshot"),
        ({"segments": [], "device_traces": [[entry("alloc", 0, 1), {}]]}, "entry 2: .*'action'"),
        (
            {"segments": [], "device_traces": [[entry("alloc", 0, -1)]]},
            "entry 1: .*'size' is negative",
        ),
        ({"segments": [], "device_traces": [[entry("alloc", 0, 2**70)]]}, "entry 1: "),
    ],
)
def test_other_data_is_named(read, snapshot, message):
    with pytest.raises(TraceError, match=rf"dump\.pickle.*{message}"):
        read(snapshot)


def test_a_truncated_pickle_is_named(read):
    with pytest.raises(TraceError, match=r"dump\.pickle: cannot load this pickle"):
        read({"segments": []}, pack=lambda data: data[:-4])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_a_damaged_pickle_cannot_take_much_more_memory_than_its_size(read, monkeypatch):
    # The caller's other threads must not meet the bound, even for a moment.
    monkeypatch.delattr(resource, "setrlimit")
    far_memo_slot = pickle.LONG_BINPUT + (1 << 26).to_bytes(4, "little")
    before = resource.getrlimit(resource.RLIMIT_AS)
    with pytest.raises(TraceError, match="damaged, or too large"):
        read({"segments": []}, pack=lambda data: data[:-1] + far_memo_slot + pickle.STOP)
    assert resource.getrlimit(resource.RLIMIT_AS) == before


def test_a_pickle_that_overflows_the_stack_is_named(read):
    deep_key = pickle.EMPTY_TUPLE + pickle.TUPLE1 * 3_000_000
    insertion = deep_key + pickle.NONE + pickle.SETITEM + pickle.STOP
    with pytest.raises(TraceError, match=r"dump\.pickle: (this pickle is damaged|cannot load)"):
        read({"segments": []}, pack=lambda data: data[:-1] + insertion)


def test_no_module_in_the_working_folder_runs(read, tmp_path, monkeypatch):
    (tmp_path / "pickle.py").write_text("raise SystemExit('this ran')")
    monkeypatch.chdir(tmp_path)
    trace = read({"segments": [], "device_traces": [[entry("alloc", 0, 70)]]})
    assert replay_all(trace, Setup()).peak_live == 70
