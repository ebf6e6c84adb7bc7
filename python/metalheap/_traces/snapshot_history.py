"""Turns one GPU's part of a memory snapshot into events."""

import array
import fnmatch
import functools
from collections.abc import Iterator
from typing import Any, TypeAlias

from metalheap._explain.generated import GENERATED_FILES
from metalheap._traces.schema import MISSING, Op

Record: TypeAlias = dict[str, Any]

_HELD_SIGN = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
_NOT_THE_USERS = ("*site-packages*", "*dist-packages*", "*/lib/python*", *GENERATED_FILES)


class History:
    """One GPU's events. A snapshot has the final state and the latest entries, but no start."""

    def __init__(self) -> None:
        self.values = array.array("q")
        self.places: dict[str, int] = {}
        """The number of each, as an owner."""
        self.entry = 0
        self.live_at_start = self.peak = 0
        self.has_lost_start = self.has_lost_frees = False
        self._live = 0
        self._time = MISSING
        self._ids: dict[int, tuple[int, int]] = {}
        """The number and size of the block at each address."""
        self._blocks = 0
        self._streams = {0: 0}
        self._owner_of_frames: dict[int, int] = {}

    def follow(self, segments: list[Record], entries: list[Record]) -> None:
        """Works back to the state before the first entry, and then forward through them all."""
        held = sum(_size(segment, "total_size") for segment in segments)
        first_uses: dict[int, Record] = {}
        for self.entry, entry in enumerate(entries, 1):
            if entry["action"] in ("alloc", "free_requested"):
                first_uses.setdefault(entry["addr"], entry)
            elif sign := _HELD_SIGN.get(entry["action"]):
                held -= sign * _size(entry)

        self.entry = 0
        start = entries[0].get("time_us") if entries else None
        self._time = MISSING if start is None else 0
        self._add(Op.HELD, size=max(held, 0))
        live_at_end = list(_live_blocks(segments))
        for block in live_at_end:
            if block["addr"] not in first_uses:
                self._allocate(block)
                # A block has a stack only if the history was on when it was made.
                self.has_lost_start |= any(f["filename"] != "??" for f in block["frames"] or ())
        for entry in first_uses.values():
            if entry["action"] == "free_requested":
                self._allocate(entry | {"frames": ()})  # Its frames show the free.
        self.live_at_start = self._live
        self._follow_entries(entries, held, start)
        unfreed = self._ids.keys() - {block["addr"] for block in live_at_end}
        self.has_lost_frees = bool(segments and unfreed)

    def _follow_entries(self, entries: list[Record], held: int, start: int | None) -> None:
        waiting: dict[int, int] = {}
        in_flight = shown_in_flight = 0
        for self.entry, entry in enumerate(entries, 1):
            action = entry["action"]
            now = MISSING if start is None else max(self._time, entry.get("time_us", 0) - start)
            if action == "free_completed":
                in_flight -= waiting.pop(entry["addr"], 0)
                self._time = now
            # Checking an entry late leaves out the many frees that complete at once.
            if in_flight != shown_in_flight:
                self._add(Op.IN_FLIGHT, size=in_flight)
                shown_in_flight = in_flight
            self._time = now

            if action == "alloc":
                self._allocate(entry)
            elif action == "free_requested":
                self._free(entry["addr"])
                in_flight += _size(entry) - waiting.get(entry["addr"], 0)
                waiting[entry["addr"]] = entry["size"]
            elif action == "oom":
                self._add(Op.OOM, size=_size(entry), owner=self._owner(entry))
            elif sign := _HELD_SIGN.get(action):
                held += sign * entry["size"]
                self._add(Op.HELD, size=max(held, 0))
                if sign < 0:
                    self._add(Op.PURGE, size=entry["size"])

    def _allocate(self, entry: Record) -> None:
        self._free(entry["addr"])  # The history misses a free if it was paused.
        self._blocks += 1
        self._ids[entry["addr"]] = self._blocks, _size(entry)
        self._live += entry["size"]
        self.peak = max(self.peak, self._live)
        stream = self._streams.setdefault(entry.get("stream", 0), len(self._streams))
        self._add(Op.ALLOC, self._blocks, _size(entry), stream, self._owner(entry))

    def _owner(self, entry: Record) -> int:
        if not (frames := entry.get("frames")):
            return MISSING
        if id(frames) not in self._owner_of_frames:
            owner = self.places.setdefault(_site(frames), len(self.places) + 1)
            self._owner_of_frames[id(frames)] = owner
        return self._owner_of_frames[id(frames)]

    def _free(self, address: int) -> None:
        if address in self._ids:
            block, size = self._ids.pop(address)
            self._live -= size
            self._add(Op.FREE, block)

    def _add(
        self,
        op: Op,
        block: int = MISSING,
        size: int = MISSING,
        stream: int = 0,
        owner: int = MISSING,
    ) -> None:
        self.values.extend((self.entry, op, block, size, stream, self._time, owner, MISSING))


def _size(record: Record, field: str = "size") -> int:
    if not isinstance(value := record[field], int) or value < 0:
        raise ValueError(f"{field!r} is negative, or not a whole number")
    return value


def _live_blocks(segments: list[Record]) -> Iterator[Record]:
    """The blocks in use at the end, each as the entry that would have allocated it."""
    for segment in segments:
        address = segment["address"]
        for block in segment["blocks"]:
            if block["state"] == "active_allocated":
                yield {
                    "addr": address,
                    "size": block.get("requested_size", block["size"]),
                    "stream": segment.get("stream", 0),
                    "frames": block.get("frames"),
                }
            address += block["size"]


def _site(frames: list[Record]) -> str:
    """The innermost frame in the user's own Python, or failing that in any Python."""
    python = [frame for frame in frames if frame["filename"].endswith((".py", ">"))]
    if not python:
        return "(no Python stack: the backward pass, usually)"
    frame = next((frame for frame in python if _is_users(frame["filename"])), python[0])
    return f"{frame['filename']}:{frame['line']} in {frame['name']}"


@functools.cache
def _is_users(file: str) -> bool:
    return not any(fnmatch.fnmatchcase(file, pattern) for pattern in _NOT_THE_USERS)
