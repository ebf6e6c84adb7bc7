"""A lean, fast memory allocator for PyTorch that pages instead of dying.

Call `metalheap.install()` before the model is built.
"""

from __future__ import annotations

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from metalheap._allocator import Allocator
    from metalheap._buffer import Buffer
    from metalheap._errors import BufferTooLargeError, InstallError, OutOfMemoryError
    from metalheap._explain.explanation import explain
    from metalheap._explain.marks import mark
    from metalheap._explain.snapshot import dump_snapshot
    from metalheap._install import (
        empty_cache,
        install,
        is_installed,
        paging,
        reset_peak_stats,
        set_memory_limit,
        stats,
        uninstall,
    )
    from metalheap._stats import Stats
    from metalheap._traces.recording import record

__version__ = "0.2.0"

__all__ = [
    "Allocator",
    "Buffer",
    "BufferTooLargeError",
    "InstallError",
    "OutOfMemoryError",
    "Stats",
    "dump_snapshot",
    "empty_cache",
    "explain",
    "install",
    "is_installed",
    "mark",
    "paging",
    "record",
    "reset_peak_stats",
    "set_memory_limit",
    "stats",
    "uninstall",
]

# Every import of torch imports this package for its entry point, so nothing loads until it is used.
_HOMES = {
    "Allocator": "_allocator",
    "Buffer": "_buffer",
    "BufferTooLargeError": "_errors",
    "InstallError": "_errors",
    "OutOfMemoryError": "_errors",
    "Stats": "_stats",
    "dump_snapshot": "_explain.snapshot",
    "empty_cache": "_install",
    "explain": "_explain.explanation",
    "install": "_install",
    "is_installed": "_install",
    "mark": "_explain.marks",
    "paging": "_install",
    "record": "_traces.recording",
    "reset_peak_stats": "_install",
    "set_memory_limit": "_install",
    "stats": "_install",
    "uninstall": "_install",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'metalheap' has no attribute {name!r}")
        value = globals()[name] = getattr(
            importlib.import_module(f"metalheap.{_HOMES[name]}"), name
        )
        return value

    def __dir__():
        return sorted({*globals(), *__all__})
