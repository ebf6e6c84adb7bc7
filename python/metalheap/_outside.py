"""The memory in use on a device that is not an allocator's."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from metalheap._native import NativeAllocator


def by_kind(allocator: NativeAllocator) -> dict[str, int]:
    """Return bytes that add up to `Stats.outside`. A kind that the device does not have is 0.

    The host has "anonymous" (other heaps and stacks), "files" (mapped ones, libraries included)
    and "shared". A GPU has only "driver", the sum that its driver gives.
    """
    return allocator.outside()
