"""torch on the CPU, served by the host device."""

import ctypes
import functools
import mmap
import sys
from pathlib import Path

from metalheap._errors import InstallError, warn_of_missing_patch
from metalheap._native import NativeAllocator
from metalheap._settings import Settings
from metalheap._torch import following, foresight
from metalheap._torch.compiler import Adapter, load_adapter

ADAPTER = Adapter("cpu", foresight.FLAGS, foresight.LIBRARIES)


def build() -> Path:
    return ADAPTER.build()


def attach(settings: Settings) -> list[NativeAllocator]:
    adapter, allocator = _load()
    settings.apply_to(allocator)
    if not adapter.metalheap_cpu_attach(ctypes.c_void_p(allocator.handle)):
        raise InstallError("another library has replaced torch's CPU allocator: use just one")
    following.follow_tensors(adapter, allocator, "cpu")
    return [allocator]


def detach() -> None:
    _load()[0].metalheap_cpu_detach()


def set_foresight(is_wanted: bool) -> None:
    _load()[0].metalheap_set_foresight(ctypes.c_bool(is_wanted))
    if is_wanted and sys.platform == "linux":
        _follow_mappings()


def set_recompute(is_wanted: bool) -> None:
    following.set_recomputing(_load()[0], is_wanted)


@functools.cache
def _follow_mappings() -> None:
    """torch.load and safetensors map a checkpoint through torch, and NumPy through Python."""
    follow = _load()[0].metalheap_follow_mappings
    follow.restype = ctypes.c_bool
    # The module may be a part of the interpreter.
    module = getattr(mmap, "__file__", None)
    in_python = ctypes.CDLL(module).PyInit_mmap if module else ctypes.pythonapi.Py_Initialize
    if not follow(in_python):
        effect = "weights that are mapped and then written at once may not page"
        warn_of_missing_patch("mapped files", effect)


@functools.cache
def _load() -> tuple[ctypes.CDLL, NativeAllocator]:
    adapter = load_adapter(build())
    adapter.metalheap_cpu_attach.restype = ctypes.c_bool
    return adapter, NativeAllocator("host")
