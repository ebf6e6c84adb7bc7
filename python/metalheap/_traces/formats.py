"""Opens a trace of any format, judging by its contents and not by its name."""

import pickle
from fractions import Fraction
from pathlib import Path

from metalheap._traces import event_log, lifetimes
from metalheap._traces.events import Trace
from metalheap._traces.json_events import is_json
from metalheap._traces.profiler import open_profile
from metalheap._traces.scaling import batch_scaled, scaled
from metalheap._traces.source import DEFAULT_MAX_SIZE, Source
from metalheap._traces.streams import with_few_streams
from metalheap._traces.table import find_header


def open_trace(
    path: Path,
    *,
    max_size: int = DEFAULT_MAX_SIZE,
    gpu: int | None = None,
    scale: Fraction | int = 1,
    batch_scale: Fraction | int = 1,
) -> Trace:
    source = Source(path, max_size)
    if source.start.startswith(pickle.PROTO):
        # Imported late, which spares every CSV trace the subprocess module.
        from metalheap._traces.snapshot import open_snapshot

        trace = open_snapshot(source, gpu)
    elif is_json(source):
        trace = open_profile(source, gpu)
    else:
        header = find_header(source, [event_log.REQUIRED_COLUMNS, lifetimes.REQUIRED_COLUMNS])
        if set(event_log.REQUIRED_COLUMNS) <= set(header.names):
            trace = event_log.open_event_log(source, header)
        else:
            trace = lifetimes.open_lifetimes(source, header)
    trace = with_few_streams(trace)
    if batch_scale != 1:
        trace = batch_scaled(trace, batch_scale)
    return trace if scale == 1 else scaled(trace, scale)
