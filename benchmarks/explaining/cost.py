"""Rounds with and without `explain` alternate in one process, on one thread."""

import functools
import gc
import statistics
import time
from collections.abc import Callable

import torch

import metalheap
from benchmarks.explaining import run_model
from benchmarks.models import MODELS
from benchmarks.recording_overhead import tiny_training


def table(rounds: int) -> list[list[str]]:
    torch.set_num_threads(1)
    workloads: dict[str, Callable[[], float]] = {
        **{name: functools.partial(run_model, name) for name in MODELS},
        "tiny MLP": _run_tiny,
    }
    header = ["Workload", "Time with over without", "Bytes at the peak that have a line"]
    return [header, *([name, *_compare(run, rounds)] for name, run in workloads.items())]


def _run_tiny() -> float:
    train, start = tiny_training(), time.perf_counter()
    train()
    return time.perf_counter() - start


def _compare(run: Callable[[], float], rounds: int) -> list[str]:
    def seconds(explain: bool) -> float:
        gc.collect()
        metalheap.install("cpu", explain=explain)
        return run()

    seconds(explain=True)
    rows = metalheap.explain().rows
    share = sum(row["peak_bytes"] for row in rows if row["place"]) / sum(
        row["peak_bytes"] for row in rows
    )
    ratios = []
    for number in range(rounds):
        times = {explain: seconds(explain) for explain in (number % 2 == 0, number % 2 == 1)}
        ratios.append(times[True] / times[False])
    metalheap.install("cpu", explain=False)
    return ["{1:.3f} ({0:.3f} to {2:.3f})".format(*statistics.quantiles(ratios)), f"{share:.1%}"]
