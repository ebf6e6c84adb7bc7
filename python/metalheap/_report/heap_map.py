"""Where live, in-flight and cached memory lies in each heap, at a resolution fit to draw."""

import itertools
from dataclasses import dataclass
from typing import Any

STATES = ("live", "in flight", "cached")

_CELLS_PER_HEAP = 400


@dataclass(frozen=True)
class Bar:
    offset: int
    size: int
    ranges: int


@dataclass(frozen=True)
class HeapMap:
    held: int
    span: int
    """Up to the end of its last held byte."""
    is_spilled: bool
    bars: dict[str, list[Bar]]


def map_heaps(ranges: list[dict[str, Any]]) -> list[HeapMap]:
    """Takes the result of `NativeAllocator.walk`, and returns the largest heap first."""
    heaps = [_map(list(own)) for _, own in itertools.groupby(ranges, lambda each: each["heap"])]
    return sorted(heaps, key=lambda heap: -heap.held)


def _map(ranges: list[dict[str, Any]]) -> HeapMap:
    span = ranges[-1]["offset"] + ranges[-1]["size"]
    cell_size = max(span // _CELLS_PER_HEAP, 1)

    def cell_of(each: dict[str, Any]) -> tuple[int, bool]:
        return each["offset"] // cell_size, each["size"] >= cell_size

    bars: dict[str, list[Bar]] = {state: [] for state in STATES}
    # The small ranges in one cell are gathered by state, so that each state keeps its true area.
    for _, group in itertools.groupby(ranges, cell_of):
        cell = list(group)
        offset = cell[0]["offset"]
        for state in STATES:
            if sizes := [each["size"] for each in cell if each["state"].replace("_", " ") == state]:
                bars[state].append(Bar(offset, sum(sizes), len(sizes)))
                offset += sum(sizes)
    return HeapMap(sum(each["size"] for each in ranges), span, ranges[0]["is_spilled"], bars)
