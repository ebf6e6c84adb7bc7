"""CSV with a row for each event: metalheap's recordings, and plain `op,id,bytes` logs."""

import re
from collections.abc import Iterator

import numpy as np

from metalheap._native import CellKind
from metalheap._traces.events import EVENT, Events, Trace, TraceError
from metalheap._traces.schema import COLUMNS, FORMAT_VERSION, MISSING, OP_NAMES, Op
from metalheap._traces.source import Source
from metalheap._traces.table import Header, read_rows

REQUIRED_COLUMNS = COLUMNS[:3]

_KINDS = dict.fromkeys(COLUMNS, CellKind.NUMBER) | {
    "op": CellKind.WORD,
    "id": CellKind.NAME,
    "stream": CellKind.NAME,
}
# For each column, whether each op needs it.
_IS_NEEDED = {
    "id": np.array([op in (Op.ALLOC, Op.FREE) for op in Op]),
    "bytes": np.array([op not in (Op.FREE, Op.END) for op in Op]),
}


def open_event_log(source: Source, header: Header) -> Trace:
    properties = _recording_properties(source, header)
    notes: list[str] = []

    def batches() -> Iterator[Events]:
        has_ended = not properties
        count = 0
        for rows in read_rows(source, header, _KINDS, last_row="end" if properties else None):
            events = rows.reshape(-1).view(EVENT)
            _check_cells(source, events)
            has_ended = has_ended or bool((events["op"] == Op.END).any())
            count += len(events)
            if len(events):
                yield events
        if source.is_cut_short or not has_ended:
            note = f"The trace was cut short. Its first {count:,} events were read."
            if note not in notes:
                notes.append(note)

    return Trace(
        source.path,
        batches,
        notes,
        device=properties.get("device"),
        recorded_by="metalheap" if properties else None,
    )


def _recording_properties(source: Source, header: Header) -> dict[str, str]:
    for number, line in enumerate(header.above, 1):
        if "# metalheap trace " in line.casefold():
            properties = dict(re.findall(r"(\w+)=(\w+)", line.casefold()))
            if (version := properties.get("version")) != str(FORMAT_VERSION):
                cause = f"the format's version is {version}; this metalheap reads {FORMAT_VERSION}"
                raise TraceError(source.path, cause, number)
            return properties
    return {}


def _check_cells(source: Source, events: Events) -> None:
    for line in events["line"][events["op"] == MISSING]:
        raise TraceError(source.path, "the row has no op", line)
    for column, is_needed in _IS_NEEDED.items():
        for event in events[(events[column] == MISSING) & is_needed[events["op"]]]:
            cause = f"the {OP_NAMES[event['op']]} row has no {column}"
            raise TraceError(source.path, cause, event["line"])
