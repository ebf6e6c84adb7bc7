"""The offloading benchmark's plan and arithmetic. Every figure is made up."""

import importlib

import pytest

from support import GIB, ROOT


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return importlib.import_module("benchmarks.offloading.__main__")


def test_each_job_runs_with_enough_memory_first(benchmark):
    options = benchmark.parse(["--ways", "metalheap", "accelerate"])
    assert [(peer.name, share) for peer, share in benchmark.plan("forward", options)] == [
        ("enough memory", 1),
        ("metalheap", 0.6),
        ("accelerate", 0.6),
        ("metalheap", 0.4),
    ]


@pytest.mark.parametrize(("last", "verdict"), [(1.0, "identical"), (2.0, "DIFFERENT")])
def test_a_row_leaves_out_the_warm_up_and_compares_every_result(benchmark, last, verdict):
    roomy = {"steps": [9] * 4 + [1, 1], "peak": 10 * GIB, "results": [1.0] * 6}
    run = roomy | {"steps": [20] * 4 + [2, 4], "limit": 6 * GIB, "fetched": [4 * GIB] * 6}
    run["results"] = [1.0] * 5 + [last]
    row = benchmark.row("forward", "metalheap", run, roomy, rate=2 * GIB)
    assert row[2].startswith("60% of 10")
    assert [float(row[5]), float(row[6]), row[8]] == [3, 2, verdict]
