"""Runs the model workloads on metalheap and on each peer that is present."""

import sys

from benchmarks.models import MODELS
from metalheap._bench.runner import Workload, python_workload
from metalheap._bench.suite import Suite


def make_workload(name: str, device: str, scale: float) -> Workload:
    return python_workload(name, f"benchmarks.models.{name}:run", device, scale)


if __name__ == "__main__":
    suite = Suite("metalheap-models", MODELS, make_workload)
    sys.exit(suite.main(__doc__))
