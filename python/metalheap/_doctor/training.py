"""A short training run. As a program, it measures one on either allocator and prints JSON."""

from __future__ import annotations

import json
import math
import sys
import time
from collections.abc import Sequence
from typing import cast

import metalheap
from metalheap._bench import kernel
from metalheap._torch import parse_device

_ROWS = (2048, 384, 2800, 1024, 1700, 640, 2400, 1300)


def train(kind: str, rows_by_step: Sequence[int]) -> tuple[list[float], float]:
    """Return the losses and the seconds per step. Nothing waits for the GPU between steps."""
    import torch

    torch.manual_seed(0)
    layers = [torch.nn.Linear(256, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 256)]
    model = torch.nn.Sequential(*layers).to(kind)
    data = torch.randn(max(rows_by_step), 256).to(kind)
    losses = []
    start = time.perf_counter()
    for rows in rows_by_step:
        loss = (model(data[:rows]) - data[:rows]).square().mean()
        model.zero_grad()
        loss.backward()
        # By hand, since torch.optim takes seconds to import.
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.sub_(cast(torch.Tensor, parameter.grad) * 0.1)
        losses.append(loss.detach())
    values = [loss.item() for loss in losses]
    return values, (time.perf_counter() - start) / len(rows_by_step)


def train_in_half(kind: str) -> tuple[list[list[float]], int]:
    """Return a deep model's losses and gradients with no limit, then in half, and that limit."""
    import torch

    def run() -> list[float]:
        torch.manual_seed(0)
        pairs = [(torch.nn.Linear(128, 128), torch.nn.GELU()) for _ in range(16)]
        model = torch.nn.Sequential(*(layer for pair in pairs for layer in pair)).to(kind)
        loss = model(torch.randn(8192, 128).to(kind)).square().sum()
        gradients = torch.autograd.grad(loss, list(model.parameters()))
        return [loss.item(), *(each.square().sum().item() for each in gradients)]

    metalheap.reset_peak_stats()
    roomy, before = run(), metalheap.stats()
    limit = before.live + (before.peak_live - before.live) // 2
    metalheap.set_memory_limit(limit)
    metalheap.reset_peak_stats()
    try:
        return [roomy, run()], limit
    finally:
        metalheap.set_memory_limit(None)


def compare_losses(kind: str, ours: Sequence[float], stock: Sequence[float]) -> str | None:
    """Say how they agree, or return None if they do not. MPS need not repeat bit for bit."""
    if ours == stock:
        return "identical"
    pairs = zip(ours, stock, strict=True)
    if kind == "mps" and all(math.isclose(*pair, rel_tol=1e-4) for pair in pairs):
        return "within 0.01%"
    return None


def _measure(device: str, allocator: str) -> dict[str, object]:
    import torch

    kind = parse_device(device)[0]
    if allocator == "metalheap":
        metalheap.install(kind)
    # The first use of each shape loads code and compiles kernels.
    train(kind, _ROWS[1:2])
    kernel.forget_peak()
    resident = kernel.resident_bytes().now
    if kind != "cpu":
        train(kind, _ROWS)
    losses, seconds = train(kind, _ROWS)
    if kind == "cpu":
        peak = kernel.resident_bytes().peak - resident
    else:
        peak = torch.accelerator.max_memory_reserved()
    return {"peak_bytes": peak, "step_seconds": seconds, "losses": losses}


if __name__ == "__main__":
    print(json.dumps({"measured": _measure(*sys.argv[1:])}))
