"""Bounds how many streams a replay tells apart."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from metalheap._traces.events import Events, Trace
from metalheap._traces.schema import MISSING

# A request that misses the cache looks at every stream's spare memory, so the time of a replay
# would grow with the square of their number. torch's pools have 128 streams for a GPU.
MOST_STREAMS = 256

_ASSUMPTION = (
    f"The trace has more than {MOST_STREAMS} streams. Each later one is taken to be one of those, "
    "so a real run would hold more."
)


def with_few_streams(trace: Trace) -> Trace:
    def batches() -> Iterator[Events]:
        known = np.array([MISSING, 0])
        for events in trace.batches():
            streams = events["stream"]
            is_new = streams > 0
            is_new[is_new] = ~np.isin(streams[is_new], known)
            if is_new.any():
                new, firsts = np.unique(streams[is_new], return_index=True)
                known = np.append(known, new[firsts.argsort()])[: MOST_STREAMS + 1]
                is_new &= ~np.isin(streams, known)
            if is_new.any():
                if _ASSUMPTION not in trace.assumptions:
                    trace.assumptions.append(_ASSUMPTION)
                events = events.copy()
                events["stream"][is_new] = known[1 + streams[is_new] % MOST_STREAMS]
            yield events

    return dataclasses.replace(trace, batches=batches)
