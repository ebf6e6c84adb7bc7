"""Runs each workload from start to end on one peer after another, and repeats that."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

from metalheap._bench import machine
from metalheap._bench.peers import Peer
from metalheap._bench.process import Process, WorkloadFailedError, ready
from metalheap._bench.results import Failure, Measurement

# Measurements as they are made. Each list is saved before the next is begun.
Findings = Iterator[Sequence[Measurement | Failure]]

# A process that has imported torch and waits for its turn takes under a quarter of this.
_RAM_FOR_EACH_PROCESS = 4 << 30


@dataclass(frozen=True)
class Workload:
    name: str
    run: Callable[[Process], object]
    modules: Sequence[str] = ()


def python_workload(
    name: str, function: str, device: str, scale: float, **arguments: object
) -> Workload:
    """`function` is "module:name". It is called with a Trial and the arguments."""
    job = {"name": name, "function": function, "device": device, "scale": scale, **arguments}
    return Workload(
        name,
        lambda each: each.ask("metalheap._bench.trial:run", installs=each.peer.is_metalheap, **job),
        ("metalheap._bench.trial", function.partition(":")[0]),
    )


def measure(workload: Workload, process: Process) -> list[Measurement]:
    with closing(process):
        workload.run(process)
    if not process.measurements:
        raise WorkloadFailedError("it measured nothing")
    return process.measurements


def orders(peers: Sequence[Peer], repeats: int) -> Iterator[list[Peer]]:
    """A balanced Latin square, so that neither drift nor the pages that a run leaves warm favour
    any peer: each comes at every place, and after every other, equally often."""
    count = len(peers)
    places = [(turn + 1) // 2 if turn % 2 else -turn // 2 for turn in range(count)]
    for repeat in range(repeats):
        order = [peers[(repeat + place) % count] for place in places]
        yield order[::-1] if count % 2 and repeat % 2 else order


def schedule(
    workloads: Sequence[Workload], peers: Sequence[Peer], repeats: int
) -> Iterator[tuple[Workload, Peer]]:
    for order in orders(peers, repeats):
        yield from ((workload, peer) for workload in workloads for peer in order)


def run_all(
    workloads: Sequence[Workload], peers: Sequence[Peer], repeats: int, rest: float = 0
) -> Findings:
    """A hypervisor takes free pages back after two seconds, and their next touch is ten times as
    slow. Without a `rest` after a run that touched memory, the next peer would be spared that."""
    rested_at = 0.0
    runs = list(enumerate(schedule(workloads, peers, repeats), 1))
    at_once = max(1, min(os.cpu_count() or 1, machine.ram() // _RAM_FOR_EACH_PROCESS))
    for first in range(0, len(runs), at_once):
        batch = runs[first : first + at_once]
        with ready(Process(peer, workload.modules) for _, (workload, peer) in batch) as processes:
            for (number, (workload, peer)), process in zip(batch, processes, strict=True):
                print(f"[{number}/{len(runs)}] {workload.name} on {peer.name}", file=sys.stderr)
                time.sleep(max(0, rested_at - time.monotonic()))
                try:
                    yield measure(workload, process)
                except WorkloadFailedError as error:
                    yield [Failure(workload.name, peer.name, str(error))]
                if any(each.peak_bytes for each in process.measurements):
                    rested_at = time.monotonic() + rest
