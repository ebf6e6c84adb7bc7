"""The memory in use on a device that is not an allocator's."""

from __future__ import annotations

from typing import TYPE_CHECKING

from metalheap._sizes import format_size

if TYPE_CHECKING:
    from metalheap._native import NativeAllocator


def by_kind(allocator: NativeAllocator) -> dict[str, int]:
    """Return bytes that add up to `Stats.outside`. A kind that the device does not have is 0.

    The host has "anonymous" (other heaps and stacks), "files" (mapped ones, libraries included)
    and "shared". A GPU has only "driver", the sum that its driver gives.
    """
    return allocator.outside()


def describe(kinds: dict[str, int]) -> str:
    """Such as "3.00 MiB (anonymous 2.00 MiB, files 1.00 MiB)"."""
    parts = [f"{kind} {format_size(size)}" for kind, size in kinds.items() if size]
    return format_size(sum(kinds.values())) + (f" ({', '.join(parts)})" if len(parts) > 1 else "")
