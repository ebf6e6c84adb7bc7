"""CSV with a row for each event: metalheap's recordings, and plain `op,id,bytes` logs."""

import re
from collections.abc import Iterator

import numpy as np

from metalheap._native import CellKind
from metalheap._traces.events import EVENT, Events, Trace, TraceError
from metalheap._traces.names import from_cell
from metalheap._traces.schema import (
    COLUMNS,
    COLUMNS_BY_VERSION,
    MISSING,
    OP_NAMES,
    OWNER_FIELDS,
    Op,
)
from metalheap._traces.source import Source
from metalheap._traces.table import Header, read_rows

REQUIRED_COLUMNS = COLUMNS[:3]

_KINDS = dict.fromkeys(COLUMNS, CellKind.NUMBER) | {
    "op": CellKind.WORD,
    "id": CellKind.NAME,
    "stream": CellKind.NAME,
    "name": CellKind.TEXT,
}
_OPS_OF_BLOCKS = (Op.ALLOC, Op.FREE, Op.OWNER, Op.READ, Op.WRITE)
_OPS_WITHOUT_BYTES = (*_OPS_OF_BLOCKS[1:], Op.END, *OWNER_FIELDS)
# For each column, whether each op needs it.
_IS_NEEDED = {
    "id": np.array([op in _OPS_OF_BLOCKS for op in Op]),
    "bytes": np.array([op not in _OPS_WITHOUT_BYTES for op in Op]),
}


def open_event_log(source: Source, header: Header) -> Trace:
    properties = _recording_properties(source, header)
    # In any other file, columns named `owner` or `name` are the user's own.
    version = properties.get("version", "2" if set(COLUMNS) <= set(header.names) else "1")
    kinds = {
        name: _KINDS[name] if name in COLUMNS_BY_VERSION[version] else None for name in COLUMNS
    }
    indices: dict[str, int] = {}

    def index_name(cell: str) -> int:
        if cell not in indices:
            indices[cell] = len(trace.names)
            trace.names.append(from_cell(cell))
            if "\ufffd" in cell:
                note("Some names are not in UTF-8, and have lost letters. Save it as UTF-8 CSV.")
        return indices[cell]

    def note(text: str) -> None:
        if text not in trace.notes:
            trace.notes.append(text)

    def batches() -> Iterator[Events]:
        has_ended = not properties
        count = 0
        for rows in read_rows(source, header, kinds, "end" if properties else None, index_name):
            events = rows.reshape(-1).view(EVENT)
            _check_cells(source, events)
            if (events["op"] >= Op.END).any():
                has_ended = has_ended or bool((events["op"] == Op.END).any())
                _learn_names(trace, events[(events["op"] > Op.END) & (events["name"] != MISSING)])
                events = events[events["op"] <= Op.END]
            count += len(events)
            if len(events):
                yield events
        if source.is_cut_short or not has_ended:
            note(f"The trace was cut short. Its first {count:,} events were read.")

    trace = Trace(
        source.path,
        batches,
        notes=[],
        device=properties.get("device"),
        recorded_by="metalheap" if properties else None,
    )
    return trace


def _recording_properties(source: Source, header: Header) -> dict[str, str]:
    for number, line in enumerate(header.above, 1):
        if "# metalheap trace " in line.casefold():
            properties = dict(re.findall(r"(\w+)=(\w+)", line.casefold()))
            if (version := properties.get("version")) not in COLUMNS_BY_VERSION:
                known = " and ".join(COLUMNS_BY_VERSION)
                cause = f"the format's version is {version}; this metalheap reads {known}"
                raise TraceError(source.path, cause, number)
            return properties
    return {}


def _learn_names(trace: Trace, definitions: Events) -> None:
    for op, number, owner, index in definitions[["op", "bytes", "owner", "name"]].tolist():
        name = trace.names[index]
        if op == Op.LABEL and owner > 0:
            trace.code[owner] = name
        elif op == Op.LABEL:
            trace.labels[number] = name
        elif owner > 0:
            if op == Op.ROLE and number != MISSING:
                trace.in_pass[owner] = bool(number)
            known = {OWNER_FIELDS[op]: name.casefold() if op == Op.ROLE else name}
            trace.owners[owner] = trace.owner(owner)._replace(**known)


def _check_cells(source: Source, events: Events) -> None:
    for line in events["line"][events["op"] == MISSING]:
        raise TraceError(source.path, "the row has no op", line)
    for column, is_needed in _IS_NEEDED.items():
        for event in events[(events[column] == MISSING) & is_needed[events["op"]]]:
            cause = f"the {OP_NAMES[event['op']]} row has no {column}"
            raise TraceError(source.path, cause, event["line"])
