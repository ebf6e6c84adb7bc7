"""Runs metalheap on an NVIDIA GPU of 80 GB or more, beside torch's three allocators."""

import argparse
import json
import random
import sys
from contextlib import closing
from pathlib import Path
from statistics import mean, stdev

from benchmarks.cuda.worker import ALLOCATORS, Figures, RanOutError, start
from metalheap._bench.tables import format_mebibytes, format_seconds, markdown_table
from metalheap._output import write_whole
from metalheap._torch.cuda import build

MODELS = ("bert", "gpt2", "llama", "resnet", "decoding", "vit", "lstm")
WARM_UP = 12
MEMORY_STEPS = 40


def speed(names: list[str], repeats: int, steps: int) -> Figures:
    """The allocators take turns at each step, as a machine's speed drifts more than they differ."""
    order = random.Random(0)
    times: Figures = {name: {each: [] for each in ALLOCATORS} for name in names}
    for _ in range(repeats):
        workers = start(names)
        for name in names:
            rivals = [worker for worker in workers if worker.workload == name]
            for worker in rivals:
                # Each spends three quarters of its time waiting for the others.
                worker.begin(idle_seconds=3 * len(rivals))
            for step in range(-WARM_UP, steps):
                for worker in order.sample(rivals, len(rivals)):
                    seconds = worker.ask("step")["seconds"]
                    if step >= 0:
                        times[name][worker.allocator].append(seconds)
            for worker in rivals:
                worker.close()

    rows = []
    for name, series in times.items():
        ours, *peers = series.values()
        best = min(peers, key=mean)
        gaps = [one - other for one, other in zip(ours, best, strict=True)]
        error = stdev(gaps) / len(gaps) ** 0.5 / mean(best)
        cells = [format_seconds(mean(each)) for each in series.values()]
        rows.append([name, *cells, f"{mean(ours) / mean(best):.3f} ± {error:.3f}"])
    _table("Mean time of a step", [*ALLOCATORS, "over fastest peer"], rows)
    return times


def memory() -> Figures:
    runs: Figures = {name: {} for name in MODELS}
    for worker in start(MODELS):
        with closing(worker):
            worker.begin()
            runs[worker.workload][worker.allocator] = worker.run(MEMORY_STEPS)
    rows = []
    for name, row in runs.items():
        cells = [
            f"{r['held'] / r['live']:.3f} ({r['driver'] / r['live']:.3f})" for r in row.values()
        ]
        is_same = row["metalheap"]["digest"] == row["default"]["digest"]
        live = format_mebibytes(row["metalheap"]["live"])
        rows.append([name, live, *cells, "identical" if is_same else "DIFFERENT"])
    title = "Peak held over peak live (by the driver's figure)"
    _table(title, ["live MiB", *ALLOCATORS, "results"], rows)
    return {"unlimited": runs, "tight": _tight(runs)}


def _tight(unlimited: Figures) -> Figures:
    outcomes: Figures = {name: {} for name in MODELS}
    for worker in start(MODELS):
        reference = unlimited[worker.workload]["default"]
        limit = int(1.03 * reference["live"])
        with closing(worker):
            try:
                worker.begin(limit, permit_exceeding_system_ram=False)
                run = worker.run(MEMORY_STEPS)
                outcome = "finishes" if run["digest"] == reference["digest"] else "DIFFERENT"
                if run["held"] > limit:
                    outcome = f"exceeds it ({run['held'] / run['live']:.3f})"
            except RanOutError:
                outcome = "out of memory"
        outcomes[worker.workload][worker.allocator] = outcome
    rows = [[name, *row.values()] for name, row in outcomes.items()]
    _table("Under a limit of 1.03 times peak live, with paging off", [*ALLOCATORS], rows)
    return outcomes


def paging() -> Figures:
    *trainers, filler = start(["bert_full"] * 3, ["metalheap"])
    runs: list[Figures] = []
    for worker in trainers:
        with closing(worker):
            worker.begin(runs[0]["live"] * 3 // 4 if runs else None, is_deterministic=False)
            runs.append(worker.run(2 * WARM_UP))
    fast, slow = (mean(run["seconds"][WARM_UP:]) for run in runs)
    first_steps = ", ".join(map(format_seconds, runs[1]["seconds"][:4]))
    print(
        f"BERT at 32 by 512 needs {format_mebibytes(runs[0]['live'])} MiB and "
        f"{format_seconds(fast)} a step. In 75% of that: {format_seconds(slow)}, or "
        f"{slow / fast:.2f} times, after first steps of {first_steps}.\n"
    )
    with closing(filler):
        filler.ask("install")
        full = filler.ask("overflow")
    written, card, spilled = (format_mebibytes(full[key]) for key in ("written", "card", "spilled"))
    print(
        f"{written} MiB written on a card of {card} MiB, with {spilled} MiB on the host, in "
        f"{format_seconds(full['seconds'])}: {'verified' if full['is_right'] else 'WRONG'}.\n"
    )
    return {"unlimited": runs[0], "limited": runs[1], "overflow": full}


def _table(title: str, columns: list[str], rows: list[list[str]]) -> None:
    print(f"{title}:\n\n{markdown_table([['Workload', *columns], *rows])}\n", flush=True)


def main() -> None:
    names = ["speed", "memory", "paging"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=names, choices=names)
    timed = [*MODELS, "empty"]
    parser.add_argument("--timed", nargs="+", default=timed, choices=timed)
    parser.add_argument("--repeats", type=int, default=2, help="sets of processes to time")
    parser.add_argument("--steps", type=int, default=60, help=f"timed after {WARM_UP} that are not")
    parser.add_argument("--json", type=Path, help="also save every figure here")
    args = parser.parse_args()
    if args.repeats < 1 or args.steps < 2:
        parser.error("it takes at least 1 repeat of 2 steps")
    parts = {
        "speed": lambda: speed(args.timed, args.repeats, args.steps),
        "memory": memory,
        "paging": paging,
    }
    saved: Figures = {"format": "metalheap-cuda-bench", "version": 1}
    try:
        build()
        for name in args.only:
            saved[name] = parts[name]()
            if args.json:
                write_whole(args.json, json.dumps(saved).encode())
    except (OSError, RanOutError, RuntimeError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
