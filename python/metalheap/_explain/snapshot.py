"""`metalheap.dump_snapshot()`: a device's memory, laid out as torch's `memory_viz` reads it."""

from __future__ import annotations

import bisect
import functools
import os
import pickle
import time
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from metalheap import _native
from metalheap._explain import watching
from metalheap._explain.owners import describe, live_blocks
from metalheap._install import allocator_for, device_of
from metalheap._output import write_whole
from metalheap._torch import Device

Record: TypeAlias = dict[str, Any]
Span: TypeAlias = tuple[int, int]

_NO_HISTORY = (
    "This snapshot has no history and names no lines. For those, call "
    "metalheap.install(explain=True) before the model is built, or set METALHEAP_EXPLAIN=1."
)
# Far enough apart that no two heaps of Metal's would meet.
_HEAP_SPACING = 1 << 40


class _Block(NamedTuple):
    address: int
    size: int
    owner: int


class _Change(NamedTuple):
    is_free: bool
    block: _Block
    nanoseconds: int


def dump_snapshot(path: str | os.PathLike[str], device: Device | None = None) -> None:
    """Write a file that https://pytorch.org/memory_viz and `metalheap report` open.

    With `install(explain=True)` it has each block's stack, and the latest requests and frees.
    """
    allocator = allocator_for(device)
    if not watching.is_on(allocator):
        warnings.warn(_NO_HISTORY, RuntimeWarning, stacklevel=2)
    watching.assign_roles()
    snapshot = take_snapshot(allocator, device_of(allocator))
    write_whole(Path(path).expanduser(), pickle.dumps(snapshot))


def take_snapshot(allocator: _native.NativeAllocator, device: str) -> Record:
    # Other threads run on. The history is read last, so it has the final word on its blocks.
    ranges = allocator.walk()
    peak = sum(holder["highest_peak_bytes"] for holder in _native.holders(allocator))
    live = {block[0]: _Block(*block) for block in live_blocks(allocator)}
    history = [
        _Change(is_free, _Block(address, size, owner), nanoseconds)
        for is_free, address, size, owner, nanoseconds in _native.recent_events(allocator)
    ]
    for change in history:
        if change.is_free:
            live.pop(change.block.address, None)
        else:
            live[change.block.address] = change.block
    blocks = list(live.values())
    if device == "metal":
        held, blocks, history = _with_addresses(ranges, blocks, history)
    else:
        held = [(each["address"], each["address"] + each["size"]) for each in ranges]

    segments = _merged([*held, *map(_span, blocks)])
    entries = list(_entries(history))
    # The viewer works back from the segments of today, and wants each past block to lie in one.
    for start, end in _outside(_merged(_span(change.block) for change in history), segments):
        unmapping = {"action": "segment_unmap", "addr": start, "size": end - start, "frames": []}
        entries.append(entries[-1] | unmapping)
    return {
        "segments": list(_segments(segments, sorted(blocks))),
        "device_traces": [entries],
        "metalheap_device": device,
        # Tells a reader whether the history still reaches back to the peak.
        "metalheap_peak": peak,
    }


def _with_addresses(
    ranges: list[Record], blocks: list[_Block], history: list[_Change]
) -> tuple[list[Span], list[_Block], list[_Change]]:
    """Metal's addresses are objects. Live blocks go where they lie, and past ones side by side."""
    starts = [(each["heap"] + 1) * _HEAP_SPACING + each["offset"] for each in ranges]
    held = [(start, start + each["size"]) for start, each in zip(starts, ranges, strict=True)]
    lies_at = {each["address"]: start for start, each in zip(starts, ranges, strict=True)}
    spare: dict[int, list[int]] = {}
    top = max(starts, default=0) + _HEAP_SPACING

    def slot_for(size: int) -> int:
        nonlocal top
        if spare.get(size):
            return spare[size].pop()
        top += size
        return top - size

    places = {each.address: lies_at.get(each.address) or slot_for(each.size) for each in blocks}
    placed = [block._replace(address=places[block.address]) for block in blocks]
    moved = []
    for change in reversed(history):
        address, size, _ = change.block
        if change.is_free or address not in places:
            places[address] = slot_for(size)
        moved.append(change._replace(block=change.block._replace(address=places[address])))
        if not change.is_free:
            spare.setdefault(size, []).append(places.pop(address))
    return held, placed, moved[::-1]


def _span(block: _Block) -> Span:
    return block.address, block.address + block.size


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def _outside(spans: list[Span], covered: list[Span]) -> Iterator[Span]:
    """Both lists are merged."""
    for start, end in spans:
        index = bisect.bisect_right(covered, start, key=lambda span: span[1])
        while start < end:
            low, high = covered[index] if index < len(covered) else (end, end)
            if start < low:
                yield start, min(low, end)
            start, index = high, index + 1


def _segments(spans: list[Span], blocks: list[_Block]) -> Iterator[Record]:
    for start, end in spans:
        inside = blocks[bisect.bisect_left(blocks, (start,)) : bisect.bisect_left(blocks, (end,))]
        parts, reached = [], start
        for address, size, owner in [*inside, _Block(end, 0, 0)]:
            if address > reached:
                parts.append(_part(reached, address - reached, "inactive", []))
            if size:
                parts.append(_part(address, size, "active_allocated", _frames(owner)))
            reached = address + size
        used = sum(block.size for block in inside)
        yield {
            "device": 0,
            "address": start,
            "total_size": end - start,
            "allocated_size": used,
            "active_size": used,
            "requested_size": used,
            "stream": 0,
            "segment_type": "large",
            "segment_pool_id": (0, 0),
            "is_expandable": True,
            "frames": [],
            "blocks": parts,
        }


def _part(address: int, size: int, state: str, frames: list[Record]) -> Record:
    requested = 0 if state == "inactive" else size
    return {
        "address": address,
        "size": size,
        "requested_size": requested,
        "state": state,
        "frames": frames,
    }


def _entries(history: list[_Change]) -> Iterator[Record]:
    now, latest = time.time_ns(), history[-1].nanoseconds if history else 0
    for is_free, (address, size, owner), nanoseconds in history:
        for action in ("free_requested", "free_completed") if is_free else ("alloc",):
            yield {
                "action": action,
                "addr": address,
                "size": size,
                "stream": 0,
                "time_us": (now + nanoseconds - latest) // 1000,
                "frames": _frames(owner),
            }


@functools.cache
def _frames(number: int) -> list[Record]:
    """From the innermost, which stands for the operator as a frame of C++ would."""
    owner = describe(number)
    frames = [{"filename": file, "line": line, "name": name} for file, line, name in owner.stack]
    if details := [detail for detail in (owner.operator, owner.module) if detail]:
        frames.insert(0, {"filename": "??", "line": 0, "name": " in ".join(details)})
    return frames
