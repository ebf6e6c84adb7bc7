"""A snapshot of an allocator's counters."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

from metalheap._outside import by_kind

if TYPE_CHECKING:
    from metalheap._native import NativeAllocator


@dataclasses.dataclass(frozen=True)
class Stats:
    """Sizes are in bytes, and `live + cached + in_flight == held`."""

    live: int
    """What callers asked for and still hold."""
    cached: int
    """Held, and neither live nor in flight."""
    in_flight: int
    """Freed, but queued work may still use it."""
    held: int
    """Everything taken from the device, spilled bytes included."""
    spilled: int
    """The part of `held` that lies past the limit, in pageable memory."""
    peak_live: int
    peak_held: int
    peak_spilled: int
    limit: int
    """The bound on `held - spilled` just now."""
    allocations: int
    purges: int
    flushes: int
    device_calls: int
    exceeding_system_ram: bool
    outside: int = dataclasses.field(default=0, compare=False)
    """The memory in use on the device that is not this allocator's. Equality ignores it."""


def read_stats(allocator: NativeAllocator) -> Stats:
    counters: dict[str, Any] = allocator.stats() | {"outside": sum(by_kind(allocator).values())}
    return Stats(**{field.name: counters[field.name] for field in dataclasses.fields(Stats)})
