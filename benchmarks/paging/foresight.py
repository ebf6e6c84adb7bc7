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
from metalheap._bench.suite import baseline
from metalheap._sizes import format_size, parse_size

JOBS = ("inference", "training")
WORKLOADS = "benchmarks.paging.llama_jobs"
ROOMY = "enough memory"

Run = dict[str, Any]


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


def measure_all(options: argparse.Namespace) -> dict[str, dict[str, Run]]:
    runs = {}
    for job in options.jobs or JOBS:
        runs[job] = {ROOMY: measure(job, Peer(ROOMY), options, None, None)}
        if runs[job][ROOMY]["spilled"]:
            raise SystemExit(f"this machine has too little RAM for {job}: lower --peak")
    peers = [Peer(METALHEAP), Peer("no foresight", {"METALHEAP_FORESIGHT": "0"})]
    if options.baseline:
        peers.append(options.baseline)
    with contextlib.ExitStack() as stack:
        holder = None
        if options.memory_limit is None:
            (holder,) = stack.enter_context(ready([Process(PEERS[STOCK])]))
            holder.ask(f"{balloon.__name__}:prepare")
        for job, results in runs.items():
            for peer in peers:
                results[peer.name] = measure(job, peer, options, options.memory_limit, holder)
    return runs


def steady(run: Run, field: str) -> float:
    later = run["steps"][len(run["steps"]) // 2 :]
    return statistics.median(float(step[field]) for step in later)


def table(runs: dict[str, Run]) -> str:
    roomy = runs[ROOMY]
    times = ["First step", "Ratio", "Steady step", "Ratio"]
    rows = [["Run", *times, "Read a step", "Written a step", "Peak spilled", "Digest"]]
    for name, run in runs.items():
        first, later = run["steps"][0]["seconds"], steady(run, "seconds")
        rows.append(
            [
                name,
                format_seconds(first),
                format_ratio(first, roomy["steps"][0]["seconds"]),
                format_seconds(later),
                format_ratio(later, steady(roomy, "seconds")),
                *map(format_size, (steady(run, "read"), steady(run, "written"), run["spilled"])),
                run["digest"],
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
    for job, results in runs.items():
        print(f"\nLlama {job}, peak {format_size(results[ROOMY]['live'])}, with {room}.\n")
        print(table(results))
    if any(len({run["digest"] for run in results.values()}) > 1 for results in runs.values()):
        raise SystemExit("the results differ")
