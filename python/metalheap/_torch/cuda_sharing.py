"""Lets a process that has not installed metalheap receive a CUDA tensor from one that has."""

import functools
from collections.abc import Callable
from typing import Any


class _Handle(bytes):
    """Only the adapter can open it, so it swaps the adapter in wherever it is unpickled."""

    def __reduce__(self) -> tuple[Callable[[bytes], bytes], tuple[bytes]]:
        return _arrive, (bytes(self),)


def _arrive(handle: bytes) -> bytes:
    from metalheap._torch.cuda import stand_by

    stand_by()
    return _Handle(handle)


@functools.cache
def mark_handles() -> None:
    import torch

    share: Callable[..., tuple[Any, ...]] = torch.UntypedStorage._share_cuda_

    def share_and_mark(storage: torch.UntypedStorage) -> tuple[Any, ...]:
        device, handle, *rest = share(storage)
        is_ours = handle is not None and handle.startswith(b"metalheap ")
        return device, _Handle(handle) if is_ours else handle, *rest

    torch.UntypedStorage._share_cuda_ = share_and_mark  # type: ignore[assignment, method-assign]
