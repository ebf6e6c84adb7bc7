"""What an owner's number means."""

from __future__ import annotations

import dataclasses
import linecache
import os

from metalheap import _native


@dataclasses.dataclass(frozen=True)
class Owner:
    """Who made a block, and what for. Whatever is not known is empty."""

    place: str
    """`file.py:LINE`: the innermost line of the user's own, or else of a package."""
    stack: tuple[tuple[str, int, str], ...]
    """A few of the calls that led there, as (file, line, function), from the innermost."""
    module: str
    operator: str
    role: str
    """One of weight, gradient, optimiser state, activation, shared memory and other."""
    is_in_pass: bool
    """Whether it was made during a forward or backward pass that autograd follows."""

    @property
    def code(self) -> str:
        """The text of the line, if its file can be read."""
        for file, line, _ in self.stack:
            if f"{os.path.basename(file)}:{line}" == self.place:
                return linecache.getline(file, line).strip()
        return ""


def describe(number: int) -> Owner:
    """Return what a number has meant and always will in this process. 0 is unknown."""
    return Owner(*_native.describe_owner(number))


def live_blocks(allocator: _native.NativeAllocator) -> list[tuple[int, int, int]]:
    """Return the address, size and owner of each live block, by address."""
    return sorted(_native.live_blocks(allocator))
