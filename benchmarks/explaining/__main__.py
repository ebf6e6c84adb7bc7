import argparse
from pathlib import Path

from benchmarks import explaining
from benchmarks.explaining import cost, verdicts
from metalheap._bench.formatting import markdown_table

parser = argparse.ArgumentParser(description=explaining.__doc__)
parts = parser.add_subparsers(dest="part", required=True)
parts.add_parser("cost").add_argument("--rounds", type=int, default=10)
parts.add_parser("verdicts").add_argument(
    "cgroup",
    type=Path,
    help="an empty memory cgroup, of version 1 or 2, whose limit may be changed",
)
args = parser.parse_args()
print(
    markdown_table(cost.table(args.rounds) if args.part == "cost" else verdicts.table(args.cgroup))
)
