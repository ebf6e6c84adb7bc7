"""Replays a trace under each policy, and gathers what the report shows."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from metalheap._report import growth
from metalheap._report.heap_map import HeapMap, map_heaps
from metalheap._report.holders import Share, added_up, bytes_over_time, name_of, shares_of
from metalheap._report.timeline import Timeline
from metalheap._settings import POLICIES
from metalheap._traces.blocks import Handovers, Integers, Tracker
from metalheap._traces.circumstances import Circumstances
from metalheap._traces.events import Trace, TraceError
from metalheap._traces.replay import Replay, Result, Setup
from metalheap._traces.schema import Op, Owner

MOST_LINES_DRAWN = 7


@dataclass
class PolicyRun:
    timeline: Timeline
    outcome: Result | TraceError


@dataclass
class Analysis:
    trace: Trace
    setup: Setup
    runs: dict[str, PolicyRun]
    recorded: Timeline | None
    circumstances: Circumstances
    requests: int
    heaps: list[HeapMap] = dataclasses.field(default_factory=list)
    sizes: dict[int, Share] = dataclasses.field(default_factory=dict)
    """At the peak, as are `heaps` and `owners`."""
    owners: dict[Owner, Share] = dataclasses.field(default_factory=dict)
    """Empty if the trace has none, and then it is sizes that are found to grow."""
    growing_owners: dict[Owner, Share] = dataclasses.field(default_factory=dict)
    growing_sizes: dict[int, Share] = dataclasses.field(default_factory=dict)
    lines_over_time: dict[str, Integers] = dataclasses.field(default_factory=dict)
    """The bytes at each of the timeline's points."""

    @property
    def timeline(self) -> Timeline:
        """What really happened where the trace says, and otherwise the chosen policy's replay."""
        return self.recorded or self.runs[self.setup.policy].timeline


def analyse(trace: Trace, setup: Setup) -> Analysis:
    handovers = Handovers()
    analysis, last_request = _run_policies(trace, setup, handovers)
    _look_at_peak(analysis, handovers)
    if trace.has_history and not trace.owners:
        analysis.growing_sizes = growth.growing_sizes(trace, last_request)
    elif trace.has_history:
        analysis.growing_owners = growth.growing_owners(trace, handovers, last_request)
        growing = list(added_up(analysis.growing_owners, name_of))[: MOST_LINES_DRAWN // 2]
        names = list(dict.fromkeys([*growing, *added_up(analysis.owners, name_of)]))
        moments = analysis.timeline.points["event"]
        analysis.lines_over_time = bytes_over_time(
            trace, handovers, names[:MOST_LINES_DRAWN], moments
        )
    return analysis


def _run_policies(trace: Trace, setup: Setup, handovers: Handovers) -> tuple[Analysis, int]:
    """Also returns the event that is the last request."""
    replays = {name: Replay(trace, dataclasses.replace(setup, policy=name)) for name in POLICIES}
    timelines = {name: Timeline() for name in POLICIES}
    failures: dict[str, TraceError] = {}
    recorded, circumstances, tracker = Timeline(), Circumstances(trace), Tracker()
    last_request = start = 0
    for events in trace.batches():
        for name, replay in replays.items():
            if name in failures:
                continue
            try:
                samples = replay.sample(events)
            except TraceError as error:
                if name == setup.policy:
                    raise
                failures[name] = error
                continue
            timelines[name].add_replayed(events, samples)
            if name == setup.policy:
                circumstances.add(events, samples["live"])
                if trace.recorded_by:
                    recorded.add_recorded(events, samples["live"])
        handovers.add(events, tracker.follow(events))
        if len(requests := np.flatnonzero(events["op"] == Op.ALLOC)):
            last_request = start + int(requests[-1])
        start += len(events)
    runs = {
        name: PolicyRun(timelines[name], failures.get(name) or replay.result())
        for name, replay in replays.items()
    }
    count = replays[setup.policy].result().requests
    if not count and not circumstances.failure:
        raise TraceError(
            trace.path, " ".join(["the trace has no allocations to draw.", *trace.notes])
        )
    happened = recorded if recorded.peak("held") else None
    return Analysis(trace, setup, runs, happened, circumstances, count), last_request


def _look_at_peak(analysis: Analysis, handovers: Handovers) -> None:
    points = analysis.timeline.points
    replay, tracker = Replay(analysis.trace, analysis.setup), Tracker()
    for events in analysis.trace.batches_through(int(points["event"][points["live"].argmax()])):
        replay.play(events)
        tracker.follow(events)
    blocks = tracker.live()
    analysis.heaps = map_heaps(replay.allocator.walk())
    analysis.sizes = shares_of(blocks["bytes"], blocks["bytes"])
    if analysis.trace.owners:
        shares = shares_of(handovers.last_owners(blocks), blocks["bytes"])
        analysis.owners = added_up(shares, analysis.trace.owner)
