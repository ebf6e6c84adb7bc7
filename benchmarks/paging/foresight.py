"""Inference and training with less RAM than they need, beside the same jobs with enough.

Another process holds the rest of the machine's RAM, so run it alone.
"""

import argparse
import contextlib
import statistics
import sys
from collections.abc import Sequence
from typing import Any

from benchmarks.paging import balloon
from metalheap._bench.formatting import format_ratio, format_seconds, markdown_table
from metalheap._bench.peers import METALHEAP, PEERS, STOCK, Peer
from metalheap._bench.process import Process, WorkloadFailedError, ready
from metalheap._bench.runner import orders
from metalheap._bench.suite import baseline, positive
from metalheap._sizes import format_size, parse_size

JOBS = ("inference", "training")
WORKLOADS = "benchmarks.paging.llama_jobs"
ROOMY = "enough memory"

Run = dict[str, Any]
Round = dict[str, Run]


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.paging foresight", description=__doc__)
    add = parser.add_argument
    add("--job", choices=JOBS, action="append", dest="jobs", help="default: both")
    add("--peak", type=parse_size, default="5.5GiB", help="of each job's tensors (%(default)s)")
    add(
        "--available",
        type=parse_size,
        default="4.5GiB",
        help="the RAM that is left once the job has done its imports (%(default)s)",
    )
    add(
        "--memory-limit",
        type=parse_size,
        help="use this limit and hold no RAM, which lets the file cache hide the disk",
    )
    add("--steps", type=int, default=6, help="the later half are the steady ones (%(default)s)")
    add("--repeats", type=positive(int), default=3, help="rounds of turns (%(default)s)")
    add("--spill-dir", default="/var/tmp", help="default: %(default)s")
    add("--baseline", type=baseline, metavar="FOLDER", help="where another metalheap is installed")
    options = parser.parse_args(arguments)
    if options.steps < 2:
        parser.error("--steps must be at least 2")
    return options


def measure(
    job: str, peer: Peer, options: argparse.Namespace, limit: int | None, holder: Process | None
) -> Run:
    with ready([Process(peer, [WORKLOADS])]) as (process,):
        if holder:
            holder.ask(f"{balloon.__name__}:leave", available=options.available)
        sizes = {"peak": options.peak, "steps": options.steps, "limit": limit}
        run: Run = process.ask(f"{WORKLOADS}:run", job=job, folder=options.spill_dir, **sizes)
    if holder:
        # This fails if the kernel has killed it, which gave the job all the RAM.
        holder.ask(f"{balloon.__name__}:held")
    times = ", ".join(format_seconds(step["seconds"]) for step in run["steps"])
    print(f"{job}, {peer.name}: {times}", file=sys.stderr)
    return run


def measure_round(job: str, peers: Sequence[Peer], options: argparse.Namespace) -> Round:
    runs = {ROOMY: measure(job, Peer(ROOMY), options, None, None)}
    if runs[ROOMY]["spilled"]:
        raise SystemExit(f"this machine has too little RAM for {job}: lower --peak")
    with contextlib.ExitStack() as stack:
        holder = None
        if options.memory_limit is None:
            (holder,) = stack.enter_context(ready([Process(PEERS[STOCK])]))
            holder.ask(f"{balloon.__name__}:prepare")
        for peer in peers:
            runs[peer.name] = measure(job, peer, options, options.memory_limit, holder)
    return runs


def measure_all(options: argparse.Namespace) -> dict[str, list[Round]]:
    """Each round has its own reference and order, since a shared machine's speed drifts."""
    peers = [Peer(METALHEAP), Peer("no foresight", {"METALHEAP_FORESIGHT": "0"})]
    if options.baseline:
        peers.append(options.baseline)
    return {
        job: [measure_round(job, order, options) for order in orders(peers, options.repeats)]
        for job in options.jobs or JOBS
    }


def steady(run: Run, field: str) -> float:
    later = run["steps"][len(run["steps"]) // 2 :]
    return statistics.median(float(step[field]) for step in later)


def figures(run: Run, roomy: Run) -> list[float]:
    first, later = run["steps"][0]["seconds"], steady(run, "seconds")
    return [
        *(first, first / roomy["steps"][0]["seconds"], later, later / steady(roomy, "seconds")),
        *(steady(run, "read"), steady(run, "written"), run["spilled"]),
    ]


def table(rounds: Sequence[Round]) -> str:
    """Medians over the rounds."""
    times = ["First step", "Ratio", "Steady step", "Ratio", "Its range"]
    rows = [["Run", *times, "Read a step", "Written a step", "Peak spilled"]]
    for name in rounds[0]:
        columns = list(zip(*(figures(runs[name], runs[ROOMY]) for runs in rounds), strict=True))
        first, first_ratio, later, ratio, *sizes = map(statistics.median, columns)
        spread = " to ".join(format_ratio(end(columns[3])) for end in (min, max))
        rows.append(
            [
                *(name, format_seconds(first), format_ratio(first_ratio)),
                *(format_seconds(later), format_ratio(ratio), spread, *map(format_size, sizes)),
            ]
        )
    return markdown_table(rows)


def main(arguments: Sequence[str] = ()) -> None:
    options = parse(arguments)
    try:
        runs = measure_all(options)
    except WorkloadFailedError as error:
        raise SystemExit(f"a process failed: {error}") from None
    if options.memory_limit is None:
        room = f"{format_size(options.available)} available"
    else:
        room = f"a limit of {format_size(options.memory_limit)}"
    for job, rounds in runs.items():
        print(f"\nLlama {job}, peak {format_size(rounds[0][ROOMY]['live'])}, with {room}.\n")
        print(table(rounds))
        if len({run["digest"] for each in rounds for run in each.values()}) > 1:
            raise SystemExit(f"the results of {job} differ")
    print("\nEvery result is identical.")
