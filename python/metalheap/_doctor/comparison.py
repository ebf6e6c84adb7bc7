"""The same training run on the stock allocator and on metalheap, each in a process of its own."""

import dataclasses
import json

from metalheap._doctor.runner import run_child
from metalheap._doctor.training import compare_losses
from metalheap._torch import parse_device

HEADERS = ("device", "allocator", "peak MiB", "ms per step", "losses")


@dataclasses.dataclass
class Comparison:
    rows: list[tuple[str, ...]]
    has_failed: bool


def compare(device: str, timeout: float) -> Comparison:
    comparison, stock_losses = Comparison([], has_failed=False), []
    for allocator in ("stock", "metalheap"):
        lines, failure = run_child("metalheap._doctor.training", [device, allocator], timeout)
        reports = [json.loads(line) for line in lines if line.startswith(b'{"measured"')]
        if failure or not reports:
            comparison.rows.append((device, allocator, "", "", f"FAIL: {failure or 'no result'}"))
            comparison.has_failed = True
            break
        run = reports[0]["measured"]
        results = f"last {run['losses'][-1]:.6f}"
        if allocator == "stock":
            stock_losses = run["losses"]
        else:
            agreement = compare_losses(parse_device(device)[0], run["losses"], stock_losses)
            results = agreement or f"FAIL: they differ, {results}"
            comparison.has_failed = agreement is None
        figures = f"{run['peak_bytes'] / 2**20:.0f}", f"{run['step_seconds'] * 1000:.1f}"
        comparison.rows.append((device, allocator, *figures, results))
    return comparison
