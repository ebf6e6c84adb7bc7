"""The library that watches torch's operators for `explain`, on every device."""

import ctypes
import functools
from pathlib import Path

from metalheap._torch.compiler import Adapter, load_adapter

ADAPTER = Adapter("owners", ["-DNDEBUG"], ["torch_cpu", "c10", "shm"])


def build() -> Path:
    return ADAPTER.build()


@functools.cache
def load() -> ctypes.CDLL:
    """Return the library. Loading it switches no listener on."""
    return load_adapter(build())
