"""One CUDA workload in one process, seen from outside."""

import sys
from collections.abc import Callable
from statistics import fmean
from typing import Any, TypeVar

from metalheap._bench.peers import Peer
from metalheap._bench.process import Process, WorkloadFailedError
from metalheap._bench.results import Failure, Measurement

PROGRAM = "benchmarks.cuda.program"

T = TypeVar("T")


class Job(Process):
    def __init__(self, workload: str, peer: Peer) -> None:
        super().__init__(peer, [PROGRAM])
        self.workload = workload
        self.steps: list[float] = []

    def call(self, method: str, **arguments: object) -> Any:
        return self.ask(f"{PROGRAM}:PROGRAM.{method}", **arguments)

    def install(self, **settings: object) -> None:
        if self.peer.is_metalheap:
            self.ask("metalheap:install", device="cuda", **settings)

    def begin(
        self, limit: int | None = None, is_deterministic: bool = True, **settings: object
    ) -> None:
        """Sets the limit in each allocator's own way. The other settings are metalheap's."""
        print(f"{self.workload} on {self.peer.name}\n", end="", file=sys.stderr)
        self.install(memory_limit=limit, **settings)
        if limit and not self.peer.is_metalheap:
            self.call("cap", limit=limit)
        self.call("build", workload=self.workload, is_deterministic=is_deterministic)

    def step(self) -> None:
        self.steps.append(self.call("step"))

    def run(self, part: str, steps: int) -> Measurement:
        for _ in range(steps):
            self.step()
        sizes = self.call("finish")
        return self.measurement(part, self.steps, digest=sizes.pop("digest"), notes=sizes)

    def measurement(self, part: str, steps: list[float], **more: Any) -> Measurement:
        peer = self.peer.name
        return Measurement(self.workload, peer, fmean(steps), part=part, steps=steps, **more)

    def attempt(self, work: Callable[..., T], *arguments: object) -> T | Failure:
        """Calls `work` with this job first. One that fails is ended, and the others go on."""
        try:
            return work(self, *arguments)
        except WorkloadFailedError as error:
            self.close()
            return Failure(self.workload, self.peer.name, str(error))
