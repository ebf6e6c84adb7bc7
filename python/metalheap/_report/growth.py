"""Finds what keeps growing in a trace, by the same judgement as `metalheap.explain()`."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import numpy as np

from metalheap import _native
from metalheap._report.holders import Share, added_up, name_of
from metalheap._traces.blocks import Blocks, Handovers, Integers, Tracker
from metalheap._traces.events import Trace
from metalheap._traces.replay import Replay, Setup
from metalheap._traces.schema import Op, Owner

# What comes up later than these counts as one unknown holder, which is not reported.
_MOST_HOLDERS = 1 << 16

_Key = TypeVar("_Key", bound=Hashable)


def growing_owners(trace: Trace, handovers: Handovers, last_event: int) -> dict[Owner, Share]:
    holders = _Holders(
        lambda number: (_judged_as(trace.owner(number)), trace.in_pass.get(number, False))
    )
    shares = _growing(trace, last_event, handovers.last_owners, holders, lambda key: key)
    return added_up(shares, lambda key: key[0])


def growing_sizes(trace: Trace, last_event: int) -> dict[int, Share]:
    return _growing(
        trace,
        last_event,
        lambda blocks: blocks["bytes"],
        _Holders(int),
        lambda size: (Owner(f"{size} bytes"), False),
    )


def _judged_as(owner: Owner) -> Owner:
    """Weights learn their modules' names late, which would part a line's newest from the rest."""
    return owner._replace(module="") if owner.place and owner.role == "weight" else owner


class _Holders(Generic[_Key]):
    """Numbers them from 1, as the core's table is as long as the largest number."""

    def __init__(self, key_of: Callable[[int], _Key]) -> None:
        self.numbers: dict[_Key, int] = {}
        self._key_of = key_of

    def number_all(self, values: Integers) -> Integers:
        distinct, places = np.unique(values, return_inverse=True)
        return np.array([self._number(value) for value in distinct.tolist()], np.int64)[places]

    def _number(self, value: int) -> int:
        key = self._key_of(value)
        if len(self.numbers) < _MOST_HOLDERS:
            return self.numbers.setdefault(key, len(self.numbers) + 1)
        return self.numbers.get(key, 0)


def _growing(
    trace: Trace,
    last_event: int,
    values_of: Callable[[Blocks], Integers],
    holders: _Holders[_Key],
    as_owner: Callable[[_Key], tuple[Owner, bool]],
) -> dict[_Key, Share]:
    """`as_owner` also says whether the holder's blocks are made during a pass."""
    replay, tracker = Replay(trace, Setup()), Tracker()
    replay.count_owners()
    for batch in trace.batches_through(last_event):
        events, is_request = batch.copy(), batch["op"] == Op.ALLOC
        # What was live before the trace began has no known age.
        is_request &= (batch["microseconds"] != 0) | (trace.device is None)
        events["owner"] = 0
        values = values_of(tracker.follow(batch)[is_request])
        events["owner"][is_request] = holders.number_all(values)
        replay.play(events)
    keys = list(holders.numbers)
    owners = [
        (name_of(owner), owner.operator, owner.role, in_pass)
        for owner, in_pass in map(as_owner, keys)
    ]
    found = sorted(_native.growth(replay.allocator, owners), key=lambda each: -each[2])
    return {keys[number - 1]: Share(blocks, size) for number, blocks, size in found}
