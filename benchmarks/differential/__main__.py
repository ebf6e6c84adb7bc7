"""Runs seeded random programs of tensors and arrays, and compares results and resident memory."""

import argparse
import sys

from benchmarks import idle_table
from metalheap._bench.peers import METALHEAP, STOCK
from metalheap._bench.runner import Workload, python_workload
from metalheap._bench.suite import Suite, explaining_errors

PROGRAMS = 40


def make_workload(seed: int, scale: float) -> Workload:
    def on(is_metalheap: bool) -> Workload:
        function = "benchmarks.differential.workload:run"
        arguments = {"seed": seed, "sizes": scale, "is_metalheap": is_metalheap}
        return python_workload(f"seed-{seed}", function, "cpu", scale, **arguments)

    stock = on(False)
    return Workload(stock.name, lambda each: on(each.peer.is_metalheap).run(each), stock.modules)


if __name__ == "__main__":
    suite = Suite(
        "metalheap-differential",
        [str(number) for number in range(PROGRAMS)],
        lambda name, device, scale: make_workload(args.first_seed + int(name), scale),
        peers=(STOCK, METALHEAP),
        devices=("cpu",),
        more_tables=idle_table.render,
    )
    parser = argparse.ArgumentParser(prog="python -m benchmarks.differential", description=__doc__)
    suite.add_arguments(parser)
    parser.add_argument(
        "--first-seed",
        type=int,
        default=1000,
        metavar="N",
        help="the seed of workload 0; the policy was tuned on those below the default, 1000",
    )
    parser.set_defaults(repeats=1, rest=0)
    args: argparse.Namespace = parser.parse_args()
    sys.exit(explaining_errors(lambda: suite.run(args)))
