"""Follows each block from its allocation to its free, whatever ids the trace uses."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from metalheap import _native
from metalheap._traces.events import Events
from metalheap._traces.schema import Op

# cpp/python/trace_blocks.cpp has the same layout. Blocks are numbered from 0, as they are made.
BLOCK = np.dtype([(name, np.int64) for name in ("number", "bytes", "owner")])

Blocks: TypeAlias = NDArray[np.void]
Integers: TypeAlias = NDArray[np.int64]


class Tracker:
    def __init__(self) -> None:
        self._native = _native.BlockTracker()

    def follow(self, events: Events) -> Blocks:
        """Each event's block, with its first owner. An event about no block has 0 bytes."""
        return self._native.follow(events.view(np.int64)).view(BLOCK)

    def live(self) -> Blocks:
        return self._native.live().view(BLOCK)


class Handovers:
    """The blocks that change owner. A weight is only known to be one some time after it is made."""

    def __init__(self) -> None:
        self._numbers: list[Integers] = [np.empty(0, np.int64)]
        self._owners: list[Integers] = [np.empty(0, np.int64)]
        self._is_sorted = True

    def add(self, events: Events, blocks: Blocks) -> None:
        is_handover = (events["op"] == Op.OWNER) & (blocks["number"] >= 0)
        if is_handover.any():
            self._numbers.append(blocks["number"][is_handover])
            self._owners.append(np.maximum(events["owner"][is_handover], 0))
            self._is_sorted = False

    def last_owners(self, blocks: Blocks) -> Integers:
        if not self._is_sorted:
            numbers, latest = np.unique(np.concatenate(self._numbers)[::-1], return_index=True)
            self._numbers, self._owners = [numbers], [np.concatenate(self._owners)[::-1][latest]]
            self._is_sorted = True
        return look_up(blocks["number"], self._numbers[0], self._owners[0], blocks["owner"])


def changes_in_live(events: Events, blocks: Blocks) -> Integers:
    signs = (events["op"] == Op.ALLOC).astype(np.int64) - (events["op"] == Op.FREE)
    changes: Integers = signs * blocks["bytes"]
    return changes


def look_up(
    wanted: Integers, keys: Integers, values: Integers, default: Integers | int
) -> Integers:
    """The value for each of `wanted`. The keys are in order."""
    if not len(keys):
        return np.broadcast_to(default, wanted.shape)
    places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[places] == wanted, values[places], default)
