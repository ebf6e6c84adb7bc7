"""Trains in less memory than a job needs, beside checkpointing, torch.compile and paging alone.

The jobs that do not begin with cpu_ need an NVIDIA GPU of 80 GB, and lora needs peft.
"""

import argparse
import dataclasses
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.recomputing.runs import (
    CHECKPOINTING,
    COMPILED,
    METALHEAP,
    PAGING,
    STOCK,
    Plan,
    Point,
    Run,
)
from metalheap._bench.formatting import format_mebibytes, format_seconds, markdown_table

PARTS = ("shares", "fits", "checkpointing", "varying", "paging", "compiled")


@dataclasses.dataclass(frozen=True)
class Case:
    title: str
    shares: Sequence[float]
    """Paging alone gets the first, and lengths that vary the last."""
    steps: int
    warm_up: int = 3
    is_transformer: bool = True


CASES = {
    "llama": Case("Llama 1.1B", [0.75, 0.5], 7),
    "gpt2": Case("GPT-2 medium", [0.75, 0.5], 8),
    "lora": Case("LoRA on Llama 3B", [0.75, 0.5], 8),
    "bert": Case("BERT-base", [0.5, 0.75], 24, warm_up=4),
    "resnet": Case("ResNet-50", [0.5, 0.75], 12, is_transformer=False),
    "cpu_bert": Case("BERT-base", [0.5], 3, warm_up=1),
    "cpu_t5": Case("T5-small", [0.5], 3, warm_up=1),
    "cpu_convnext": Case("ConvNeXt-T", [0.5], 3, warm_up=1, is_transformer=False),
}


def in_a_new_process(plan: Plan) -> Run:
    from benchmarks.recomputing.program import run

    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        found = pool.submit(run, plan).result()
    times = " ".join(f"{seconds:.3f}" for seconds in found.seconds)
    print(f"{plan.job}, {plan.way}, limit {plan.limit}: {times}", file=sys.stderr, flush=True)
    return found


def measure(job: str, parts: Sequence[str], run: Callable[[Plan], Run]) -> Iterator[Point]:
    case = CASES[job]
    plan = Plan(job, STOCK, case.steps, case.warm_up)
    stock = run(plan)
    # On the CPU, only metalheap can tell the peak.
    needs_fit = "fits" in parts or plan.device == "cpu"
    fitting = run(dataclasses.replace(plan, way=METALHEAP)) if needs_fit else None
    peak = stock.peak or (fitting or stock).peak

    def limited(way: str, share: float, beside: Run = stock) -> Point:
        limit = int(share * peak)
        return Point(run(dataclasses.replace(beside.plan, way=way, limit=limit)), beside, share)

    def by_hand(way: str) -> Point:
        found = run(dataclasses.replace(plan, way=way))
        return Point(found, stock, found.peak / peak)

    yield Point(stock, stock, 1)
    if fitting:
        yield Point(fitting, stock, 1)
    if "shares" in parts:
        yield from (limited(METALHEAP, share) for share in case.shares)
    if "checkpointing" in parts and case.is_transformer:
        yield (checkpointed := by_hand(CHECKPOINTING))
        yield limited(METALHEAP, checkpointed.share)
    if "varying" in parts and case.is_transformer:
        varied = run(dataclasses.replace(plan, varies=True, steps=2 * case.steps))
        yield limited(METALHEAP, case.shares[-1], varied)
    if "paging" in parts:
        yield limited(PAGING, max(case.shares))
    if "compiled" in parts and case.is_transformer:
        yield by_hand(COMPILED)


def row(point: Point) -> list[str]:
    run, plan = point.run, point.run.plan
    cells = [plan.job + (", varying" if plan.varies else ""), plan.way, f"{point.share:.0%}"]
    cells += [format_seconds(run.seconds[0]), format_seconds(run.steady), f"{point.ratio:.3f}"]
    if not plan.is_ours:
        return cells
    sizes = run.in_a_steady_step(run.recomputed), run.in_a_steady_step(run.written)
    spills = (
        f"{format_mebibytes(run.spilled[0])}, {format_mebibytes(max(run.spilled[plan.warm_up :]))}"
    )
    bits = "same" if run.digest == point.stock.digest else "DIFFER"
    return [*cells, *map(format_mebibytes, sizes), spills, bits]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.recomputing", description=__doc__)
    add = parser.add_argument
    add("--jobs", nargs="+", choices=CASES, default=[job for job in CASES if "cpu_" not in job])
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--picture", type=Path, help="also draw the figures here")
    options = parser.parse_args(arguments)
    os.environ.update(TRANSFORMERS_VERBOSITY="error")
    multiprocessing.set_forkserver_preload(["benchmarks.recomputing.preloading"])

    points: list[Point] = []
    failures = 0
    for job in dict.fromkeys(options.jobs):
        try:
            points.extend(measure(job, options.parts, in_a_new_process))
        except RuntimeError as error:
            failures += 1
            print(f"{job}: {error}", file=sys.stderr)
    header = ["Job", "Way", "Share", "First step", "Steady step", "Ratio"]
    header += ["MiB recomputed", "MiB paged out", "MiB spilled: first, steady", "Bits"]
    rows = [row(point) for point in points]
    print(markdown_table([header, *rows]))
    if options.picture and points:
        from benchmarks.recomputing.picture import draw

        draw(points, {job: case.title for job, case in CASES.items()}, options.picture)
    return int(failures > 0 or any("DIFFER" in each for each in rows))


if __name__ == "__main__":
    sys.exit(main())
