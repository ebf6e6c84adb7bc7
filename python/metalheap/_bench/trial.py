"""What a workload uses, inside its own process, to be measured."""

import hashlib
import pkgutil
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

import metalheap
from metalheap._bench import kernel
from metalheap._bench.worker import MEASURED, PROGRESS, say


class Trial:
    """One run of one workload. Memory counts from the moment it is made."""

    def __init__(self, device: str, scale: float) -> None:
        self.device = torch.device(device)
        self.notes: dict[str, float] = {}
        self._scale = scale
        self.seconds = 0.0
        self._page_faults = 0
        self._hash = hashlib.sha256()
        self._has_result = False
        kernel.forget_peak()
        self.resident_at_start = kernel.resident_bytes().now

    def scaled(self, steps: int) -> int:
        return max(1, round(steps * self._scale))

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Adds the enclosed work's time and page faults to the trial's."""
        self._wait_for_device()
        faults, start = kernel.page_faults(), time.perf_counter()
        yield
        self._wait_for_device()
        self.seconds += time.perf_counter() - start
        self._page_faults += kernel.page_faults() - faults

    def add_result(self, tensor: torch.Tensor) -> None:
        """Hashes every bit of the tensor, to be compared between allocators."""
        self._hash.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
        self._has_result = True

    def show_progress(self, text: str) -> None:
        say(PROGRESS, text)

    def report_per_call(self, case: str, seconds: float) -> None:
        _report(case=case, seconds=seconds, per_call=True)

    def report_totals(self, case: str) -> None:
        if not self.seconds:
            return
        _report(
            case=case,
            seconds=self.seconds,
            peak_bytes=max(0, kernel.resident_bytes().peak - self.resident_at_start),
            page_faults=self._page_faults,
            digest=self._hash.hexdigest() if self._has_result else None,
            notes=self.notes,
        )

    def _wait_for_device(self) -> None:
        if self.device.type != "cpu":
            torch.accelerator.synchronize()


def run(
    name: str, function: str, device: str, scale: float, installs: bool, **arguments: object
) -> None:
    workload = pkgutil.resolve_name(function)
    torch.manual_seed(0)
    # The trial comes first, so that metalheap's own memory counts against it.
    trial = Trial(device, scale)
    if installs:
        metalheap.install(device)
    workload(trial, **arguments)
    if installs:
        stats = metalheap.stats(device)
        if not stats.allocations:
            raise RuntimeError("metalheap was installed, but served no allocation")
        trial.notes["peak_spilled"] = stats.peak_spilled
    trial.report_totals(name)


def _report(**fields: object) -> None:
    say(MEASURED, fields)
