"""What is asked of a run, and what it finds."""

import dataclasses
from statistics import fmean

STOCK, METALHEAP, FILLED = "stock", "metalheap", "metalheap, card filled"
ACCELERATE, GROUP_OFFLOADING = "accelerate", "group offloading"


@dataclasses.dataclass(frozen=True)
class Plan:
    job: str
    way: str
    folder: str
    steps: int
    warm_up: int
    limit: int = 0
    room_for_weights: int = 0

    @property
    def is_ours(self) -> bool:
        return self.way in (METALHEAP, FILLED)


@dataclasses.dataclass
class Run:
    plan: Plan
    seconds: list[float] = dataclasses.field(default_factory=list)
    digests: list[str] = dataclasses.field(default_factory=list)
    """Of each step's result, and then of the weights that were trained."""
    weights: int = 0
    peak: int = 0
    """Of the steps. Under metalheap it is the limit."""
    on_host: int = 0
    """The most, from before the model was loaded."""
    fetched: int = 0
    """In the last step."""
    pins: dict[str, int] = dataclasses.field(default_factory=dict)
    passes: list[tuple[float, int]] = dataclasses.field(default_factory=list)
    """The seconds and the peak of each call of the model in one step."""

    @property
    def steady(self) -> float:
        return fmean(self.seconds[self.plan.warm_up :])

    def floor(self, limit: int, rate: float) -> float:
        """The least time for a step, if each pass has its excess cross the link once."""
        return sum(max(seconds, (peak - limit) / rate) for seconds, peak in self.passes)
