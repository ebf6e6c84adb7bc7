"""An allocator of one's own, without torch."""

from __future__ import annotations

import operator
import re

from metalheap._buffer import Buffer
from metalheap._device_names import core_name
from metalheap._errors import BufferTooLargeError
from metalheap._native import Memory, NativeAllocator
from metalheap._queue import FutureQueue
from metalheap._settings import Folder, Settings, Size, parse_flag, parse_seconds
from metalheap._stats import Stats, read_stats


class Allocator:
    """Heaps on `"host"`, `"metal"`, `"cuda"`, `"cuda:1"` or `"virtual"`.

    The settings are those of `install()`. A virtual device has no memory behind its addresses, and
    acts `like` one of the others. A flush gives up when no future has finished for
    `flush_timeout` seconds. The heaps go when the allocator and all its buffers have gone.
    """

    __module__ = "metalheap"

    def __init__(
        self,
        device: str = "host",
        *,
        policy: str | None = None,
        memory_limit: Size | None = None,
        permit_exceeding_system_ram: bool | None = None,
        spill_dir: Folder | None = None,
        spill_limit: Size | None = None,
        max_buffer_length: Size | None = None,
        poison: bool | None = None,
        idle_seconds: float | None = None,
        flush_timeout: float = 10.0,
        private_storage: bool = False,
        like: str | None = None,
    ) -> None:
        settings = Settings.resolve(
            policy=policy,
            memory_limit=memory_limit,
            permit_exceeding_system_ram=permit_exceeding_system_ram,
            spill_dir=spill_dir,
            spill_limit=spill_limit,
            max_buffer_length=max_buffer_length,
            poison=poison,
            idle_seconds=idle_seconds,
        )
        self._queue = FutureQueue(parse_seconds(flush_timeout, "flush_timeout"))
        is_virtual = device == "virtual"
        if like is not None and not is_virtual:
            raise ValueError(f"like is only for the virtual device, not for {device!r}")
        kind, ordinal = _parse_device((like or "host") if is_virtual else device)
        is_private = parse_flag(private_storage, "private_storage")
        if is_private and kind != "metal":
            raise ValueError(f"private_storage is only for Metal, not for {device!r}")
        self._gpu = ordinal if kind == "cuda" and not is_virtual else None
        self._allocator = NativeAllocator(kind, ordinal, is_virtual, is_private)
        settings.apply_to(self._allocator)
        self._allocator.set_flush_callback(self._queue.flush)

    def allocate(self, size: int) -> Buffer:
        """Return `size` uninitialised bytes. At the limit this may wait for buffers in flight."""
        if isinstance(size, bool) or not hasattr(size, "__index__"):
            raise TypeError(f"size must be a whole number of bytes, not {size!r}")
        size = operator.index(size)
        if size < 0:
            raise ValueError(f"size must not be negative, and is {size}")
        if size >= 1 << 64:
            raise BufferTooLargeError(
                f"a size of {size.bit_length()} bits is more than the maximum buffer length "
                f"(max_buffer_length) of {self.max_buffer_length} bytes"
            )
        return Buffer(Memory(self._allocator, size), size, self._queue, self._gpu)

    @property
    def max_buffer_length(self) -> int:
        """The longest buffer that is allowed."""
        return int(self._allocator.stats()["max_buffer_length"])

    def stats(self) -> Stats:
        return read_stats(self._allocator)

    def set_memory_limit(self, limit: Size | None) -> None:
        """Shrink the cache to a new limit at once. None is what the device can hold."""
        Settings.only_limit(limit).apply_to(self._allocator)

    def empty_cache(self) -> None:
        """Give back all cached memory. What is in flight stays."""
        self._allocator.empty_cache()

    def reset_peak_stats(self) -> None:
        self._allocator.reset_peak_stats()

    def validate(self) -> None:
        """Check every invariant, and raise RuntimeError if one is broken."""
        self._allocator.validate()


def _parse_device(device: object) -> tuple[str, int]:
    match = re.fullmatch(r"host|cpu|metal|mps|cuda(?::([0-9]{1,4}))?", str(device))
    if match is None:
        raise ValueError(f"the device must be host, metal, cuda or virtual, not {device!r}")
    return core_name(match[0].partition(":")[0]), int(match[1] or 0)
