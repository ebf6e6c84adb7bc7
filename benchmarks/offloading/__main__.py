"""Runs jobs in less GPU memory than they need, beside the ways that change their code.

Nothing is recomputed here: benchmarks.recomputing measures that.
It needs an NVIDIA GPU of 80 GB, and 100 GiB of RAM.
"""

import argparse
import contextlib
import dataclasses
import os
import sys
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from metalheap._bench import suite
from metalheap._bench.formatting import format_ratio, format_seconds, markdown_table
from metalheap._bench.peers import BASELINE, METALHEAP, Peer
from metalheap._bench.process import Process, WorkloadFailedError, ready
from metalheap._sizes import format_size

PROGRAM = "benchmarks.offloading.program"
ROOMY, BLIND = "enough memory", "no foresight"
OWN = (METALHEAP, BLIND, BASELINE)
WARM_UP = 4

Run = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Case:
    shares: Sequence[float]
    """Of the job's peak. 0 is all of the card."""
    by_hand: Sequence[str] = ()
    trains: bool = False
    steps: int = 5
    has_floor: bool = True
    """Not if a step leaves much of the model unread."""


CASES = {
    "forward": Case([0.6, 0.4], ["accelerate"]),
    "forward_varying": Case([0.6], steps=12),
    "token": Case([0.6], ["accelerate"], steps=10),
    "llama": Case([0.75], ["checkpointing", "save_on_cpu"], trains=True),
    "llama_varying": Case([0.75], trains=True, steps=12),
    "bert": Case([0.75], ["checkpointing", "save_on_cpu"], trains=True, steps=12),
    "bert_varying": Case([0.75], trains=True, steps=20),
    "resnet": Case([0.75], ["save_on_cpu"], trains=True),
    "diffusion": Case([0.6], ["accelerate"]),
    "experts": Case([0.6], ["accelerate"], steps=12, has_floor=False),
    "large": Case([0], steps=2),
}


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.offloading", description=__doc__)
    ways = [METALHEAP, BLIND, "accelerate", "checkpointing", "save_on_cpu"]
    add = parser.add_argument
    add("--jobs", nargs="+", choices=CASES, default=list(CASES))
    add("--ways", nargs="+", choices=ways, default=ways)
    add("--baseline", type=suite.baseline, metavar="FOLDER", help="another metalheap to run too")
    add("--patience", type=float, default=20, help="seconds after which a slow run stops early")
    return parser.parse_args(arguments)


def plan(name: str, options: argparse.Namespace) -> list[tuple[Peer, float]]:
    """Each run of a job, with its share."""
    case = CASES[name]
    peers = [Peer(METALHEAP), Peer(BLIND, {"METALHEAP_FORESIGHT": "0"}), *map(Peer, case.by_hand)]
    peers = [peer for peer in peers if peer.name in options.ways]
    peers += [options.baseline] if options.baseline else []
    more = [(peer, share) for share in case.shares[1:] for peer in peers if peer.name == METALHEAP]
    return [(Peer(ROOMY), 1), *((peer, case.shares[0]) for peer in peers), *more]


def measure(name: str, process: Process, limit: int, patience: float) -> Run:
    case, way = CASES[name], process.peer.name
    # No card holds all of the large model, so half its layers are timed, and count twice.
    halves = 2 if (name, way) == ("large", ROOMY) else 1
    with contextlib.closing(process):
        if way in OWN:
            process.ask(f"{PROGRAM}:install", limit=limit or None)
        run: Run = process.ask(
            f"{PROGRAM}:run",
            name=name if halves == 1 else "large_half",
            way=way,
            trains=case.trains,
            limit=limit,
            steps=WARM_UP + case.steps,
            patience=patience,
        )
    run["steps"] = [halves * seconds for seconds in run["steps"]]
    run["peak"] *= halves
    times = " ".join(f"{seconds:.3f}" for seconds in run["steps"])
    print(f"{name}, {way}: built in {run['build']:.1f} s, then {times}", file=sys.stderr)
    return run


def row(name: str, way: str, run: Run, roomy: Run, rate: float) -> list[str]:
    steady = slice(min(WARM_UP, len(run["steps"]) - 1), len(run["steps"]))
    seconds, ideal = (
        fmean(run["steps"][steady]),
        fmean(roomy["steps"][steady] or roomy["steps"][-1:]),
    )
    share = run.get("limit", run["peak"]) / roomy["peak"]
    floor = max(ideal, (1 - share) * roomy["peak"] / rate)
    # Training is not deterministic here, and accelerate's trial step is one more.
    is_compared = way in OWN and not CASES[name].trains and name != "large"
    is_same = all(a == b for a, b in zip(run["results"], roomy["results"], strict=False))
    return [
        *(name, way, f"{share:.0%} of {format_size(roomy['peak'])}"),
        *(format_seconds(run["steps"][0]), format_seconds(seconds), format_ratio(seconds, ideal)),
        format_ratio(floor, ideal) if way == METALHEAP and CASES[name].has_floor else "",
        format_size(fmean(run["fetched"][steady])) if way == METALHEAP else "",
        ("identical" if is_same else "DIFFERENT") if is_compared else "",
    ]


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    os.environ.update(TRANSFORMERS_VERBOSITY="error", METALHEAP_RECOMPUTE="0")
    rows = [
        ["Job", "Way", "Share", "First step", "Steady step", "Ratio", "Floor", "Fetched", "Results"]
    ]
    runs = [(name, *each) for name in dict.fromkeys(options.jobs) for each in plan(name, options)]
    peers = [Peer("link"), *(peer for _, peer, _ in runs)]
    with ready(Process(peer, [PROGRAM]) for peer in peers) as (probe, *processes):
        card = probe.ask(f"{PROGRAM}:link")
        probe.close()
        roomy: dict[str, Run] = {}
        for (name, peer, share), process in zip(runs, processes, strict=True):
            if peer.name != ROOMY and name not in roomy:
                continue
            limit = int(share * roomy[name]["peak"]) if name in roomy else 0
            try:
                run = measure(name, process, limit, options.patience)
            except WorkloadFailedError as error:
                print(f"{name}, {peer.name}: {error}", file=sys.stderr)
                continue
            rows.append(row(name, peer.name, run, roomy.setdefault(name, run), card["rate"]))
    print(f"{card['name']}, whose link carries {card['rate'] / 1e9:.1f} GB/s in.\n")
    print(markdown_table(rows))
    return int(len(rows) <= len(runs) or any("DIFFERENT" in each for each in rows))


if __name__ == "__main__":
    sys.exit(suite.explaining_errors(main))
