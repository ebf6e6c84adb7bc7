"""What `explain` costs and covers, and how true verdicts are: `python -m benchmarks.explaining`."""

import importlib
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from metalheap._bench.trial import Trial

MODELS = ("bert", "resnet", "llama", "elementwise")


class _Stopwatch(Trial):
    seconds = 0.0

    @contextmanager
    def timed(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - start


def run_model(name: str) -> float:
    """Runs a model workload on the CPU, and returns the seconds that its steps took."""
    torch.manual_seed(0)
    trial = _Stopwatch("cpu", scale=1)
    importlib.import_module(f"benchmarks.models.{name}").run(trial)
    return trial.seconds
