"""A trace with other sizes: all of them, or only those that depend on the batch."""

import dataclasses
from collections.abc import Callable, Iterator
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from metalheap._traces.batch import BatchSizes
from metalheap._traces.blocks import Tracker
from metalheap._traces.events import Events, Trace, TraceError
from metalheap._traces.schema import Op
from metalheap._traces.table import LARGEST_NUMBER

_Choice = Callable[[Events], NDArray[np.bool_]]


def scaled(trace: Trace, scale: Fraction | int) -> Trace:
    result = _scale_chosen(trace, scale, lambda: _is_request)
    result.optimum = trace.optimum and int(trace.optimum * scale)
    return result


def batch_scaled(trace: Trace, scale: Fraction | int) -> Trace:
    sizes = BatchSizes(trace)
    trace.assumptions.append(f"The batch is scaled by {float(scale):g}. {sizes.method}")

    def start() -> _Choice:
        tracker = Tracker()
        return lambda events: _is_request(events) & ~sizes.are_fixed(events, tracker.follow(events))

    return dataclasses.replace(_scale_chosen(trace, scale, start), optimum=None)


def _is_request(events: Events) -> NDArray[np.bool_]:
    return np.isin(events["op"], (Op.ALLOC, Op.OOM))


def _scale_chosen(trace: Trace, scale: Fraction | int, start: Callable[[], _Choice]) -> Trace:
    largest = min(LARGEST_NUMBER // 2 // scale, LARGEST_NUMBER)

    def batches() -> Iterator[Events]:
        choose = start()
        for events in trace.batches():
            is_chosen = choose(events)
            sizes = events["bytes"][is_chosen]
            for line in events["line"][is_chosen][sizes > largest]:
                raise TraceError(trace.path, "the scaled size is too large", line, trace.unit)
            result = events.copy()
            result["bytes"][is_chosen] = (
                sizes * scale.numerator
                if scale.denominator == 1
                else np.ceil(sizes * float(scale.numerator) / float(scale.denominator))
            )
            yield result

    # The recorded counters describe the unscaled run.
    return dataclasses.replace(trace, batches=batches, recorded_by=None)
