"""What `explain` costs and covers, and how true verdicts are: `python -m benchmarks.explaining`."""

import importlib

import torch

from metalheap._bench.trial import Trial


def run_model(name: str) -> float:
    """Runs a model workload on the CPU, and returns the seconds that its steps took."""
    torch.manual_seed(0)
    trial = Trial("cpu", scale=1)
    importlib.import_module(f"benchmarks.models.{name}").run(trial)
    return trial.seconds
