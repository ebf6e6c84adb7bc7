"""The library that watches torch's operators for `explain`, on every device."""

import ctypes
import functools
from pathlib import Path

from metalheap._torch.compiler import build_adapter, load_adapter

FLAGS = ("-DNDEBUG",)


def build() -> Path:
    return build_adapter("owners", FLAGS, libraries=["torch_cpu", "c10", "shm"])


@functools.cache
def load() -> ctypes.CDLL:
    """Return the library. Loading it switches no listener on."""
    return load_adapter(build())
