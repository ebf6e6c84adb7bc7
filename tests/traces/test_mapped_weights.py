"""A recording notes the checkpoints that the job maps."""

import sys

import pytest
import torch

import metalheap
from metalheap._torch.patches import file_mappings
from metalheap._traces.formats import open_trace
from metalheap._traces.replay import Setup
from metalheap._traces.verdict import judge
from support import MIB


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists a process's mappings")
def test_a_verdict_counts_what_torch_load_maps(tmp_path):
    torch.save(torch.ones(8 * MIB), tmp_path / "weights.pt")
    metalheap.install("cpu")
    try:
        with metalheap.record(tmp_path / "without.csv"):
            torch.ones(8)
        with metalheap.record(tmp_path / "with.csv"):
            torch.load(tmp_path / "weights.pt", mmap=True)
        _weights = torch.load(tmp_path / "weights.pt", mmap=True)
        with metalheap.record(tmp_path / "before.csv"):
            torch.ones(8)
    finally:
        metalheap.uninstall()
    traces = [open_trace(tmp_path / f"{name}.csv") for name in ("without", "with", "before")]
    mapped = [
        max(row["bytes"] for events in trace.batches() for row in events if is_mapped(trace, row))
        for trace in traces
    ]
    assert [(size - mapped[0]) // MIB for size in mapped] == [0, 32, 32]
    verdict, _ = judge(traces[1], Setup("metal"), 36 * MIB)
    assert verdict.outcome != "fits"


def test_a_torch_without_from_file_gets_one_warning(monkeypatch):
    monkeypatch.setattr(torch.UntypedStorage, "from_file", None)
    with pytest.warns(RuntimeWarning, match="may miss a checkpoint"):
        file_mappings.listeners.__wrapped__()


def is_mapped(trace, row):
    return row["name"] >= 0 and trace.names[row["name"]] == "mapped weights"
