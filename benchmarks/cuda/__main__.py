"""Runs metalheap on an NVIDIA GPU of 80 GB or more, beside torch's three allocators."""

import argparse
import itertools
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import part_tables
from benchmarks.cuda import parts
from benchmarks.cuda.peers import PEERS
from metalheap._bench import results, suite

MODELS = ("bert", "gpt2", "llama", "resnet", "decoding", "vit", "lstm")


def main(argv: Sequence[str] | None = None) -> int:
    names, timed = ["speed", "memory", "paging"], [*MODELS, "empty"]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", default=names, choices=names)
    add("--timed", nargs="+", default=timed, choices=timed, help="the workloads of `speed`")
    add("--sized", nargs="+", default=MODELS, choices=MODELS, help="the workloads of `memory`")
    add("--repeats", type=int, default=2, help="sets of processes to time")
    add("--steps", type=int, default=60, help=f"timed after {parts.WARM_UP} that are not")
    add("--output", type=Path, help="also save every figure here")
    suite.add_shared_arguments(parser, list(PEERS), PEERS)
    args = parser.parse_args(argv)
    if args.repeats < 1 or args.steps < 2:
        parser.error("it takes at least 1 repeat of 2 steps")
    if args.load:
        return suite.show(results.load(args.load), more_tables=part_tables.render)
    os.environ.update(PYTHONHASHSEED="0", TRANSFORMERS_VERBOSITY="error")
    peers, measured = suite.prepare(
        args, "cuda", f"repeats {args.repeats}, steps {args.steps}", PEERS
    )
    measured.setup["GPU"], free = parts.try_card(peers)
    findings = {
        "speed": parts.speed(list(dict.fromkeys(args.timed)), peers, args.repeats, args.steps),
        "memory": parts.memory(list(dict.fromkeys(args.sized)), peers, free),
        "paging": parts.paging([peer for peer in peers if peer.is_metalheap]),
    }
    chosen = itertools.chain.from_iterable(findings[name] for name in args.only)
    return suite.collect(chosen, measured, args.output, plot=None, more_tables=part_tables.render)


if __name__ == "__main__":
    sys.exit(suite.explaining_errors(main))
