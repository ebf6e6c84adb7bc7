"""CSV with a row for each buffer's lifetime, as in google/minimalloc."""

import re

import numpy as np

from metalheap._native import CellKind
from metalheap._traces.events import EVENT, HASHED_NAME, Trace, TraceError, in_batches
from metalheap._traces.schema import MISSING, Op
from metalheap._traces.source import Source
from metalheap._traces.table import Header, read_rows

REQUIRED_COLUMNS = ("lower", "upper", "size")


def open_lifetimes(source: Source, header: Header) -> Trace:
    kinds = dict.fromkeys(REQUIRED_COLUMNS, CellKind.NUMBER) | {"id": CellKind.NAME}
    table = np.concatenate([np.empty((0, 5), np.int64), *read_rows(source, header, kinds)])
    rows, ids = table[:, :4], table[:, 4]
    if len(rows) > 3 and ids[-1] & HASHED_NAME and (rows[-1] == rows[:-1].sum(0))[1:].all():
        raise TraceError(source.path, "this row is the total of the others; remove it", rows[-1, 0])
    for row, column in np.argwhere(rows == MISSING):
        cause = f"the row has no {REQUIRED_COLUMNS[column - 1]}"
        raise TraceError(source.path, cause, rows[row, 0])
    for line, lower, upper, _ in rows[rows[:, 2] < rows[:, 1]]:
        raise TraceError(source.path, f"upper ({upper}) is before lower ({lower})", line)
    lines, lowers, uppers, sizes = rows[rows[:, 2] > rows[:, 1]].T

    # A lifetime excludes `upper`, so at each moment the frees come first.
    events = np.full(2 * len(lines), MISSING, EVENT)
    events["op"] = np.repeat([Op.FREE, Op.ALLOC], len(lines))
    events["line"] = events["id"] = np.tile(lines, 2)
    events["bytes"][len(lines) :] = sizes
    events = events[np.argsort(np.concatenate([uppers, lowers]), kind="stable")]

    capacity = re.search(r"\.(\d+)\.csv(\.gz)?$", source.path.name, re.IGNORECASE)
    return Trace(
        source.path,
        lambda: in_batches(events),
        notes=[],
        gap="the file was cut short" * source.is_cut_short,
        optimum=int(capacity[1]) if capacity else None,
    )
