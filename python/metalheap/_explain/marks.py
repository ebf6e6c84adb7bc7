"""Named moments, which the core knows by number."""

from __future__ import annotations

import itertools

from metalheap import _native
from metalheap._explain import watching
from metalheap._install import installed_allocators

# Each step on these is atomic, so they need no lock.
_unused_numbers = itertools.count(1)
_numbers: dict[str, int] = {}
_names: dict[int, str] = {}


def mark(name: str) -> None:
    """Name this moment in traces and reports. `explain()` shows the change since the latest one."""
    if not isinstance(name, str):
        raise TypeError(f"a mark's name must be text, not {name!r}")
    if name not in _numbers:
        number = next(_unused_numbers)
        _names[number] = name
        _numbers[name] = number
    watching.note_mark(name)
    for allocators in installed_allocators().values():
        for allocator in allocators:
            _native.mark(allocator, _numbers[name])


def name_of(number: int) -> str:
    """Return a mark's name, or nothing for a number that `mark()` did not give."""
    return _names.get(number, "")
