"""Connects the one adapter that hears of every address: an accelerator's, or else the CPU's."""

from __future__ import annotations

import ctypes
import functools
import os
from typing import TYPE_CHECKING

from metalheap._errors import warn_of_missing_patch
from metalheap._native import NativeAllocator

if TYPE_CHECKING:
    from metalheap._torch.borrowers import Borrowers

_asked: list[ctypes.CDLL] = []
_follower: ctypes.CDLL | None = None
_borrowers: Borrowers | None = None
_trusted: frozenset[str] = frozenset()


def follow_tensors(adapter: ctypes.CDLL, allocator: NativeAllocator, kind: str) -> None:
    """Have the adapter hear of every address that leaves torch. Call it as it is attached."""
    global _follower, _borrowers
    from metalheap._torch.borrowers import Borrowers
    from metalheap._torch.patches.addresses import follow_addresses
    from metalheap._torch.patches.setters import pause_around_setters

    if adapter in _asked:
        return
    _asked.append(adapter)
    if _follower and kind == "cpu":
        return
    if _follower:
        set_recomputing(_follower, False)
    adapter.metalheap_follow_tensors.restype = ctypes.c_bool
    is_followed = adapter.metalheap_follow_tensors(ctypes.c_void_p(allocator.handle))
    is_followed = is_followed and follow_addresses(adapter) and pause_around_setters(adapter)
    _follower = adapter if is_followed else None
    _borrowers = Borrowers(adapter, has_kernels=kind == "cuda") if is_followed else None
    if is_followed:
        _pause_around_forks()
    else:
        effect = "foresight is off on the GPU" if kind == "cuda" else "nothing is recomputed"
        warn_of_missing_patch("tensors' addresses", effect)


def lend(trusted: frozenset[str] | None) -> None:
    """To the libraries that are known to borrow, and to these. None is the same ones as before."""
    global _trusted
    _trusted = _trusted if trusted is None else trusted
    if _borrowers:
        _borrowers.vouch_for(_trusted)


def is_following(adapter: ctypes.CDLL) -> bool:
    return adapter is _follower


def set_recomputing(adapter: ctypes.CDLL, is_wanted: bool, *, is_checked: bool = False) -> None:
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
