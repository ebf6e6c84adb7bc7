"""Opens a trace of any format, judging by its contents and not by its name."""

import dataclasses
import pickle
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from metalheap._traces import event_log, lifetimes
from metalheap._traces.events import Events, Trace, TraceError
from metalheap._traces.schema import Op
from metalheap._traces.source import DEFAULT_MAX_SIZE, Source
from metalheap._traces.table import LARGEST_NUMBER, find_header


def open_trace(
    path: Path, *, max_size: int = DEFAULT_MAX_SIZE, gpu: int | None = None, scale: int = 1
) -> Trace:
    source = Source(path, max_size)
    if source.start.startswith(pickle.PROTO):
        # Imported late, which spares every CSV trace the subprocess module.
        from metalheap._traces.snapshot import open_snapshot

        trace = open_snapshot(source, gpu)
    else:
        header = find_header(source, [event_log.REQUIRED_COLUMNS, lifetimes.REQUIRED_COLUMNS])
        if set(event_log.REQUIRED_COLUMNS) <= set(header.names):
            trace = event_log.open_event_log(source, header)
        else:
            trace = lifetimes.open_lifetimes(source, header)
    return trace if scale == 1 else _scaled(trace, scale)


def _scaled(trace: Trace, scale: int) -> Trace:
    def batches() -> Iterator[Events]:
        for events in trace.batches():
            is_alloc = events["op"] == Op.ALLOC
            for line in events["line"][is_alloc & (events["bytes"] > LARGEST_NUMBER // scale)]:
                raise TraceError(trace.path, "the scaled size is too large", line, trace.unit)
            scaled = events.copy()
            scaled["bytes"] *= np.where(is_alloc, scale, 1)
            yield scaled

    # The recorded counters describe the unscaled run.
    optimum = trace.optimum and trace.optimum * scale
    return dataclasses.replace(trace, batches=batches, optimum=optimum, recorded_by=None)
