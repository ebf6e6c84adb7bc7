"""Plays a trace on a virtual device, which hands out addresses but holds no memory."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metalheap import _native
from metalheap._settings import Settings
from metalheap._traces.events import Events, Trace, TraceError

DEVICES = ("host", "cuda", "metal")

# Assumed, until a Mac gives real ones. Each freed block stands for one operation on its bytes, and
# the GPU stands idle after each flush.
_OPERATION_SECONDS = 20e-6
_BYTES_PER_SECOND = 100e9
_FLUSH_SECONDS = 500e-6

# cpp/python/replay.cpp has the same layout.
_SAMPLE_FIELDS = ("live", "held", "in_flight", "spilled", "purges", "flushes", "exceeding")
SAMPLE = np.dtype([(name, np.int64) for name in _SAMPLE_FIELDS])


@dataclass(frozen=True)
class Setup:
    like: str = "host"
    policy: str = "adaptive"
    memory_limit: str | None = None
    paging: bool = True
    lag: int = 0
    """Each free queues an operation that uses the block, and this many stay unfinished.

    On Metal they finish in whole command buffers, and the allocator may wait for them.
    """
    check: bool = False
    foresight: bool = True
    large_alloc_threshold: int = 0
    """For the mps policy: torch's mps_large_alloc_threshold_mb, in bytes. 0 is off."""


@dataclass(frozen=True)
class Estimate:
    """What paging with foresight would move, and how long the trace's operators would then take."""

    fetched: int
    written: int
    recorded_seconds: float
    estimated_seconds: float
    recorded_step_seconds: float
    """Of the last step. It is 0 unless the job pages and a step was found."""
    estimated_step_seconds: float


@dataclass(frozen=True)
class Result:
    peak_live: int
    peak_held: int
    peak_spilled: int
    requests: int
    allocated_bytes: int
    committed: int
    device_calls: int
    heaps_made: int
    heaps_released: int
    buffers_made: int
    purges: int
    flushes: int
    waits: int
    gpu_idle_share: float
    foresight: Estimate | None = None


class Replay:
    def __init__(self, trace: Trace, setup: Setup) -> None:
        self._trace = trace
        self.allocator = _native.NativeAllocator(setup.like, is_virtual=True)
        # An idle release depends on the clock, and would make the result vary from run to run.
        Settings(
            policy=setup.policy,
            memory_limit=setup.memory_limit,
            permit_exceeding_system_ram=setup.paging,
            idle_seconds=math.inf,
        ).apply_to(self.allocator)
        self.allocator.configure(large_alloc_threshold=setup.large_alloc_threshold)
        self._replayer = _native.Replayer(
            self.allocator, setup.lag, setup.check, is_metal=setup.like == "metal"
        )
        if setup.foresight and setup.paging and setup.like == "cuda":
            self._replayer.use_foresight()

    def count_owners(self) -> None:
        """Has the allocator keep an account for each number in the events' owner column."""
        self._replayer.count_owners()

    def play(self, events: Events) -> None:
        with self._trace_errors():
            self._replayer.play(events.view(np.int64))

    def sample(self, events: Events) -> NDArray[np.void]:
        """Plays the events, and returns the allocator's state after each."""
        with self._trace_errors():
            return self._replayer.sample(events.view(np.int64)).view(SAMPLE)

    def result(self) -> Result:
        moves = self._replayer.foresight()
        figures: dict[str, Any] = self.allocator.stats() | {"requests": self._replayer.requests}
        figures["foresight"] = moves and Estimate(*moves[:2], *(time / 1e9 for time in moves[2:]))
        freed_bytes = figures["allocated_bytes"] - figures["live"]
        busy = figures["frees"] * _OPERATION_SECONDS + freed_bytes / _BYTES_PER_SECOND
        figures["gpu_idle_share"] = figures["flushes"] * _FLUSH_SECONDS / busy if busy else 0.0
        return Result(**{name: figures[name] for name in Result.__annotations__})

    @contextlib.contextmanager
    def _trace_errors(self) -> Iterator[None]:
        try:
            yield
        except LookupError as error:
            line, cause = error.args
            raise TraceError(self._trace.path, cause, line, self._trace.unit) from None


def replay_all(trace: Trace, setup: Setup) -> Result:
    replay = Replay(trace, setup)
    for events in trace.batches():
        replay.play(events)
    return replay.result()
