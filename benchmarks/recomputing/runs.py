"""What is asked of a run, and what it finds."""

import dataclasses
from statistics import fmean

STOCK, METALHEAP, PAGING = "stock", "metalheap", "paging alone"
CHECKPOINTING, COMPILED = "checkpointing", "torch.compile"


@dataclasses.dataclass(frozen=True)
class Plan:
    job: str
    way: str
    steps: int
    warm_up: int
    limit: int | None = None
    varies: bool = False

    @property
    def device(self) -> str:
        return "cpu" if self.job.startswith("cpu_") else "cuda"

    @property
    def is_ours(self) -> bool:
        return self.way in (METALHEAP, PAGING)


@dataclasses.dataclass
class Run:
    plan: Plan
    seconds: list[float] = dataclasses.field(default_factory=list)
    recomputed: list[int] = dataclasses.field(default_factory=list)
    """After each step, in all."""
    written: list[int] = dataclasses.field(default_factory=list)
    spilled: list[int] = dataclasses.field(default_factory=list)
    """The most, in each step."""
    peak: int = 0
    digest: int = 0
    """Of the weights and buffers at the end."""

    @property
    def steady(self) -> float:
        return fmean(self.seconds[self.plan.warm_up :])

    def in_a_steady_step(self, totals: list[int]) -> float:
        return (totals[-1] - totals[self.plan.warm_up - 1]) / (len(totals) - self.plan.warm_up)


@dataclasses.dataclass(frozen=True)
class Point:
    run: Run
    stock: Run
    """With the same lengths."""
    share: float

    @property
    def ratio(self) -> float:
        return self.run.steady / self.stock.steady
