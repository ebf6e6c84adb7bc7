"""torch.profiler's traces, as `export_chrome_trace` writes them."""

import array
import reprlib
from collections import Counter
from typing import Any

import numpy as np

from metalheap._traces.events import Trace, TraceError, in_batches
from metalheap._traces.json_events import read_events
from metalheap._traces.profiler_history import CHANGE, OLDER, History
from metalheap._traces.profiler_scopes import OPTIMISER_STEP, Scopes
from metalheap._traces.source import Source

# By c10::DeviceType. HIP builds say CUDA.
_DEVICES = {0: ("CPU", "host"), 1: ("CUDA", "cuda"), 13: ("MPS", "metal")}
_SPAN_CATEGORIES = ("cpu_op", "Operator", "user_annotation", "python_function")
_MEMORY, _FAILURE = "[memory]", "[OutOfMemory]"
_HOW_TO_RECORD = (
    "this profiler trace has no memory events, so it shows no peak. Record it with "
    "torch.profiler.profile(profile_memory=True, with_stack=True), and export_chrome_trace()"
)

_SPAN = np.dtype([(name, np.float64) for name in ("start", "end", "thread", "name", "sequence")])


def open_profile(source: Source, gpu: int | None) -> Trace:
    profile = _Profile(source)
    notes: list[str] = []
    if not profile.times:
        raise TraceError(source.path, _HOW_TO_RECORD + " (it was cut short)" * source.is_cut_short)
    kind, index = _choose_device(source, profile, gpu, notes)
    history = profile.history_of(kind, index)
    events = history.events()
    if kind == 0 or not profile.changes["allocated"].any():
        notes.append(
            "This profile does not show memory that was taken before it began, such as weights."
        )
    if any(owner.place and owner != OLDER for owner in history.owners):
        notes.append("The profiler names the first line of a function, not the line that ran.")
    else:
        notes.append("Profile with with_stack=True to see which function made each block.")
    return Trace(
        source.path,
        lambda: in_batches(events),
        notes,
        unit="event",
        device=_DEVICES[kind][1] if kind in _DEVICES else None,
        recorded_by="torch",
        gap="the file was cut short, and the profiler does not write its events in order"
        * source.is_cut_short,
        owners={number: owner for owner, number in history.owners.items()},
        labels=dict(enumerate(history.steps, 1)),
    )


def _choose_device(
    source: Source, profile: "_Profile", gpu: int | None, notes: list[str]
) -> tuple[int, int]:
    counts = Counter(profile.changes[["kind", "index"]].tolist())
    names = {
        (kind, index): (_DEVICES[kind][0] if kind in _DEVICES else f"device type {kind}")
        + (f" {index}" if kind and index >= 0 else "")
        for kind, index in sorted(counts)
    }
    listed = ", ".join(names.values())
    gpus = [device for device in counts if device[0] and gpu in (None, max(device[1], 0))]
    if gpu is not None and not gpus:
        raise TraceError(source.path, f"the trace has no memory on GPU {gpu}; it has {listed}")
    chosen: tuple[int, int] = max(gpus or counts, key=counts.__getitem__)
    if gpu is None and len(counts) > 1:
        notes.append(f"Of {listed}, this is {names[chosen]}. --gpu picks another GPU.")
    return chosen


class _Profile:
    """The spans and the memory events, in a small part of the memory that their JSON would take."""

    def __init__(self, source: Source) -> None:
        self.times = array.array("d")
        self._spans, self._changes = array.array("d"), array.array("q")
        self._threads: dict[tuple[str, str], int] = {}
        self._names: dict[tuple[str, str], int] = {}
        for number, event in enumerate(read_events(source), 1):
            try:
                self._take(number, event)
            except ValueError as error:
                cause = f"this is not laid out as a PyTorch profiler trace ({error})"
                raise TraceError(source.path, cause, number, "event") from None
        self.changes = np.frombuffer(self._changes, CHANGE)

    def _take(self, number: int, event: Any) -> None:
        if not isinstance(event, dict):
            raise ValueError("an item of 'traceEvents' is not an object")
        name = event.get("name")
        if name in (_MEMORY, _FAILURE):
            about = _arguments(event)
            if (size := _whole(about, "Bytes")) < 0 and name == _FAILURE:
                raise ValueError("'Bytes' is negative")
            self.times.append(_number(event, "ts"))
            device = _whole(about, "Device Type"), _whole(about, "Device Id", -1)
            totals = _whole(about, "Total Allocated", 0), _whole(about, "Total Reserved", 0)
            change = name == _FAILURE, _whole(about, "Addr", 0), size
            self._changes.extend((number, self._thread(event), *device, *change, *totals))
        elif event.get("ph") == "X" and event.get("cat") in _SPAN_CATEGORIES:
            start = _number(event, "ts")
            index = self._names.setdefault((event["cat"], str(name)), len(self._names))
            sequence = _number(_arguments(event), "Sequence number", -1)
            end = start + _number(event, "dur")
            self._spans.extend((start, end, self._thread(event), index, sequence))

    def _thread(self, event: dict[str, Any]) -> int:
        return self._threads.setdefault(
            (str(event.get("pid")), str(event.get("tid"))), len(self._threads)
        )

    def history_of(self, kind: int, index: int) -> History:
        is_wanted = (self.changes["kind"] == kind) & (self.changes["index"] == index)
        changes, times = self.changes[is_wanted], np.frombuffer(self.times)[is_wanted]
        spans, names = np.frombuffer(self._spans, _SPAN), list(self._names)
        # At the same time, an outer span comes before an inner one, and both before what they hold.
        starts = np.concatenate([spans["start"], times])
        order = np.lexsort((np.concatenate([-spans["end"], np.full(len(times), np.inf)]), starts))
        scopes, history = Scopes(), History(float(times.min()))
        for place in order:
            if place < len(spans):
                start, end, thread, name_index, sequence = spans[place].item()
                category, name = names[int(name_index)]
                scopes.enter(int(thread), start, end, category, name, int(sequence))
                if name.startswith(OPTIMISER_STEP):
                    history.begin_optimiser_step(end)
                if name.startswith("ProfilerStep#"):
                    history.mark(name, start)
            else:
                change, time = changes[place - len(spans)], float(times[place - len(spans)])
                history.change(change, time, scopes.at(int(change["thread"]), time))
        return history


def _arguments(event: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(arguments := event.get("args", {}), dict):
        raise ValueError("'args' is not an object")
    return arguments


def _number(record: dict[str, Any], field: str, default: int | None = None) -> float:
    value = record.get(field, default)
    if value is None:
        raise ValueError(f"{field!r} is missing")
    try:
        if abs(number := float(value)) < 2**61:
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{field!r} is {reprlib.repr(value)}, which is not a number within range")


def _whole(record: dict[str, Any], field: str, default: int | None = None) -> int:
    _number(record, field, default)
    if not isinstance(value := record.get(field, default), int):
        raise ValueError(f"{field!r} is {reprlib.repr(value)}, which is not a whole number")
    return value
