"""Whether a recorded job fits a machine of some size, pages, or fails."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from metalheap._sizes import format_size, parse_size
from metalheap._traces.blocks import Tracker, changes_in_live
from metalheap._traces.circumstances import Circumstances, Request
from metalheap._traces.events import EVENT, Events, Trace
from metalheap._traces.replay import Result, Setup, replay_all
from metalheap._traces.schema import MISSING, Op

_MIB, _GIB = 1 << 20, 1 << 30
_PAGES_TO = {"host": "on the disk", "cuda": "in the host's RAM", "metal": "in macOS's swap"}
# The kernel drops these pages when it needs to, so the core's limit does not count them either.
_DROPPABLE_KINDS = ("files",)


@dataclass(frozen=True)
class Verdict:
    outcome: Literal["fits", "pages", "fails"]
    summary: str
    machine: int
    room: int
    """What the machine leaves for the allocator."""
    outside: int
    assumptions: list[str]


def judge(trace: Trace, setup: Setup, machine: int) -> tuple[Verdict, Result]:
    circumstances, largest = _survey(trace)
    outside, about_outside = _outside(trace, setup, circumstances)
    usable, about_machine = _usable(setup.like, machine)
    assumptions = [about_machine, about_outside]
    room = max(usable - outside, 0)
    if setup.memory_limit is not None:
        room = min(room, parse_size(setup.memory_limit, machine, name="--memory-limit"))
    if failure := circumstances.final_failure:
        trace = _granting(trace, failure)
        assumptions.append(
            f"The recording ends where a request for {format_size(failure.bytes)} failed. That "
            "request is counted, but the rest of the job is unknown, and may need more."
        )

    # Paging begins just where a run without it fails, and goes on to show by how much.
    result = replay_all(trace, dataclasses.replace(setup, memory_limit=str(room or 1), paging=True))
    needs = f"It holds {format_size(result.peak_held)} at the peak"
    spilled, there_is = format_size(result.peak_spilled), f"there is room for {format_size(room)}"
    outcome: Literal["fits", "pages", "fails"] = "fails"
    if not room:
        summary = "Nothing is left for tensors."
    elif not result.peak_spilled:
        outcome, summary = "fits", f"{needs}, and {there_is}."
    elif not setup.paging:
        summary = f"{needs}, {there_is}, and paging is off."
    elif setup.like == "metal" and largest > room:
        summary = f"One block of {format_size(largest)} must be in memory whole, and {there_is}."
    else:
        outcome, summary = "pages", f"{needs}, and {there_is}, so up to {spilled} is paged."
        assumptions.append(f"There is room for {spilled} {_PAGES_TO[setup.like]}.")
    if failure and outcome != "fails":
        summary += " That is only as far as the recording got."
    elif not failure:
        assumptions.append("The rest of the job needs no more than the part recorded.")
    return Verdict(outcome, summary, machine, room, outside, assumptions), result


def _survey(trace: Trace) -> tuple[Circumstances, int]:
    """Also returns the size of the largest block."""
    circumstances, tracker, live, largest = Circumstances(trace), Tracker(), 0, 0
    for events in trace.batches():
        changes = changes_in_live(events, tracker.follow(events))
        circumstances.add(events, live + np.cumsum(changes))
        live, largest = live + int(changes.sum()), max(largest, int(changes.max(initial=0)))
    return circumstances, largest


def _usable(like: str, machine: int) -> tuple[int, str]:
    """What a real device of that size lets the process have. These follow each `capacity`."""
    if like == "metal":
        working_set = machine * 3 // 4 if machine > 32 * _GIB else machine * 2 // 3
        return working_set, (
            f"The Mac has {format_size(machine)} of RAM, recommends a working set of "
            f"{format_size(working_set)}, and runs nothing else."
        )
    if like == "cuda":
        what, reserve = "GPU", min(512 * _MIB, machine // 32)
    else:
        what, reserve = "machine or container", max(machine // 16, min(machine // 4, 512 * _MIB))
    return machine - reserve, (
        f"The {what} has {format_size(machine)}, of which metalheap leaves {format_size(reserve)} "
        "in reserve, and runs no other process."
    )


def _outside(trace: Trace, setup: Setup, circumstances: Circumstances) -> tuple[int, str]:
    if not circumstances.outside or trace.device != setup.like:
        example = "Python and its libraries" if setup.like == "host" else "the driver's own memory"
        return 0, (
            f"Nothing outside the allocator, such as {example}, is counted: the trace has no "
            "figure for it on this device."
        )
    kinds = circumstances.outside
    droppable = sum(size for kind, size in kinds.items() if kind in _DROPPABLE_KINDS)
    outside = sum(kinds.values()) - droppable
    beside = f" Its {format_size(droppable)} of mapped files can be dropped." if droppable else ""
    return outside, (
        f"The process takes {format_size(outside)} outside the allocator, as recorded.{beside}"
    )


def _granting(trace: Trace, failure: Request) -> Trace:
    """The trace up to its failed request, which becomes an allocation."""

    def batches() -> Iterator[Events]:
        yield from trace.batches_through(failure.at.event - 1)
        # Its id is MISSING, which no other block's can be.
        request = np.full(1, MISSING, EVENT)
        request["line"], request["op"], request["bytes"] = 0, Op.ALLOC, failure.bytes
        yield request

    return dataclasses.replace(trace, batches=batches)
