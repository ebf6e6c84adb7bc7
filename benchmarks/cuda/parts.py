"""The method of each part of the CUDA benchmark."""

import random
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from benchmarks.cuda.job import Job, T
from metalheap._bench.peers import CUDA_STOCK, Peer
from metalheap._bench.process import WorkloadFailedError, ready
from metalheap._bench.results import Failure, Measurement
from metalheap._bench.runner import Findings

WARM_UP = 12
MEMORY_STEPS = 40

# Enough for a process's context and kernels, which no limit counts.
_CONTEXT_BYTES = 2 << 30


def try_card(peers: Sequence[Peer]) -> tuple[str, int]:
    """Compiles each build's adapter before anything is timed. Returns the card's name and room."""
    with ready(Job("start", peer) for peer in peers) as jobs:
        for failure in filter(None, _together(jobs, Job.install)):
            raise WorkloadFailedError(f"{failure.peer} cannot run: {failure.reason}")
        card = jobs[0].call("card")
    return card["name"], card["free"]


def speed(names: Sequence[str], peers: Sequence[Peer], repeats: int, steps: int) -> Findings:
    """The allocators take turns at each step, as a machine's speed drifts more than they differ."""
    order = random.Random(0)

    def begin(job: Job) -> None:
        job.call("pin")
        # Each spends most of its time waiting for the others.
        job.begin(idle_seconds=3 * len(peers))
        job.step()  # It loads the kernels, which takes seconds.

    def finish(job: Job) -> Measurement:
        while len(job.steps) < WARM_UP + steps:
            job.step()  # Only a job that failed is behind, and this says why.
        job.close()
        return job.measurement("speed", job.steps[WARM_UP:])

    for _ in range(repeats):
        with ready(Job(name, peer) for name in names for peer in peers) as jobs:
            for name in names:
                rivals = [job for job in jobs if job.workload == name]
                _together(rivals, begin)
                for _ in range(WARM_UP + steps - 1):
                    for job in order.sample(rivals, len(rivals)):
                        job.attempt(Job.step)
                yield _together(rivals, finish)


def memory(names: Sequence[str], peers: Sequence[Peer], free: int) -> Findings:
    """One at a time, since the driver's figure is for the whole card. Then under a tight limit."""

    def run(job: Job) -> Measurement:
        with closing(job):
            job.begin()
            return job.run("memory", MEMORY_STEPS)

    references: dict[str, Measurement] = {}
    with ready(Job(name, peer) for name in names for peer in peers) as jobs:
        for job in jobs:
            found = job.attempt(run)
            is_wanted = job.peer.name == CUDA_STOCK or job.workload not in references
            if isinstance(found, Measurement) and is_wanted:
                references[job.workload] = found
            yield [found]
    yield from _tight(references, peers, free)


def _tight(references: dict[str, Measurement], peers: Sequence[Peer], free: int) -> Findings:
    limits = {name: int(1.03 * run.notes["live"]) for name, run in references.items()}

    def run(job: Job) -> Measurement:
        name, limit = job.workload, limits[job.workload]
        with closing(job):
            try:
                job.begin(limit, permit_exceeding_system_ram=False)
                found = job.run("memory", MEMORY_STEPS)
            except WorkloadFailedError as error:
                if not str(error).startswith("OutOfMemoryError"):
                    raise
                return Measurement(name, job.peer.name, 0, part="tight", outcome="out of memory")
        outcome = "finishes" if found.digest == references[name].digest else "DIFFERENT"
        if found.notes["held"] > limit:
            outcome = f"exceeds it ({found.notes['held'] / found.notes['live']:.3f})"
        # The card was shared, so the times and the driver's figure mean nothing.
        return Measurement(name, found.peer, 0, digest=found.digest, part="tight", outcome=outcome)

    with ready(Job(name, peer) for name in limits for peer in peers) as jobs:
        for batch in _batches(jobs, limits, free):
            yield _together(batch, run)


def _batches(jobs: Sequence[Job], limits: dict[str, int], free: int) -> Iterator[list[Job]]:
    """As many at once as leave the card room, even if each passes its limit by half."""
    batch: list[Job] = []
    for job in jobs:
        needs = (1.5 * limits[each.workload] + _CONTEXT_BYTES for each in [*batch, job])
        if batch and sum(needs) > free:
            yield batch
            batch = []
        batch.append(job)
    yield batch


def paging(builds: Sequence[Peer]) -> Findings:
    def train(job: Job, limit: int | None) -> Measurement:
        with closing(job):
            job.call("pin")
            job.begin(limit, is_deterministic=False)
            return job.run("paging", 2 * WARM_UP)

    def overflow(job: Job) -> Measurement:
        with closing(job):
            job.call("pin")
            job.install()
            sizes = job.call("overflow")
        seconds, outcome = sizes.pop("seconds"), "verified" if sizes.pop("is_right") else "WRONG"
        return Measurement(
            "overflow", job.peer.name, seconds, notes=sizes, part="overflow", outcome=outcome
        )

    names = ("bert_full", "bert_full", "overflow")
    with ready(Job(name, peer) for peer in builds for name in names) as jobs:
        for unlimited, limited, filler in zip(jobs[::3], jobs[1::3], jobs[2::3], strict=True):
            yield [found := unlimited.attempt(train, None)]
            if isinstance(found, Measurement):
                yield [limited.attempt(train, found.notes["live"] * 3 // 4)]
            yield [filler.attempt(overflow)]


def _together(jobs: Sequence[Job], work: Callable[[Job], T]) -> list[T | Failure]:
    with ThreadPoolExecutor(len(jobs) or 1) as pool:
        return list(pool.map(lambda job: job.attempt(work), jobs))
