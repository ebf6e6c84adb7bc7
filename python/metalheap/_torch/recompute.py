"""What recomputation has done on a device. docs/recompute.md explains it."""

import ctypes
import dataclasses

from metalheap._native import NativeAllocator
from metalheap._torch.foresight import core


@dataclasses.dataclass(frozen=True)
class Replays:
    """The fields of mh_recomputer_stats."""

    count: int = 0
    bytes: int = 0
    nanoseconds: int = 0
    elapsed_nanoseconds: int = 0
    steps: int = 0
    peak_dropped_bytes: int = 0
    recipes: int = 0
    dropped_bytes: int = 0

    @property
    def bytes_per_step(self) -> int:
        """With gradient accumulation, each backward pass counts as a step."""
        return self.bytes // max(1, self.steps)

    @property
    def share_of_time(self) -> float:
        return min(1, self.nanoseconds / max(1, self.elapsed_nanoseconds))


def replays_of(allocator: NativeAllocator) -> Replays:
    numbers = (ctypes.c_uint64 * len(dataclasses.fields(Replays)))()
    core().mh_recomputer_get_stats(ctypes.c_void_p(allocator.handle), numbers)
    return Replays(*numbers)
