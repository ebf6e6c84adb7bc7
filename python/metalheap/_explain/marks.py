"""Named moments, which the core knows by number."""

from __future__ import annotations

import functools
import itertools
import os

from metalheap import _native
from metalheap._explain import watching
from metalheap._install import installed_allocators

# The core's numbers have 32 bits, and 0 is the end of a step that has no name.
_LARGEST_NUMBER = 2**32 - 1

# Each step on these is atomic, so they need no lock.
_count = itertools.count()
_listeners: set[Labels] = set()


class Labels:
    """The names of the marks that are made until `close`. Nothing else keeps them all."""

    def __init__(self) -> None:
        self.waiting: dict[int, str] = {}
        _listeners.add(self)

    def take(self) -> list[tuple[int, str]]:
        """Return the numbers and names of the marks since the last call."""
        return [(number, self.waiting.pop(number)) for number in list(self.waiting)]

    def close(self) -> None:
        _listeners.discard(self)


def mark(name: str) -> None:
    """Name this moment in traces and reports. `explain()` shows the change since the latest one."""
    if not isinstance(name, str):
        raise TypeError(f"a mark's name must be text, not {name!r}")
    number = _number_of(name)
    for labels in list(_listeners):
        labels.waiting[number] = name
    watching.note_mark(name)
    for allocators in installed_allocators().values():
        for allocator in allocators:
            _native.mark(allocator, number)


@functools.lru_cache(maxsize=1024)
def _number_of(name: str) -> int:
    return next(_count) % _LARGEST_NUMBER + 1


# A forked child has no recording to take them.
os.register_at_fork(after_in_child=_listeners.clear)
