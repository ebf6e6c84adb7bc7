"""Replays a trace under each policy, and gathers what the report shows."""

import dataclasses
from collections import Counter
from dataclasses import dataclass

from metalheap._report.heap_map import HeapMap, map_heaps
from metalheap._report.timeline import Timeline
from metalheap._settings import POLICIES
from metalheap._traces.events import Trace, TraceError
from metalheap._traces.replay import Replay, Result, Setup


@dataclass
class PolicyRun:
    timeline: Timeline
    outcome: Result | TraceError


@dataclass(frozen=True)
class Share:
    """Live blocks that have something in common."""

    blocks: int
    bytes: int


@dataclass
class Analysis:
    trace: Trace
    setup: Setup
    runs: dict[str, PolicyRun]
    recorded: Timeline | None
    requests: int
    peak_event: int
    heaps: list[HeapMap]
    sizes: dict[int, Share]
    sites: dict[str, Share]

    @property
    def timeline(self) -> Timeline:
        """What really happened where the trace says, and otherwise the chosen policy's replay."""
        return self.recorded or self.runs[self.setup.policy].timeline


def analyse(trace: Trace, setup: Setup) -> Analysis:
    runs, recorded, requests = _run_policies(trace, setup)
    points = runs[setup.policy].timeline.points
    if not requests:
        raise TraceError(trace.path, "the trace has no allocations to draw")
    peak_event = int(points["event"][points["live"].argmax()])
    at_peak = _replay_through(trace, setup, peak_event)
    blocks = at_peak.live_blocks()

    sizes = Counter(size for _, size in blocks)
    site_blocks: Counter[str] = Counter()
    site_bytes: Counter[str] = Counter()
    for block, size in blocks if trace.sites else ():
        site = trace.sites.get(block, "(no stack was recorded)")
        site_blocks[site] += 1
        site_bytes[site] += size
    return Analysis(
        trace,
        setup,
        runs,
        recorded,
        requests,
        peak_event,
        heaps=map_heaps(at_peak.allocator.walk()),
        sizes={size: Share(count, count * size) for size, count in sizes.items()},
        sites={site: Share(site_blocks[site], size) for site, size in site_bytes.items()},
    )


def _run_policies(trace: Trace, setup: Setup) -> tuple[dict[str, PolicyRun], Timeline | None, int]:
    replays = {name: Replay(trace, dataclasses.replace(setup, policy=name)) for name in POLICIES}
    timelines = {name: Timeline() for name in POLICIES}
    failures: dict[str, TraceError] = {}
    recorded = Timeline()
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
            if trace.recorded_by and name == setup.policy:
                recorded.add_recorded(events, samples["live"])
    runs = {
        name: PolicyRun(timelines[name], failures.get(name) or replay.result())
        for name, replay in replays.items()
    }
    requests = replays[setup.policy].result().requests
    return runs, recorded if recorded.peak("held") else None, requests


def _replay_through(trace: Trace, setup: Setup, last_event: int) -> Replay:
    replay = Replay(trace, setup)
    remaining = last_event + 1
    for events in trace.batches():
        replay.play(events[:remaining])
        remaining -= len(events)
        if remaining <= 0:
            break
    return replay
