"""Swapping the allocator into torch, and the functions that act on it once it is there."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import os
import threading
from collections.abc import Iterable

from metalheap._device_names import core_name
from metalheap._errors import InstallError
from metalheap._explain import watching
from metalheap._native import NativeAllocator, PagingBan, follow_paging_bans, is_paging_banned
from metalheap._settings import (
    FORESIGHT,
    RECOMPUTE,
    TRUST,
    Folder,
    Settings,
    Size,
    is_switched_on,
    parse_flag,
    parse_names,
)
from metalheap._stats import Stats, read_stats
from metalheap._torch import Device, default_device, following, load_backend, observer, parse_device


@dataclasses.dataclass
class _Installation:
    allocators: list[NativeAllocator]
    permits_paging: bool
    """As the settings have it, whatever `paging(False)` is doing."""
    is_active: bool = True
    foresight: bool = False
    recompute: bool = False


class _Ban(PagingBan, contextlib.ContextDecorator):
    """It begins and ends in native code, which Ctrl-C cannot interrupt."""


class _NoBan(contextlib.nullcontext[None], contextlib.ContextDecorator):
    pass


# By device type. An entry stays after uninstall(), as its tensors do.
_installations: dict[str, _Installation] = {}
_lock = threading.RLock()
_serves_numpy = False


def install(
    device: Device | None = None,
    *,
    policy: str | None = None,
    memory_limit: Size | None = None,
    permit_exceeding_system_ram: bool | None = None,
    spill_dir: Folder | None = None,
    spill_limit: Size | None = None,
    max_buffer_length: Size | None = None,
    poison: bool | None = None,
    idle_seconds: float | None = None,
    numpy: bool | None = None,
    explain: bool | None = None,
    foresight: bool | None = None,
    recompute: bool | None = None,
    trust: Iterable[str] | None = None,
) -> None:
    """Make torch allocate new tensors on `device` from metalheap.

    The default device is the accelerator that torch sees, or else the CPU. A setting that is left
    out comes from its METALHEAP_ variable. A second call changes only the settings that it gives.
    With `numpy`, new NumPy arrays share the CPU's heaps. With `explain`, each block on every
    installed device knows the line that made it. With `foresight`, the default, a job that pages
    has each tensor moved just ahead of its use. With that and `recompute`, also the default, a job
    that trains drops tensors at the limit, and runs their operators again. `trust` names libraries
    that use a tensor's address only until their call returns, so that it may move afterwards.
    """
    given: dict[str, object] = {
        "policy": policy,
        "memory_limit": memory_limit,
        "permit_exceeding_system_ram": permit_exceeding_system_ram,
        "spill_dir": spill_dir,
        "spill_limit": spill_limit,
        "max_buffer_length": max_buffer_length,
        "poison": poison,
        "idle_seconds": idle_seconds,
    }
    if numpy is None:
        numpy = is_switched_on("METALHEAP_NUMPY") or None
    wants_numpy = None if numpy is None else parse_flag(numpy, "numpy")
    if explain is None and not is_installed():
        explain = is_switched_on("METALHEAP_EXPLAIN")
    wants_owners = watching.is_on() if explain is None else parse_flag(explain, "explain")
    # Before the lock is taken: with METALHEAP=1 the import itself calls install().
    importlib.import_module("torch")
    kind = parse_device(default_device() if device is None else device)[0]
    foresight = _switch(kind, foresight, "foresight", FORESIGHT)
    recompute = _switch(kind, recompute, "recompute", RECOMPUTE)
    trusted = _trusted(trust)
    with _lock:
        if wants_owners:
            observer.load()
        _attach(kind, given)
        following.lend(trusted)
        _set_switches(kind, foresight, recompute)
        if wants_numpy and kind != "cpu":
            _attach("cpu", {})
        if wants_numpy is not None:
            _serve_numpy(wants_numpy)
        _explain(wants_owners)
        importlib.import_module("metalheap._torch.patches.out_of_memory").apply()


def uninstall(device: Device | None = None) -> None:
    """Give new tensors back to torch's own allocator, on every device by default.

    Tensors that exist stay valid.
    """
    with _lock:
        for kind in list(_installations) if device is None else [parse_device(device)[0]]:
            installation = _installations.get(kind)
            if installation is None or not installation.is_active:
                continue
            _set_switches(kind, False, False)
            load_backend(kind).detach()
            installation.is_active = False
            _explain(watching.is_on())
            if kind == "cpu":
                _serve_numpy(False)
            for allocator in installation.allocators:
                allocator.empty_cache()


def is_installed(device: Device | None = None) -> bool:
    """Say whether new tensors on `device` come from metalheap: by default, on any device."""
    if device is None:
        return any(each.is_active for each in list(_installations.values()))
    kind, index = parse_device(device)
    found = _installations.get(kind)
    return found is not None and found.is_active and (index or 0) < len(found.allocators)


def paging(is_allowed: bool, /) -> _Ban | _NoBan:
    """With False, make the limit raise an out-of-memory error, as a search for what fits needs.

    It holds for every thread and installed device until the last such block ends. True changes
    nothing.
    """
    return _NoBan() if parse_flag(is_allowed, "paging") else _Ban()


def stats(device: Device | None = None) -> Stats:
    """Return the counters of an installed device: by default the accelerator, or else the CPU."""
    return read_stats(allocator_for(device))


def set_memory_limit(limit: Size | None, device: Device | None = None) -> None:
    """Shrink the cache to a new limit at once. None is what the device can hold."""
    with _lock:
        kind, index = _choose(device)
        settings = Settings.only_limit(limit)
        for allocator in (
            _installations[kind].allocators if index is None else [allocator_for(device)]
        ):
            settings.apply_to(allocator)
            _share_between_ranks(kind, allocator, settings)


def empty_cache(device: Device | None = None) -> None:
    """Give back all cached memory, on every installed device by default."""
    for allocator in _allocators(device):
        allocator.empty_cache()


def reset_peak_stats(device: Device | None = None) -> None:
    """Restart the peaks from what is held now, on every installed device by default."""
    for allocator in _allocators(device):
        allocator.reset_peak_stats()


def allocator_for(device: Device | None = None) -> NativeAllocator:
    kind, index = _choose(device)
    allocators = _installations[kind].allocators
    if index is None:
        index = importlib.import_module("torch").cuda.current_device() if len(allocators) > 1 else 0
    if index >= len(allocators):
        raise ValueError(f"there is no {kind}:{index}, as this machine has {len(allocators)}")
    return allocators[index]


def installed_allocators() -> dict[str, list[NativeAllocator]]:
    """Return the allocators of each device type that is or was installed."""
    return {kind: each.allocators for kind, each in list(_installations.items())}


def device_of(allocator: NativeAllocator) -> str:
    """Return the core's name for the device that an installed allocator serves."""
    (kind,) = (kind for kind, each in installed_allocators().items() if allocator in each)
    return core_name(kind)


