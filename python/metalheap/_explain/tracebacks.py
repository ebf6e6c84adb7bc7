"""Finds the tensors that an earlier error keeps alive, through the frames of its traceback."""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import inspect
import sys
import traceback
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType, TracebackType
from typing import Any

import torch

from metalheap._install import installed_allocators
from metalheap._sizes import format_size

# Less than this share of live memory is not why a job runs out.
_LEAST_SHARE = 1 / 8
# Keeps a search to a fraction of a second.
_MOST_OBJECTS = 200_000
# These lead to the whole program.
_NOT_FOLLOWED = (type, ModuleType, FunctionType, CodeType, FrameType, TracebackType)


def describe_kept_traceback() -> str:
    """Return what holds much of a device's memory in this way and how to free it, or nothing."""
    if size := _held_by(_frames_of(sys.exc_info()[1]), counts_models=False):
        return (
            f"The traceback of the error that is being handled holds {format_size(size)} of "
            "tensors. Leave the `except` block before you try again."
        )
    last = _frames_of(getattr(sys, "last_value", None), getattr(sys, "last_traceback", None))
    if size := _held_by(last, counts_models=True):
        return (
            f"The traceback of the last error (sys.last_traceback) holds {format_size(size)} of "
            "tensors. To free them, run `1/0` to replace it, and then gc.collect()."
        )
    return ""


def _frames_of(error: BaseException | None, *more: TracebackType | None) -> set[FrameType]:
    chain: dict[int, TracebackType | None] = {}
    while error is not None and id(error) not in chain:
        chain[id(error)] = error.__traceback__
        error = error.__cause__ or error.__context__
    return {frame for each in (*chain.values(), *more) for frame, _ in traceback.walk_tb(each)}


def _held_by(frames: set[FrameType], counts_models: bool) -> int:
    """Without `counts_models`, the code that is still running is taken to hold those too."""
    if not frames:
        return 0
    running = {frame for frame, _ in traceback.walk_stack(inspect.currentframe())}
    # Not f_locals, which before Python 3.13 makes a copy that keeps the variables alive.
    variables = gc.get_referents(*(frames - running))
    elsewhere: list[object] = [frame.f_globals for frame in frames | running]
    if not counts_models:
        models = torch.nn.Module | torch.optim.Optimizer
        elsewhere += [each for each in variables if issubclass(type(each), models)]
    with torch._C.DisableTorchFunction():
        held = _storages_under(variables)
        shared = _storages_under(elsewhere) if held else {}
    sizes: collections.Counter[str] = collections.Counter()
    for identity in held.keys() - shared.keys():
        sizes[held[identity].device.type] += held[identity].nbytes()
    for device, allocators in installed_allocators().items():
        size = sizes[device]
        if size and size >= _LEAST_SHARE * sum(each.stats()["live"] for each in allocators):
            return size
    return 0


def _storages_under(roots: Iterable[object]) -> dict[int, torch.UntypedStorage]:
    storages = {}
    # The values keep each id from being used again.
    seen = {id(each): each for each in roots}
    waiting = collections.deque(seen.values())
    while waiting:
        each: Any = waiting.popleft()
        # Not isinstance(), which would run the code of proxies.
        if issubclass(type(each), _NOT_FOLLOWED):
            continue
        if issubclass(type(each), torch.Tensor):
            with contextlib.suppress(RuntimeError):  # A sparse tensor has no storage.
                storage = each.untyped_storage()
                storages[storage._cdata] = storage
        for inner in _parts_of(each):
            if len(seen) < _MOST_OBJECTS and id(inner) not in seen and _may_hold_tensors(inner):
                seen[id(inner)] = inner
                waiting.append(inner)
    return storages


def _may_hold_tensors(value: object) -> bool:
    return type(value) not in (str, bytes, int, float, bool, type(None))


def _parts_of(value: Any) -> Iterator[object]:
    """Also follows the autograd graph, which Python's collector cannot see into."""
    kind: Any = type(value)
    if issubclass(kind, torch.Tensor):
        with contextlib.suppress(RuntimeError):
            yield value.grad if value.is_leaf else value.grad_fn
    elif hasattr(kind, "next_functions"):
        yield from (node for node, _ in value.next_functions)
        for name in _saved_attributes(kind):
            with contextlib.suppress(RuntimeError):  # The backward pass has freed it.
                saved = getattr(value, name)
                yield from (each.data for each in (saved if type(saved) is tuple else [saved]))
    else:
        yield from gc.get_referents(value)


@functools.lru_cache(maxsize=1024)
def _saved_attributes(node: type) -> list[str]:
    """The raw ones, since unpacking a saved tensor runs hooks and may recompute it."""
    return [name for name in dir(node) if name.startswith("_raw_saved_")]
