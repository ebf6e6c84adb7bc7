"""torch on the CPU, served by the host device."""

import ctypes
import functools
from pathlib import Path

from metalheap._errors import InstallError
from metalheap._native import NativeAllocator
from metalheap._settings import Settings
from metalheap._torch import foresight
from metalheap._torch.compiler import Adapter, load_adapter

ADAPTER = Adapter("cpu", foresight.FLAGS, foresight.LIBRARIES)


def build() -> Path:
    return ADAPTER.build()


def attach(settings: Settings) -> list[NativeAllocator]:
    adapter, allocator = _load()
    settings.apply_to(allocator)
    if not adapter.metalheap_cpu_attach(ctypes.c_void_p(allocator.handle)):
        raise InstallError("another library has replaced torch's CPU allocator: use just one")
    return [allocator]


def detach() -> None:
    _load()[0].metalheap_cpu_detach()


def set_foresight(is_wanted: bool) -> None:
    _load()[0].metalheap_set_foresight(ctypes.c_bool(is_wanted))


@functools.cache
def _load() -> tuple[ctypes.CDLL, NativeAllocator]:
    adapter = load_adapter(build())
    adapter.metalheap_cpu_attach.restype = ctypes.c_bool
    return adapter, NativeAllocator("host")
