"""Turns owners on and off."""

from __future__ import annotations

import atexit
import ctypes
import functools
import glob
import os
import site
import sysconfig
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from metalheap import _native
from metalheap._explain.generated import GENERATED_FILES
from metalheap._native import Landmark, NativeAllocator, Origin
from metalheap._torch import observer

if TYPE_CHECKING:
    from metalheap._explain.roles import Roles

_watched: list[NativeAllocator] = []
_roles: Roles | None = None
_latest_mark: str | None = None


def watch(allocators: Sequence[NativeAllocator]) -> None:
    """Give owners to the blocks of just these allocators. Only one thread may call at a time."""
    global _watched, _roles, _latest_mark
    if not allocators and not _watched:
        return
    from metalheap._explain.roles import Roles

    library = _prepare()
    for allocator in set(_watched).difference(allocators):
        _native.watch_owners(allocator, 0)
    if not _watched:
        _native.watch_shared(_shared_ledger())
    library.metalheap_owners_listen(ctypes.c_void_p(_native.OWNER_SOURCE if allocators else None))
    for allocator in allocators:
        _native.watch_owners(allocator, library.metalheap_owners_callback())
    _watched = list(allocators)
    if allocators and _roles is None:
        _roles = Roles(library.metalheap_block_of, _end_step)
    elif _roles is not None and not allocators:
        _roles.close()
        _roles = _latest_mark = None
    assign_roles()


def is_on(allocator: NativeAllocator | None = None) -> bool:
    """Say whether that allocator's blocks get owners: by default, whether any do."""
    return bool(_watched) if allocator is None else allocator in _watched


def assign_roles() -> None:
    """Bring up to date which blocks are weights, gradients and optimiser state."""
    if roles := _roles:
        roles.assign_all()


def note_mark(name: str) -> None:
    global _latest_mark
    if roles := _roles:
        roles.note_mark()
        _native.mark(_shared_ledger(), 1)
        _latest_mark = name


def latest_mark() -> str | None:
    """Return the name of the latest mark since owners were turned on."""
    return _latest_mark


def shared_holders() -> list[dict[str, Any]]:
    """Return the holders of the shared memory that other processes have sent."""
    if not _watched:
        return []
    _prepare().metalheap_sweep_shared()
    return [holder for holder in _native.holders(_shared_ledger()) if holder["owner"]]


@functools.cache
def _shared_ledger() -> NativeAllocator:
    return NativeAllocator("host", is_virtual=True)


def _end_step() -> None:
    for allocator in _watched:
        _native.mark(allocator, 0)


@functools.cache
def _prepare() -> ctypes.CDLL:
    import torch

    library = observer.load()
    library.metalheap_owners_callback.restype = ctypes.c_void_p
    library.metalheap_block_of.restype = ctypes.c_size_t
    library.metalheap_block_of.argtypes = [ctypes.c_void_p]
    landmarks = [
        (torch.nn.Module._wrapped_call_impl, Landmark.MODULE_CALL),
        (torch.nn.Module._apply, Landmark.MODULE_CONVERSION),
        (torch.nn.Parameter.__deepcopy__, Landmark.PARAMETER_COPY),
        (torch.optim.Optimizer.profile_hook_step(_end_step), Landmark.OPTIMISER_STEP),
    ]
    _native.configure_owners(
        _origins(os.path.dirname(torch.__file__)),
        [(function.__code__, landmark) for function, landmark in landmarks],
    )
    atexit.register(_native.stop_reading_frames)
    return library


def _origins(torch_folder: str) -> list[tuple[str, Origin]]:
    """Shell patterns for the files that are not the user's. The first that matches decides."""

    def folders(*paths: str) -> list[str]:
        return [os.path.join(glob.escape(path), "*") for path in paths]

    ours = os.path.dirname(os.path.dirname(__file__))
    installed = [*site.getsitepackages(), site.getusersitepackages()]
    standard = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "scripts")]
    rules = [
        (["<frozen *", *GENERATED_FILES], Origin.PLUMBING),
        ([*folders(torch_folder, ours), "*-packages/numpy/*"], Origin.PLUMBING),
        ([*folders(*installed), "*/site-packages/*", "*/dist-packages/*"], Origin.PACKAGE),
        (folders(*standard), Origin.PLUMBING),
    ]
    return [(part, origin) for parts, origin in rules for part in parts]
