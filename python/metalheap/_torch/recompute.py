"""Switches recomputation on, and says what it has done. docs/recompute.md explains it."""

import ctypes
import dataclasses
import functools
import os

from metalheap._errors import warn_of_missing_patch
from metalheap._native import NativeAllocator
from metalheap._torch.foresight import core

# Python's hooks serve one adapter: an accelerator's, or else the CPU's.
_asked: list[ctypes.CDLL] = []
_follower: ctypes.CDLL | None = None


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


def follow_tensors(adapter: ctypes.CDLL, allocator: NativeAllocator, kind: str) -> None:
    """Have the adapter hear of every address that leaves torch. Call it as it is attached."""
    global _follower
    from metalheap._torch.patches.addresses import follow_addresses
    from metalheap._torch.patches.setters import pause_around_setters

    if adapter in _asked:
        return
    _asked.append(adapter)
    if _follower and kind == "cpu":
        return
    if _follower:
        set_enabled(_follower, False)
    adapter.metalheap_follow_tensors.restype = ctypes.c_bool
    is_followed = adapter.metalheap_follow_tensors(ctypes.c_void_p(allocator.handle))
    is_followed = is_followed and follow_addresses(adapter) and pause_around_setters(adapter)
    _follower = adapter if is_followed else None
    if is_followed:
        _pause_around_forks()
    else:
        effect = "foresight is off on the GPU" if kind == "cuda" else "nothing is recomputed"
        warn_of_missing_patch("tensors' addresses", effect)


def is_following(adapter: ctypes.CDLL) -> bool:
    return adapter is _follower


def set_enabled(adapter: ctypes.CDLL, is_wanted: bool, *, is_checked: bool = False) -> None:
    """With `is_checked`, every replay must prove that it gave the same bits."""
    if is_following(adapter):
        adapter.metalheap_set_recompute.restype = ctypes.c_char_p
        _check(adapter.metalheap_set_recompute(ctypes.c_bool(is_wanted), ctypes.c_bool(is_checked)))


@functools.cache
def _pause_around_forks() -> None:
    """A child has no threads to replay with, so it must find every tensor in its place."""

    def pause() -> None:
        if _follower:
            _follower.metalheap_pause_recomputing.restype = ctypes.c_char_p
            _check(_follower.metalheap_pause_recomputing())

    def resume() -> None:
        if _follower:
            _follower.metalheap_resume_recomputing()

    os.register_at_fork(before=pause, after_in_parent=resume)


def _check(failure: bytes | None) -> None:
    if failure:
        raise RuntimeError(failure.decode(errors="replace"))
