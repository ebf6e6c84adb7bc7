"""Memory over time, in a bounded number of points however long the trace is."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from metalheap._traces.events import Events
from metalheap._traces.schema import Op

# `purges`, `flushes` and `ooms` are running counts, and `exceeding` is 0 or 1.
_FIGURES = ("live", "held", "in_flight", "spilled", "exceeding", "purges", "flushes", "ooms")
POINT = np.dtype([(name, np.int64) for name in ("event", "microseconds", *_FIGURES)])

_MOST_BUCKETS = 1000
_MOST_PIECES = 32
_GAUGES = {"held": Op.HELD, "in_flight": Op.IN_FLIGHT, "spilled": Op.SPILLED, "exceeding": Op.MODE}
_COUNTS = {"purges": Op.PURGE, "flushes": Op.FLUSH, "ooms": Op.OOM}


class Timeline:
    """Keeps the extremes of each bucket of events. Every point is a real state, peaks included."""

    def __init__(self) -> None:
        self._pieces: list[NDArray[np.void]] = [np.empty(0, POINT)]
        self.events = 0
        self._bucket_size = 1

    @property
    def points(self) -> NDArray[np.void]:
        if len(self._pieces) > 1:
            self._join_pieces()
        return self._pieces[0]

    def add_replayed(self, events: Events, samples: NDArray[np.void]) -> None:
        points = self._blank_points(events)
        for name in samples.dtype.names or ():
            points[name] = samples[name]
        self._add(points)

    def add_recorded(self, events: Events, live: NDArray[np.int64]) -> None:
        """Takes the figures from the counters that the trace itself carries."""
        points = self._blank_points(events)
        points["live"] = live
        for name, op in _GAUGES.items():
            is_update = events["op"] == op
            values = np.concatenate([[self._last(name)], events["bytes"][is_update]])
            points[name] = values[np.cumsum(is_update)]
        for name, op in _COUNTS.items():
            points[name] = self._last(name) + np.cumsum(events["op"] == op)
        self._add(points)

    def peak(self, name: str) -> int:
        return int(self.points[name].max(initial=0))

    def _last(self, name: str) -> int:
        return int(self._pieces[-1][name][-1]) if self.events else 0

    def _blank_points(self, events: Events) -> NDArray[np.void]:
        points = np.zeros(len(events), POINT)
        points["event"] = np.arange(self.events, self.events + len(events))
        times = np.maximum(events["microseconds"], self._last("microseconds"))
        points["microseconds"] = np.maximum.accumulate(times)
        return points

    def _add(self, points: NDArray[np.void]) -> None:
        self.events += len(points)
        while self.events > self._bucket_size * _MOST_BUCKETS:
            self._bucket_size *= 2
        self._pieces.append(self._thinned(points))
        if len(self._pieces) > _MOST_PIECES:
            self._join_pieces()

    def _join_pieces(self) -> None:
        self._pieces = [self._thinned(np.concatenate(self._pieces))]

    def _thinned(self, points: NDArray[np.void]) -> NDArray[np.void]:
        return points[_extremes(points, points["event"] // self._bucket_size)]


def _extremes(points: NDArray[np.void], buckets: NDArray[Any]) -> NDArray[np.bool_]:
    """Marks each bucket's ends, its lowest `live`, and where each figure is first highest."""
    starts = np.flatnonzero(np.diff(buckets, prepend=-1))
    lengths = np.diff(starts, append=len(points))
    keep = np.zeros(len(points), bool)
    keep[starts] = keep[starts + lengths - 1] = True
    for values in (-points["live"], *(points[name] for name in _FIGURES)):
        highest = np.flatnonzero(values == np.repeat(np.maximum.reduceat(values, starts), lengths))
        keep[highest[np.searchsorted(highest, starts)]] = True
    return keep
