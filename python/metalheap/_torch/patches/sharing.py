"""Marks the handles of shared CUDA tensors, so that they bring the adapter with them."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from metalheap._errors import warn_of_missing_patch
from metalheap._torch.cuda_sharing import Handle


@functools.cache
def mark_handles() -> None:
    share: Callable[..., tuple[Any, ...]] | None = getattr(
        torch.UntypedStorage, "_share_cuda_", None
    )
    if share is None:
        effect = "a process must install metalheap to receive a CUDA tensor from this one"
        return warn_of_missing_patch("shared CUDA tensors", effect)

    def share_and_mark(storage: torch.UntypedStorage) -> tuple[Any, ...]:
        device, handle, *rest = share(storage)
        is_ours = handle is not None and handle.startswith(b"metalheap ")
        return device, Handle(handle) if is_ours else handle, *rest

    torch.UntypedStorage._share_cuda_ = share_and_mark  # type: ignore[assignment, method-assign]
