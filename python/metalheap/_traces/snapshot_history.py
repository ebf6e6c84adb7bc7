"""Turns one GPU's part of a memory snapshot into events."""

import array
from collections.abc import Iterator
from typing import Any, TypeAlias

from metalheap._traces.schema import MISSING, Op

Record: TypeAlias = dict[str, Any]

_HELD_SIGN = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
_LIBRARY_FOLDERS = ("site-packages", "dist-packages", "/lib/python")


class History:
    """One GPU's events. A snapshot has the final state and the latest entries, but no start."""

    def __init__(self) -> None:
        self.values = array.array("q")
        self.places: dict[str, int] = {}
        """The number of each, as an owner."""
        self.entry = 0
        self._time = MISSING
        self._ids: dict[int, int] = {}
        self._blocks = 0
        self._streams = {0: 0}
        self._owner_of_frames: dict[int, int] = {}

    def follow(self, segments: list[Record], entries: list[Record]) -> None:
        """Works back to the state before the first entry, and then forward through them all."""
        held = sum(_size(segment["total_size"]) for segment in segments)
        first_uses: dict[int, Record] = {}
        for self.entry, entry in enumerate(entries, 1):
            if entry["action"] in ("alloc", "free_requested"):
                first_uses.setdefault(entry["addr"], entry)
            elif sign := _HELD_SIGN.get(entry["action"]):
                held -= sign * _size(entry["size"])

        self.entry = 0
        start = entries[0].get("time_us") if entries else None
        self._time = MISSING if start is None else 0
        self._add(Op.HELD, size=max(held, 0))
        for block in _live_blocks(segments):
            if block["addr"] not in first_uses:
                self._allocate(block)
        for entry in first_uses.values():
            if entry["action"] == "free_requested":
                self._allocate(entry | {"frames": ()})  # Its frames show the free.
        self._follow_entries(entries, held, start)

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
                in_flight += _size(entry["size"]) - waiting.get(entry["addr"], 0)
                waiting[entry["addr"]] = entry["size"]
            elif action == "oom":
                self._add(Op.OOM, size=_size(entry["size"]), owner=self._owner(entry))
            elif sign := _HELD_SIGN.get(action):
                held += sign * entry["size"]
                self._add(Op.HELD, size=max(held, 0))
                if sign < 0:
                    self._add(Op.PURGE, size=entry["size"])

    def _allocate(self, entry: Record) -> None:
        self._free(entry["addr"])  # The history misses a free if it was paused.
        self._blocks += 1
        self._ids[entry["addr"]] = self._blocks
        stream = self._streams.setdefault(entry.get("stream", 0), len(self._streams))
        self._add(Op.ALLOC, self._blocks, _size(entry["size"]), stream, self._owner(entry))

    def _owner(self, entry: Record) -> int:
        if not (frames := entry.get("frames")):
            return MISSING
        if id(frames) not in self._owner_of_frames:
            owner = self.places.setdefault(_site(frames), len(self.places) + 1)
            self._owner_of_frames[id(frames)] = owner
        return self._owner_of_frames[id(frames)]

    def _free(self, address: int) -> None:
        if address in self._ids:
            self._add(Op.FREE, self._ids.pop(address))

    def _add(
        self,
        op: Op,
        block: int = MISSING,
        size: int = MISSING,
        stream: int = 0,
        owner: int = MISSING,
    ) -> None:
        self.values.extend((self.entry, op, block, size, stream, self._time, owner, MISSING))


def _size(value: object) -> int:
    if not isinstance(value, int) or value < 0:
        raise ValueError("a size is negative, or not a whole number")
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
    own = (f for f in python if not any(folder in f["filename"] for folder in _LIBRARY_FOLDERS))
    frame = next(own, python[0])
    return f"{frame['filename']}:{frame['line']} in {frame['name']}"
