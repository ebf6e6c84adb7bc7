"""What the CUDA benchmark calls in each of its processes, as methods of PROGRAM."""

import gc
import hashlib
import os
import random
import time
from typing import Any

import torch

import metalheap
from benchmarks.cuda.workloads import WORKLOADS

Figures = dict[str, Any]


class Program:
    def __init__(self) -> None:
        self._results: list[float] = []
        self._most_used = 0

    def card(self) -> Figures:
        return {"name": torch.cuda.get_device_name(), "free": torch.cuda.mem_get_info()[0]}

    def pin(self) -> None:
        """Steps that wait for Python vary with the cores that they land on."""
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-4:])

    def cap(self, limit: int) -> None:
        torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])

    def build(self, workload: str, is_deterministic: bool) -> None:
        if is_deterministic:
            os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
        torch.use_deterministic_algorithms(is_deterministic)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        torch.manual_seed(0)
        self._step = WORKLOADS[workload](random.Random(0))

    def step(self) -> float:
        start = time.perf_counter()
        self._results.append(self._step().item())
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        self._most_used = max(self._most_used, _used_by_driver())
        return seconds

    def finish(self) -> Figures:
        stats = torch.cuda.memory_stats()
        # The driver's figure includes the context and the kernels, which are all that is left now.
        del self._step
        gc.collect()
        torch.cuda.empty_cache()
        not_ours = _used_by_driver() - torch.cuda.memory_reserved()
        return {
            "digest": hashlib.sha256(repr(self._results).encode()).hexdigest(),
            "live": stats["requested_bytes.all.peak"] or stats["allocated_bytes.all.peak"],
            "held": stats["reserved_bytes.all.peak"],
            "driver": self._most_used - not_ours,
        }

    def overflow(self) -> Figures:
        """Writes distinct numbers to a tenth more memory than the card has, and reads them back."""
        size, length = torch.cuda.mem_get_info()[1], 1 << 27

        def numbers(index: int) -> torch.Tensor:
            return torch.arange(index * length, (index + 1) * length, device="cuda")

        start = time.perf_counter()
        tensors = [numbers(index) for index in range(int(size * 1.1) // (8 * length) + 1)]
        is_right = all(torch.equal(tensor, numbers(index)) for index, tensor in enumerate(tensors))
        return {
            "written": sum(tensor.nbytes for tensor in tensors),
            "card": size,
            "spilled": metalheap.stats().spilled,
            "is_right": is_right,
            "seconds": time.perf_counter() - start,
        }


def _used_by_driver() -> int:
    free, total = torch.cuda.mem_get_info()
    return total - free


PROGRAM = Program()
