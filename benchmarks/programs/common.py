"""What the programs share. Each is built on the default device, and returns its step."""

from collections.abc import Callable, Iterable

import torch

Step = Callable[[], object]


def training(
    parameters: Iterable[torch.Tensor], loss: Callable[[], torch.Tensor], batches: int = 1
) -> Step:
    """One update by AdamW, with the gradients of `batches` batches in mixed precision."""
    optimizer = torch.optim.AdamW([each for each in parameters if each.requires_grad], lr=1e-5)

    def step() -> None:
        for _ in range(batches):
            with torch.autocast(torch.get_default_device().type, torch.bfloat16):
                value = loss()
            torch.autograd.backward(value)
        optimizer.step()
        optimizer.zero_grad()

    return step
