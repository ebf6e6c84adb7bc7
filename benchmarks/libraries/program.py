"""One run of a job, in a process of its own."""

import contextlib
import hashlib
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

import torch

import metalheap
from benchmarks.libraries.jobs import JOBS, Job
from benchmarks.libraries.runs import FILLED, METALHEAP, STOCK, Plan, Run
from metalheap._install import allocator_for
from metalheap._torch.foresight import moves_of, pins_of

# It ends when its input does.
_FILLER = """
import ctypes, sys
driver, made = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()
free, total = ctypes.c_size_t(), ctypes.c_size_t()
assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(made), 0) == 0
assert driver.cuCtxSetCurrent(made) == 0
assert driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
size = ctypes.c_size_t(free.value - int(sys.argv[1]))
assert driver.cuMemAlloc_v2(ctypes.byref(made), size) == 0
print(flush=True)
sys.stdin.read()
"""


def run(**fields: Any) -> dict[str, Any]:
    """Takes a plan's fields, and gives the rest of a run's."""
    plan = Plan(**fields)
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    if plan.is_ours:
        metalheap.install("cuda", memory_limit=plan.limit if plan.way == METALHEAP else None)
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    with _filled_card(plan.limit) if plan.way == FILLED else contextlib.nullcontext():
        torch.manual_seed(0)
        job = JOBS[plan.job](plan)
        found = Run(plan, weights=torch.cuda.memory_allocated())
        torch.cuda.reset_peak_memory_stats()
        for _ in range(plan.steps):
            _step(job, found)
        found.peak = metalheap.stats().limit if plan.is_ours else torch.cuda.max_memory_allocated()
        if plan.is_ours:
            found.on_host = allocator_for().stats()["lifetime_peak_spilled"]
            found.pins = pins_of(allocator_for())
        trained = (each for each in job.model.parameters() if each.requires_grad)
        if job.model.training:
            found.digests.append(_digest(each.view(torch.int16).sum(-1) for each in trained))
        if (plan.job, plan.way) == ("chat", STOCK):
            found.passes = _passes(job)
    return {name: value for name, value in vars(found).items() if name != "plan"}


def _step(job: Job, found: Run) -> None:
    def fetched() -> int:
        return moves_of(allocator_for()).fetched if found.plan.is_ours else 0

    torch.cuda.synchronize()
    before, start = fetched(), time.perf_counter()
    result = job.step().detach()
    torch.cuda.synchronize()
    found.seconds.append(time.perf_counter() - start)
    found.fetched = fetched() - before
    # Equal digests of nothing but NaN would prove little.
    if not result.isfinite().all():
        raise RuntimeError("a result is not finite")
    found.digests.append(_digest([result]))


def _passes(job: Job) -> list[tuple[float, int]]:
    passes, start = [], time.perf_counter()

    def end_pass(*_: object) -> None:
        nonlocal start
        torch.cuda.synchronize()
        passes.append((time.perf_counter() - start, torch.cuda.max_memory_allocated()))
        torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()

    with job.model.register_forward_hook(end_pass):
        job.step()
    return passes


def _digest(tensors: Iterable[torch.Tensor]) -> str:
    contents = hashlib.sha256()
    for tensor in tensors:
        contents.update(tensor.cpu().flatten().view(torch.uint8).numpy().tobytes())
    return contents.hexdigest()


@contextlib.contextmanager
def _filled_card(room: int) -> Iterator[None]:
    """Another process takes all but that much of what metalheap could have."""
    # cuBLAS takes memory of its own as it starts.
    torch.ones(8, 8, device="cuda").square().mm(torch.ones(8, 8, device="cuda"))
    free = torch.cuda.mem_get_info()[0] - (metalheap.stats().limit - room)
    command = [sys.executable, "-c", _FILLER, str(free)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as filler:
        if not filler.stdout or not filler.stdout.readline():
            raise RuntimeError("the card could not be filled")
        yield
