"""`dump_snapshot`, as torch's own readers and ours see it."""

import itertools
import pickle
import random

import pytest
import torch
from torch.cuda import _memory_viz

import metalheap
from explain.places import here
from metalheap import _native
from metalheap._cli import main
from metalheap._explain import watching
from metalheap._explain.snapshot import take_snapshot
from metalheap._sizes import format_size
from metalheap._traces.formats import open_trace
from metalheap._traces.replay import Setup, replay_all
from support import MIB


def assert_viewable(snapshot):
    """Undoes the history as the viewer does. No block may meet another, or leave the segments."""
    spans, live = [], {}
    for segment in snapshot["segments"]:
        sizes = [block["size"] for block in segment["blocks"]]
        starts = list(itertools.accumulate(sizes, initial=segment["address"]))
        assert starts == [*(block["address"] for block in segment["blocks"]), starts[-1]]
        assert sum(sizes) == segment["total_size"]
        spans.append((starts[0], starts[-1]))
        live |= {b["address"]: b["size"] for b in segment["blocks"] if b["state"] != "inactive"}
    for entry in reversed(snapshot["device_traces"][0]):
        start, end = entry["addr"], entry["addr"] + entry["size"]
        if entry["action"] == "segment_unmap":
            assert not any(low < end and start < high for low, high in spans)
            spans.append((start, end))
        elif entry["action"] == "alloc":
            assert live.pop(start) == entry["size"]
        elif entry["action"] == "free_completed":
            assert not any(low < end and start < low + size for low, size in live.items())
            covered = sum(max(min(end, high) - max(start, low), 0) for low, high in spans)
            assert covered == entry["size"]
            live[start] = entry["size"]


def test_torch_and_metalheap_both_read_it(explaining, tmp_path):
    torch.empty(24 * MIB, dtype=torch.uint8)
    kept, place = torch.empty(5 * MIB, dtype=torch.uint8), here()
    metalheap.empty_cache()
    metalheap.dump_snapshot(tmp_path / "run.pickle")

    snapshot = pickle.loads((tmp_path / "run.pickle").read_bytes())
    assert_viewable(snapshot)
    blocks = [block for segment in snapshot["segments"] for block in segment["blocks"]]
    (block,) = (block for block in blocks if block["address"] == kept.data_ptr())
    operator, line = block["frames"][:2]
    assert operator["name"].startswith("aten::empty")
    assert f"{line['filename']}:{line['line']}".endswith(place)
    assert "24.0MiB" in _memory_viz.trace(snapshot)
    assert "total_reserved" in _memory_viz.segsum(snapshot)

    trace = open_trace(tmp_path / "run.pickle")
    assert (trace.device, trace.has_history) == ("host", True)
    assert replay_all(trace, Setup()).peak_live == metalheap.stats().peak_live
    assert any(place in owner.place for owner in trace.owners.values())


@pytest.mark.parametrize("like", ["host", "cuda", "metal"])
def test_a_random_history_can_be_undone_on_each_device(explaining, like):
    allocator, chance, blocks = metalheap.Allocator("virtual", like=like), random.Random(0), []
    blocks.append(allocator.allocate(3 * MIB))
    callback = watching._prepare().metalheap_owners_callback()
    _native.watch_owners(allocator._allocator, callback)
    for step in range(400):
        blocks.append(allocator.allocate(chance.choice([100, 5000, MIB, 9 * MIB]) + step % 3))
        if len(blocks) > 20:
            blocks.pop(chance.randrange(len(blocks))).free()
        if step % 100 == 99:
            allocator.empty_cache()
    snapshot = take_snapshot(allocator._allocator, like)
    assert_viewable(snapshot)
    assert sum(each["allocated_size"] for each in snapshot["segments"]) == allocator.stats().live
    assert sum(each["total_size"] for each in snapshot["segments"]) == allocator.stats().held
    assert sum(entry["action"] == "alloc" for entry in snapshot["device_traces"][0]) == 400


def test_only_the_latest_history_is_kept(explaining):
    for size in range(1, 70_000):
        torch.ByteTensor(size % 1000 + 1)
    events = _native.recent_events(metalheap._install.allocator_for("cpu"))
    assert len(events) == 1 << 17
    assert [(is_free, size) for is_free, _, size, *_ in events[-2:]] == [(0, 1000), (1, 1000)]


def test_a_history_that_has_lost_the_peak_is_refused(explaining, tmp_path, capsys):
    torch.ByteTensor(metalheap.stats().live + 8 * MIB)
    for _ in range(66_000):
        torch.ByteTensor(1)
    metalheap.dump_snapshot(tmp_path / "run.pickle")
    assert main(["replay", str(tmp_path / "run.pickle")]) == 1
    assert f"lost the peak of {format_size(metalheap.stats().peak_live)}" in capsys.readouterr().err


def test_without_explain_it_says_how_to_get_a_history(tmp_path, capsys):
    metalheap.install("cpu", explain=False)
    kept = torch.empty(MIB)
    with pytest.warns(RuntimeWarning, match=r"install\(explain=True\)"):
        metalheap.dump_snapshot(tmp_path / "run.pickle")
    metalheap.uninstall()
    snapshot = pickle.loads((tmp_path / "run.pickle").read_bytes())
    assert sum(segment["allocated_size"] for segment in snapshot["segments"]) >= kept.nbytes
    trace = open_trace(tmp_path / "run.pickle")
    assert not trace.has_history
    assert "shows no peak" in trace.notes[0]
