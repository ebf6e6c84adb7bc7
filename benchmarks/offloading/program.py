"""What the offloading benchmark calls in each of its processes."""

import contextlib
import importlib
import time
from typing import Any

import torch
from accelerate import dispatch_model, infer_auto_device_map  # type: ignore[import-untyped]

import metalheap
from benchmarks.offloading.jobs import JOBS, Job
from metalheap._bench.peers import METALHEAP
from metalheap._install import allocator_for
from metalheap._torch import foresight

# A real job has these loaded, and that alone must not keep any tensor from moving.
for library in ("torchvision", "triton"):
    with contextlib.suppress(ImportError):
        importlib.import_module(library)


def install(limit: int | None) -> None:
    metalheap.install("cuda", memory_limit=limit)


def link() -> dict[str, Any]:
    """The card, and the bytes a second that reach it from pinned memory."""
    source = torch.empty(1 << 30, dtype=torch.uint8, pin_memory=True)
    target, seconds = source.cuda(), []
    for _ in range(3):
        start = time.perf_counter()
        target.copy_(source)
        seconds.append(time.perf_counter() - start)
    return {"name": torch.cuda.get_device_name(), "rate": source.nbytes / min(seconds)}


def run(name: str, way: str, trains: bool, limit: int, steps: int, patience: float) -> Any:
    """It stops early, once it has two steps, if it has run for `patience` seconds."""
    torch.manual_seed(0)
    start = time.perf_counter()
    job = JOBS[name]()
    job.model.train(trains)
    optimizer = torch.optim.AdamW(job.model.parameters(), lr=1e-5) if trains else None
    if way == "checkpointing":
        job.model.gradient_checkpointing_enable()
    if way == "accelerate":
        _offload(job, limit)
    torch.cuda.synchronize()
    found: dict[str, Any] = {"build": time.perf_counter() - start, "steps": [], "results": []}
    found["fetched"] = []
    torch.cuda.reset_peak_memory_stats()
    while len(found["steps"]) < steps and (
        len(found["steps"]) < 2 or sum(found["steps"]) < patience
    ):
        before, start = _fetched(way), time.perf_counter()
        found["results"].append(_step(job, optimizer, way).item())
        torch.cuda.synchronize()
        found["steps"].append(time.perf_counter() - start)
        found["fetched"].append(_fetched(way) - before)
    found["peak"] = torch.cuda.max_memory_allocated()
    if way.startswith(("metalheap", "baseline", "no foresight")):
        found["limit"] = metalheap.stats().limit
    return found


def _step(job: Job, optimizer: torch.optim.Optimizer | None, way: str) -> torch.Tensor:
    saving = torch.autograd.graph.save_on_cpu(pin_memory=True)
    with torch.set_grad_enabled(bool(optimizer)), contextlib.ExitStack() as stack:
        if way == "save_on_cpu":
            stack.enter_context(saving)
        result = job.forward()
    if optimizer:
        torch.autograd.backward(result)
        optimizer.step()
        optimizer.zero_grad()
    return result


def _offload(job: Job, limit: int) -> None:
    """Leaves on the GPU the weights that fit beside a step's own tensors."""
    weights = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    state = torch.cuda.get_rng_state()
    _step(job, None, "")
    torch.cuda.set_rng_state(state)
    room = limit - (torch.cuda.max_memory_allocated() - weights)
    places = infer_auto_device_map(
        job.model,
        max_memory={0: room, "cpu": weights},
        no_split_module_classes=list(getattr(job.model, "_no_split_modules", ["Block"])),
    )
    for name, place in places.items():
        if place == "cpu":
            job.model.get_submodule(name).cpu()
    # This layer reads its parts' weights without calling them.
    dispatch_model(
        job.model, places, main_device="cuda:0", preload_module_classes=["TransformerEncoderLayer"]
    )


def _fetched(way: str) -> int:
    return foresight.moves_of(allocator_for()).fetched if way == METALHEAP else 0
