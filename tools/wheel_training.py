"""Trains a small model with and without an installed metalheap, and compares the losses."""

import sys
from pathlib import Path

import numpy as np
import torch

import metalheap


def train() -> list[float]:
    torch.manual_seed(0)
    inputs = torch.from_numpy(np.random.default_rng(0).random((256, 64), dtype=np.float32))
    model = torch.nn.Sequential(torch.nn.Linear(64, 512), torch.nn.GELU(), torch.nn.Linear(512, 64))
    optimizer = torch.optim.Adam(model.parameters())
    losses = []
    for _ in range(20):
        loss = (model(inputs) - inputs).square().mean()
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def main() -> None:
    if not Path(metalheap.__file__).is_relative_to(sys.prefix):
        sys.exit(f"{metalheap.__file__} is not the installed metalheap")
    expected = train()
    metalheap.install("cpu", numpy=True, explain=True)
    losses, allocations = train(), metalheap.stats().allocations
    if losses != expected or allocations < 100:
        sys.exit(f"after {allocations} allocations, the losses were {losses}, not {expected}")
    print(f"loss {losses[0]:.4f} to {losses[-1]:.4f} as on stock, in {allocations} allocations")


if __name__ == "__main__":
    main()
