"""The one form that every trace format is read into."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from metalheap._traces.schema import COLUMNS, Owner

# cpp/python/trace.h has the same layout. An empty cell is MISSING, an id that is text has
# HASHED_NAME set, and `name` is an index into Trace.names.
EVENT = np.dtype([(name, np.int64) for name in ("line", *COLUMNS)])
HASHED_NAME = 1 << 62
BATCH = 1 << 14

Events: TypeAlias = NDArray[np.void]


class TraceError(ValueError):
    """A trace cannot be read or replayed."""

    def __init__(self, path: Path, cause: str, line: int | None = None, unit: str = "line") -> None:
        super().__init__(f"{path}: {cause}" if line is None else f"{path}, {unit} {line}: {cause}")


@dataclass
class Trace:
    path: Path
    batches: Callable[[], Iterator[Events]]
    """Each call starts again from the first event."""
    notes: list[str]
    """What the user should know about this file. Reading it may add more."""
    unit: str = "line"
    """What an event's `line` counts."""
    device: str | None = None
    recorded_by: str | None = None
    """The allocator whose own counters are among the events."""
    optimum: int | None = None
    """The bytes into which an offline solver fits the blocks."""
    assumptions: list[str] = field(default_factory=list)
    """What any figure from it takes for granted."""
    has_history: bool = True
    """Without it the events are only the blocks of one moment, which need not be a peak."""
    gap: str = ""
    """What it lacks, if its peak may therefore not be the run's."""
    owners: dict[int, Owner] = field(default_factory=dict)
    code: dict[int, str] = field(default_factory=dict)
    """The text of each owner's line."""
    in_pass: dict[int, bool] = field(default_factory=dict)
    """Whether each owner's blocks are made during a pass. Empty if the trace does not tell."""
    labels: dict[int, str] = field(default_factory=dict)
    """The name of each mark."""
    names: list[str] = field(default_factory=list)
    """Like `owners` and `labels`, it is whole once the events have been read."""

    def owner(self, number: int) -> Owner:
        return self.owners.get(number, Owner())

    def label(self, mark: int) -> str:
        return self.labels.get(mark, f"mark {mark}")

    def batches_through(self, last_event: int) -> Iterator[Events]:
        """Events are counted from 0."""
        remaining = last_event + 1
        for events in self.batches():
            yield events[:remaining]
            remaining -= len(events)
            if remaining <= 0:
                return


def in_batches(events: Events) -> Iterator[Events]:
    for start in range(0, len(events), BATCH):
        yield events[start : start + BATCH]
