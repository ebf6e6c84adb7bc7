"""torch on NVIDIA GPUs, each served by its own CUDA device."""

import ctypes
import functools
from pathlib import Path

from metalheap._errors import warn_of_missing_patch
from metalheap._native import NativeAllocator
from metalheap._settings import Settings
from metalheap._torch import cuda_adapter
from metalheap._torch.patches.addresses import follow_addresses
from metalheap._torch.patches.sharing import mark_handles


def build() -> Path:
    return cuda_adapter.build()


def attach(settings: Settings) -> list[NativeAllocator]:
    allocators = cuda_adapter.attach(settings)
    mark_handles()
    return allocators


def detach() -> None:
    cuda_adapter.load().metalheap_cuda_detach()


def set_foresight(is_wanted: bool) -> None:
    cuda_adapter.load().metalheap_set_foresight(ctypes.c_bool(is_wanted and _follows_addresses()))


@functools.cache
def _follows_addresses() -> bool:
    adapter = cuda_adapter.load()
    if adapter.metalheap_follows_tensors() and follow_addresses(adapter):
        return True
    warn_of_missing_patch("tensors' addresses", "foresight is off on the GPU")
    return False
