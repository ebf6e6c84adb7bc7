"""The one form that every trace format is read into."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from metalheap._traces.schema import COLUMNS

# cpp/python/trace.h has the same layout. An empty cell is MISSING, and text has HASHED_NAME set.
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
    sites: dict[int, str] = field(default_factory=dict)
    """Where in the program each block was allocated, by id."""


def in_batches(events: Events) -> Iterator[Events]:
    for start in range(0, len(events), BATCH):
        yield events[start : start + BATCH]
