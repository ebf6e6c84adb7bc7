"""What a trace says beside its blocks: limits, failed requests, marks and memory outside."""

from dataclasses import dataclass

import numpy as np

from metalheap._traces.blocks import Integers
from metalheap._traces.events import Events, Trace
from metalheap._traces.schema import DROPPED, MAPPED_WEIGHTS, MISSING, SHARED_GROWTH, STEP_END, Op

_OPS = (Op.OOM, Op.LIMIT, Op.MODE, Op.MARK, Op.OUTSIDE)
_IS_WANTED = np.array([op in _OPS for op in Op])
_MOST_MARKS = 200


@dataclass(frozen=True)
class Limit:
    name: str
    bytes: int


@dataclass(frozen=True)
class Moment:
    event: int
    microseconds: int
    live: int


@dataclass(frozen=True)
class Request:
    at: Moment
    """Just before it."""
    bytes: int
    owner: int
    limit: Limit | None


class Circumstances:
    def __init__(self, trace: Trace) -> None:
        self.limit: Limit | None = None
        """The latest."""
        self.first_paged: Request | None = None
        self.failure: Request | None = None
        """The latest."""
        self.failures = 0
        self.marks: list[tuple[int, Moment]] = []
        """The number of each, and when. Of very many, an evenly spread few are kept."""
        self.mark_count = 0
        self.outside: dict[str, int] = {}
        """The most of each kind."""
        self.shared_growth: tuple[int, int] | None = None
        """The owner and bytes of shared memory that was still growing at the end."""
        self.mapped_weights: int | None = None
        """The most that was mapped, if the trace tells."""
        self.dropped = 0
        """The most that the job had dropped to recompute, which its peak leaves out."""
        self._mapped = self._peak = self._peak_with_mapped = self._live_since_mapped = 0
        self._trace = trace
        self._events = 0
        self._paging_began: tuple[Moment, Limit | None] | None = None
        self._mark_stride = 1
        self._allocated_since_failure = 0.0

    @property
    def final_failure(self) -> Request | None:
        """The failed request that ended the program's work. One that it got over is not."""
        has_ended = self.failure and self._allocated_since_failure <= self.failure.at.live / 16
        return self.failure if has_ended else None

    @property
    def mapped_at_peak(self) -> int:
        """How much higher the peak is with mapped weights counted."""
        latest = self._live_since_mapped + self._mapped
        return max(self._peak_with_mapped, latest) - self._peak

    def add(self, events: Events, live: Integers) -> None:
        """Takes the bytes that are live after each event."""
        places = np.flatnonzero(_IS_WANTED[events["op"]])
        rows = events[places][["op", "bytes", "microseconds", "owner", "name"]].tolist()
        since = mapped_at = 0
        for place, (op, size, time, owner, index) in zip(places.tolist(), rows, strict=True):
            name = "" if index == MISSING else self._trace.names[index].casefold()
            now = Moment(self._events + place, time, int(live[place]))
            if op == Op.LIMIT:
                self.limit = Limit(name, size)
            elif op == Op.OOM:
                self.failure = Request(now, size, owner, self.limit)
                self.failures += 1
                self._allocated_since_failure, since = 0, place
            elif op == Op.MODE and size:
                self._paging_began = self._paging_began or (now, self.limit)
            elif op == Op.MARK and size != STEP_END:
                self._add_mark(size, now)
            elif op == Op.OUTSIDE and name == MAPPED_WEIGHTS:
                self._add_mapped(size, live[mapped_at : place + 1])
                mapped_at = place
            elif op == Op.OUTSIDE and name == SHARED_GROWTH:
                self.shared_growth = (owner, size) if size else None
            elif op == Op.OUTSIDE and name == DROPPED:
                self.dropped = max(self.dropped, size)
            elif op == Op.OUTSIDE:
                self.outside[name] = max(self.outside.get(name, 0), size)
        self._peak = int(live.max(initial=self._peak))
        self._live_since_mapped = int(live[mapped_at:].max(initial=self._live_since_mapped))
        if self._paging_began and not self.first_paged:
            moment, limit = self._paging_began
            later = events[max(moment.event - self._events, 0) :]
            for size, owner in later[later["op"] == Op.ALLOC][["bytes", "owner"]][:1].tolist():
                self.first_paged = Request(moment, size, owner, limit)
        if self.failure:
            later = events[since:]
            self._allocated_since_failure += later["bytes"][later["op"] == Op.ALLOC].sum(
                dtype=float
            )
        self._events += len(events)

    def _add_mapped(self, size: int, live: Integers) -> None:
        """The row gives the most that was mapped since the one before."""
        most = int(live.max(initial=self._live_since_mapped))
        self._peak_with_mapped = max(self._peak_with_mapped, most + size)
        self.mapped_weights = max(self.mapped_weights or 0, size)
        self._mapped, self._live_since_mapped = size, 0

    def _add_mark(self, number: int, now: Moment) -> None:
        if self.mark_count % self._mark_stride == 0:
            self.marks.append((number, now))
        self.mark_count += 1
        if len(self.marks) > _MOST_MARKS:
            self.marks, self._mark_stride = self.marks[::2], 2 * self._mark_stride
