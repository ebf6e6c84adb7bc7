"""Runs the jobs that people who lack GPU memory run, beside accelerate and group offloading.

It needs an NVIDIA GPU of 80 GB, 25 GiB of disk, and bitsandbytes, torchao, peft, liger-kernel and
diffusers.
"""

import argparse
import contextlib
import dataclasses
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from benchmarks.libraries.runs import (
    ACCELERATE,
    FILLED,
    GROUP_OFFLOADING,
    METALHEAP,
    STOCK,
    Plan,
    Run,
)
from metalheap._bench.formatting import format_mebibytes, format_seconds, markdown_table
from metalheap._bench.peers import Peer
from metalheap._bench.process import Process, WorkloadFailedError, ready

WAYS = (METALHEAP, FILLED, ACCELERATE, GROUP_OFFLOADING)
PROGRAM, MODELS = "benchmarks.libraries.program", "benchmarks.libraries.models"


@dataclasses.dataclass(frozen=True)
class Case:
    share: float
    others: Sequence[str] = ()
    models: Sequence[str] = ("llama_3b",)
    steps: int = 8
    warm_up: int = 4


CASES = {
    "nf4": Case(0.6, [FILLED]),
    "int8": Case(0.6),
    "qlora": Case(0.75, [FILLED]),
    "lora": Case(0.6),
    "compiled": Case(0.6),
    "liger": Case(0.75, models=["llama_1b"]),
    "compiled_training": Case(0.75, models=["llama_1b"]),
    "flux": Case(0.5, [GROUP_OFFLOADING], ["text_encoder", "denoiser", "decoder"], 5, 3),
    "chat": Case(0.7, [ACCELERATE], steps=5, warm_up=3),
    "forward": Case(0.75, [FILLED, ACCELERATE]),
    "auto": Case(0.75),
    "training": Case(0.75, models=["llama_1b"]),
    "ddp": Case(0.75, models=["llama_1b"]),
}


def measure(
    job: str, ways: Sequence[str], folder: str, run: Callable[[Plan], Run]
) -> Iterator[tuple[Run, Run]]:
    """Each run, with stock's."""
    case = CASES[job]
    stock = run(Plan(job, STOCK, folder, case.steps, case.warm_up))
    yield stock, stock
    limit = int(case.share * stock.peak)
    room = limit - (stock.peak - stock.weights)
    for way in (way for way in (METALHEAP, *case.others) if way in ways):
        plan = dataclasses.replace(stock.plan, way=way, limit=limit, room_for_weights=room)
        # The others have nothing to learn, and are slow.
        yield run(plan if plan.is_ours else dataclasses.replace(plan, steps=2, warm_up=1)), stock


def row(run: Run, stock: Run, rate: float) -> list[str]:
    plan = run.plan
    cells = [plan.job, plan.way, f"{run.peak / stock.peak:.0%}", format_seconds(run.seconds[0])]
    cells += [format_seconds(run.steady), f"{run.steady / stock.steady:.3f}"]
    if not plan.is_ours:
        return cells
    floor = f"{stock.floor(run.peak, rate) / stock.steady:.3f}" if stock.passes else ""
    sizes = stock.peak - run.peak, run.on_host, run.fetched, sum(run.pins.values())
    bits = "same" if run.digests == stock.digests else "DIFFER"
    return [*cells, floor, *map(format_mebibytes, sizes), bits]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.libraries", description=__doc__)
    add = parser.add_argument
    add("--jobs", nargs="+", choices=CASES, default=list(CASES))
    add("--ways", nargs="+", choices=WAYS, default=WAYS)
    add("--models", type=Path, help="a folder in which to keep the models between runs")
    options = parser.parse_args(arguments)
    os.environ.update(TRANSFORMERS_VERBOSITY="error", DIFFUSERS_VERBOSITY="error")
    jobs = list(dict.fromkeys(options.jobs))
    count = sum(1 + len({METALHEAP, *CASES[job].others} & {*options.ways}) for job in jobs)
    starting = (Process(Peer(STOCK), [PROGRAM, MODELS, "peft"]) for _ in range(1 + count))
    with tempfile.TemporaryDirectory() as scratch, ready(starting) as (first, *processes):
        folder = str(options.models or scratch)
        with contextlib.closing(first):
            card = first.ask("benchmarks.offloading.program:link")
            for name in dict.fromkeys(name for job in jobs for name in CASES[job].models):
                first.ask(f"{MODELS}:save", name=name, folder=folder)

        def run(plan: Plan) -> Run:
            with contextlib.closing(processes.pop()) as process:
                found = Run(plan, **process.ask(f"{PROGRAM}:run", **dataclasses.asdict(plan)))
            times = " ".join(f"{seconds:.3f}" for seconds in found.seconds)
            print(f"{plan.job}, {plan.way}: {times}", found.pins or "", file=sys.stderr, flush=True)
            return found

        rows, failures = [], 0
        for job in jobs:
            try:
                for found, stock in measure(job, options.ways, folder, run):
                    rows.append(row(found, stock, card["rate"]))
                    print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
            except WorkloadFailedError as error:
                failures += 1
                print(f"{job}: {error}", file=sys.stderr)
    header = ["Job", "Way", "Share", "First step", "Steady step", "Ratio", "Floor"]
    header += ["MiB excess", "On host", "Fetched", "Pinned", "Bits"]
    print(f"{card['name']}, whose link carries {card['rate'] / 1e9:.1f} GB/s in.\n")
    print(markdown_table([header, *rows]))
    return int(failures > 0 or any("DIFFER" in each for each in rows))


if __name__ == "__main__":
    sys.exit(main())
