"""What paging with foresight has done on a device. docs/foresight.md explains it."""

import ctypes
import dataclasses
import functools

from metalheap import _native
from metalheap._native import NativeAllocator

# What an adapter that observes operators is built with.
FLAGS = ("-DNDEBUG",)
LIBRARIES = ("torch_cpu", "c10")

_VisitPin = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_uint64)


@dataclasses.dataclass(frozen=True)
class Moves:
    """The fields of mh_pager_stats, since the process began."""

    fetched: int = 0
    written: int = 0
    reached_offloaded: int = 0
    adopted: int = 0
    waited_nanoseconds: int = 0
    period: int = 0


def moves_of(allocator: NativeAllocator) -> Moves:
    numbers = (ctypes.c_uint64 * len(dataclasses.fields(Moves)))()
    core().mh_pager_get_stats(ctypes.c_void_p(allocator.handle), numbers)
    return Moves(*numbers)


def pins_of(allocator: NativeAllocator) -> dict[str, int]:
    """Return the bytes that could not move, by the reason, as of when they were the most."""
    pins: dict[str, int] = {}
    visit = _VisitPin(lambda _, reason, size: pins.update({reason.decode(): size}))
    core().mh_pager_walk_pins(ctypes.c_void_p(allocator.handle), visit, None)
    return pins


@functools.cache
def core() -> ctypes.CDLL:
    """By way of the Python module, which finds the library that its allocators are from."""
    return ctypes.CDLL(_native.__file__)
