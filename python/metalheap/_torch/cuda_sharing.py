"""Lets a process that has not installed metalheap receive a CUDA tensor from one that has."""

from collections.abc import Callable

from metalheap._torch import cuda_adapter


class Handle(bytes):
    """Only the adapter can open it, so it swaps the adapter in wherever it is unpickled."""

    def __reduce__(self) -> tuple[Callable[[bytes], bytes], tuple[bytes]]:
        return _arrive, (bytes(self),)


def _arrive(handle: bytes) -> bytes:
    cuda_adapter.stand_by()
    return Handle(handle)
