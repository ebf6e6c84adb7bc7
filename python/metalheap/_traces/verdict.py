"""Whether a recorded job fits a machine of some size, recomputes, pages, or fails."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from metalheap import _native
from metalheap._sizes import format_size, parse_size
from metalheap._traces.blocks import Handovers, Tracker, changes_in_live
from metalheap._traces.circumstances import Circumstances, Request
from metalheap._traces.events import EVENT, Events, Trace
from metalheap._traces.replay import Result, Setup, replay_all
from metalheap._traces.schema import MISSING, Op

_PAGES_TO = {"host": "on the disk", "cuda": "in the host's RAM", "metal": "in macOS's swap"}
# The kernel drops these pages when it needs to, so the core's limit does not count them either.
_DROPPABLE_KINDS = ("files",)
# The share of its activations that a job keeps at the least, as in benchmarks/README.md's figures.
_KEPT_ACTIVATIONS = 1 / 3

Outcome = Literal["fits", "recomputes", "pages", "fails"]


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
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
    mapped, about_mapped = _mapped(trace, setup, circumstances)
    assumptions = [about_machine, about_outside, *about_mapped]
    room = machines_room = max(usable - outside, 0)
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
    # A GPU holds mapped weights as it does any tensor. The host's kernel reads them from their
    # files again and again, whatever the settings are.
    is_host = setup.like == "host"
    excess = result.peak_held + mapped - (machines_room if is_host else room) if mapped else 0
    past_limit = result.peak_spilled if is_host else max(result.peak_spilled, excess)
    needs = f"It holds {format_size(result.peak_held)} at the peak"
    needs += f", beside {format_size(mapped)} of mapped weights" * bool(mapped)
    spilled, there_is = format_size(past_limit), f"there is room for {format_size(room)}"
    outcome: Outcome = "fails"
    if not room:
        summary = "Nothing is left for tensors."
    elif not past_limit and excess > 0:
        outcome = "pages"
        summary = f"{needs}, and {there_is}, so {format_size(excess)} is read again at each use."
    elif not past_limit:
        outcome, summary = "fits", f"{needs}, and {there_is}."
    elif not setup.paging:
        summary = f"{needs}, {there_is}, and paging is off."
    elif circumstances.dropped == 0 and setup.foresight and _least_live(trace) + mapped <= room:
        outcome = "recomputes"
        summary = f"{needs}, and {there_is}, so {spilled} of activations is made twice."
        assumptions.append(
            "Two thirds of the activations can be recomputed, as in the usual models."
        )
    elif setup.like == "metal" and largest > room:
        summary = f"One block of {format_size(largest)} must be in memory whole, and {there_is}."
    else:
        outcome, summary = "pages", f"{needs}, and {there_is}, so up to {spilled} is paged."
        assumptions.append(f"There is room for {spilled} {_PAGES_TO[setup.like]}.")
    if circumstances.dropped:
        assumptions.append(
            f"The job recomputes just as it did when recorded, with up to "
            f"{format_size(circumstances.dropped)} dropped. With more room it would hold more."
        )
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


def _least_live(trace: Trace) -> float:
    """The peak if it recomputed all that it could. Only a trace with owners tells of training."""
    roles = {owner.role for owner in trace.owners.values()}
    if "gradient" not in roles:
        return math.inf
    tracker, handovers = Tracker(), Handovers()
    for events in trace.batches():
        handovers.add(events, tracker.follow(events))
    activations = [number for number, owner in trace.owners.items() if owner.role == "activation"]
    tracker, live, peak = Tracker(), 0.0, 0.0
    for events in trace.batches():
        blocks = tracker.follow(events)
        shares = np.where(np.isin(handovers.last_owners(blocks), activations), _KEPT_ACTIVATIONS, 1)
        changes = shares * changes_in_live(events, blocks)
        peak = max(peak, live + np.cumsum(changes).max(initial=0))
        live += changes.sum()
    return peak


def _usable(like: str, machine: int) -> tuple[int, str]:
    usable = _native.capacity_of(like, machine)
    if like == "metal":
        return usable, (
            f"The Mac has {format_size(machine)} of RAM, recommends a working set of "
            f"{format_size(usable)}, and runs nothing else."
        )
    what = "GPU" if like == "cuda" else "machine or container"
    return usable, (
        f"The {what} has {format_size(machine)}, of which metalheap leaves "
        f"{format_size(machine - usable)} in reserve, and runs no other process."
    )


def _mapped(trace: Trace, setup: Setup, circumstances: Circumstances) -> tuple[int, list[str]]:
    """What mapped checkpoints add to the peak."""
    if circumstances.mapped_weights is None:
        unknown = "The job maps no checkpoint: this trace would not show one, so add its size."
        return 0, [unknown] * (trace.device == "host")
    mapped = circumstances.mapped_at_peak
    if setup.like == "host":
        # Pages that were never read take no RAM, and those that were written count as outside.
        mapped = min(mapped, circumstances.outside.get("files", mapped))
    counted = (
        "Files that the job maps privately are weights, and it uses them while they are mapped."
    )
    return mapped, [counted] * bool(mapped)


def _outside(trace: Trace, setup: Setup, circumstances: Circumstances) -> tuple[int, str]:
    if not circumstances.outside or trace.device != setup.like:
        example = "Python and its libraries" if setup.like == "host" else "the driver's own memory"
        return 0, (
            f"Nothing outside the allocator, such as {example}, is counted: the trace has no "
            "figure for it on this device."
        )
    kinds = circumstances.outside.items()
    outside = sum(size for kind, size in kinds if kind not in _DROPPABLE_KINDS)
    return outside, (
        f"The process takes {format_size(outside)} outside the allocator, as recorded. That leaves "
        "out its libraries, whose pages the kernel can drop."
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