def _attach(kind: str, given: dict[str, object]) -> None:
    earlier = _installations.get(kind)
    if earlier is not None and earlier.is_active:
        if all(value is None for value in given.values()):
            return
        settings = Settings.only(**given)
    else:
        settings = Settings.resolve(**given)
    permits_paging = settings.permit_exceeding_system_ram
    if earlier is not None and not settings.names("permit_exceeding_system_ram"):
        permits_paging = earlier.permits_paging
    if is_paging_banned():
        settings = dataclasses.replace(settings, permit_exceeding_system_ram=False)
    allocators = load_backend(kind).attach(settings)
    for allocator in allocators:
        follow_paging_bans(allocator, permits_paging)
        _share_between_ranks(kind, allocator, settings)
    _installations[kind] = dataclasses.replace(
        earlier or _Installation(allocators, permits_paging),
        permits_paging=permits_paging,
        is_active=True,
    )


def _switch(kind: str, given: bool | None, name: str, variable: str) -> bool | None:
    """None leaves it as it is."""
    if given is not None:
        return parse_flag(given, name)
    return None if is_installed(kind) else is_switched_on(variable, by_default=True)


def _trusted(given: Iterable[str] | None) -> frozenset[str] | None:
    """None leaves them as they are."""
    if given is None and is_installed():
        return None
    names = parse_names(os.environ.get(TRUST, "") if given is None else given, "trust")
    if names:
        importlib.import_module("metalheap._torch.borrowers").check_names(names)
    return names


def _set_switches(kind: str, foresight: bool | None, recompute: bool | None) -> None:
    state, backend = _installations[kind], load_backend(kind)
    foresight = state.foresight if foresight is None else foresight
    recompute = state.recompute if recompute is None else recompute
    if (foresight and recompute) != (state.foresight and state.recompute):
        backend.set_recompute(foresight and recompute)
    if foresight != state.foresight:
        backend.set_foresight(foresight)
    state.foresight, state.recompute = foresight, recompute


def _share_between_ranks(kind: str, allocator: NativeAllocator, settings: Settings) -> None:
    """Ranks grow in step, so each would see the same free RAM and all would take it."""
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    is_unlimited = settings.names("memory_limit") and settings.memory_limit is None
    if kind != "cuda" and is_unlimited and ranks.isdecimal() and int(ranks) > 1:
        allocator.configure(memory_limit=max(1, allocator.stats()["limit"] // int(ranks)))


def _serve_numpy(is_wanted: bool) -> None:
    global _serves_numpy
    if is_wanted:
        importlib.import_module("metalheap._numpy").attach(allocator_for("cpu"))
    elif _serves_numpy:
        importlib.import_module("metalheap._numpy").detach()
    _serves_numpy = is_wanted


def _explain(is_wanted: bool) -> None:
    active = [each for each in _installations.values() if each.is_active and is_wanted]
    watching.watch([allocator for each in active for allocator in each.allocators])


def _choose(device: Device | None) -> tuple[str, int | None]:
    if device is not None:
        kind, index = parse_device(device)
    else:
        ranked = sorted(_installations, key=lambda k: (not _installations[k].is_active, k == "cpu"))
        kind, index = (ranked[0] if ranked else ""), None
    if kind not in _installations:
        where = f" on {kind}" if kind else ""
        raise InstallError(f"metalheap is not installed{where}: call metalheap.install() first")
    return kind, index


def _allocators(device: Device | None) -> list[NativeAllocator]:
    if device is None:
        return [
            allocator for each in list(_installations.values()) for allocator in each.allocators
        ]
    kind, index = _choose(device)
    return _installations[kind].allocators if index is None else [allocator_for(device)]


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)
