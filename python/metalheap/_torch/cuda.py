"""torch on NVIDIA GPUs, each served by its own CUDA device."""

import ctypes
from pathlib import Path

from metalheap._native import NativeAllocator
from metalheap._settings import Settings
from metalheap._torch import cuda_adapter, following
from metalheap._torch.patches.sharing import mark_handles


def build() -> Path:
    return cuda_adapter.build()


def attach(settings: Settings) -> list[NativeAllocator]:
    allocators = cuda_adapter.attach(settings)
    mark_handles()
    following.follow_tensors(cuda_adapter.load(), allocators[0], "cuda")
    return allocators


def detach() -> None:
    cuda_adapter.load().metalheap_cuda_detach()


def set_foresight(is_wanted: bool) -> None:
    adapter = cuda_adapter.load()
    adapter.metalheap_set_foresight(ctypes.c_bool(is_wanted and following.is_following(adapter)))


def set_recompute(is_wanted: bool) -> None:
    following.set_recomputing(cuda_adapter.load(), is_wanted)
