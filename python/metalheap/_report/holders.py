"""Who holds a trace's memory: at the peak, over time, and more and more."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from metalheap._explain.module_names import largest_part
from metalheap._traces.blocks import Handovers, Integers, Tracker, changes_in_live, look_up
from metalheap._traces.events import Trace
from metalheap._traces.schema import Owner

UNKNOWN = "(unknown)"
OTHERS = "(all others)"

_Key = TypeVar("_Key", bound=Hashable)
_Group = TypeVar("_Group", bound=Hashable)


@dataclass(frozen=True)
class Share:
    """Live blocks that have something in common."""

    blocks: int
    bytes: int

    def __add__(self, other: "Share") -> "Share":
        return Share(self.blocks + other.blocks, self.bytes + other.bytes)


NOTHING = Share(0, 0)


def name_of(owner: Owner) -> str:
    """Its line, or the next best thing."""
    return owner.place or owner.module or owner.operator or UNKNOWN


def shares_of(keys: Integers, sizes: Integers) -> dict[int, Share]:
    distinct, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
    totals = np.zeros(len(distinct), np.int64)
    np.add.at(totals, places, sizes)
    return dict(zip(distinct.tolist(), map(Share, counts.tolist(), totals.tolist()), strict=True))


def added_up(shares: Mapping[_Key, Share], by: Callable[[_Key], _Group]) -> dict[_Group, Share]:
    """The largest first."""
    totals: dict[_Group, Share] = defaultdict(lambda: NOTHING)
    for key, share in shares.items():
        totals[by(key)] += share
    return dict(sorted(totals.items(), key=lambda item: -item[1].bytes))


def main_details(shares: Mapping[Owner, Share], name: str) -> tuple[str, str, str]:
    """The role, operator and module of that line's largest part."""
    return largest_part(
        (owner.role, owner.operator, owner.module, share.bytes)
        for owner, share in shares.items()
        if name_of(owner) == name
    )


def bytes_over_time(
    trace: Trace, handovers: Handovers, names: list[str], moments: Integers
) -> dict[str, Integers]:
    """What each named line, and all others, hold after each of those events, which are in order."""
    rank = {name: index for index, name in enumerate(names)}
    owners = np.array(sorted(trace.owners), np.int64)
    groups = [rank.get(name_of(trace.owners[owner]), len(names)) for owner in owners.tolist()]
    ranks = np.array(groups, np.int64)
    steps = np.zeros((len(moments) + 1, len(names) + 1), np.int64)
    tracker, start = Tracker(), 0
    for events in trace.batches():
        blocks = tracker.follow(events)
        columns = look_up(
            handovers.last_owners(blocks), owners, ranks, rank.get(UNKNOWN, len(names))
        )
        rows = np.searchsorted(moments, np.arange(start, start + len(events)))
        np.add.at(
            steps.reshape(-1), rows * steps.shape[1] + columns, changes_in_live(events, blocks)
        )
        start += len(events)
    series = dict(zip([*names, OTHERS], np.cumsum(steps[:-1], axis=0).T, strict=True))
    return {name: sizes for name, sizes in series.items() if sizes.any()}
