"""`metalheap doctor`: what this machine supports, a test of each device, and a run beside stock."""

import argparse
import collections
import textwrap
from collections.abc import Sequence

from tabulate import tabulate

from metalheap._device_names import core_name
from metalheap._doctor import comparison
from metalheap._doctor.machine import describe_machine
from metalheap._doctor.runner import run_checks
from metalheap._native import NativeAllocator
from metalheap._settings import parse_seconds
from metalheap._text import WIDEST_TABLE

DEVICES = ("host", "metal", "cuda")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        choices=DEVICES,
        type=core_name,
        action="append",
        help="test only this one, and fail if it is absent; may be repeated",
    )
    parser.add_argument(
        "--timeout", default="300", metavar="SECONDS", help="for each device (default: 300)"
    )
    parser.add_argument(
        "--beyond-ram",
        action="store_true",
        help="on Metal, also use 1.5 times the working set, which makes the machine swap",
    )


def run(args: argparse.Namespace) -> int:
    timeout = min(parse_seconds(args.timeout, "--timeout"), 1e6)
    print(_table(list(describe_machine().items())))
    verdicts: collections.Counter[str] = collections.Counter()
    in_torch = []
    for device in args.device or DEVICES:
        try:
            stats = NativeAllocator(device).stats()
        except RuntimeError as error:
            print("\n" + _wrapped(f"{device}: not present: {error}", WIDEST_TABLE))
            verdicts["FAIL"] += bool(args.device)
            continue
        size, limit = stats["device_size"] / 2**30, stats["limit"] / 2**30
        print(f"\n{device}: {size:.1f} GiB, of which {limit:.1f} GiB can be used now", flush=True)
        results = run_checks(device, timeout, args.beyond_ram)
        rows = [(each.verdict, each.name, each.detail) for each in results]
        print(_table(rows, indent="  "))
        verdicts.update(verdict for verdict, _, _ in rows)
        if any(each.name == "training" and each.verdict == "ok" for each in results):
            in_torch.append(device)
    if in_torch:
        print("\nBeside stock, in one short training run:", flush=True)
        runs = [comparison.compare(device, timeout) for device in in_torch]
        lines = [row for each in runs for row in each.rows]
        print(_table([comparison.HEADERS, *lines], indent="  "))
        verdicts["FAIL"] += sum(each.has_failed for each in runs)
    print(f"\n{verdicts['ok']} passed, {verdicts['FAIL']} failed, {verdicts['skip']} skipped.")
    return 1 if verdicts["FAIL"] else 0


def _table(rows: Sequence[Sequence[str]], indent: str = "") -> str:
    """The last column wraps, since a bug report needs all of it."""
    taken = sum(max(map(len, column)) + 2 for column in list(zip(*rows, strict=True))[:-1])
    room = WIDEST_TABLE - len(indent) - taken
    cells = [(*row[:-1], _wrapped(row[-1], room)) for row in rows]
    return textwrap.indent(tabulate(cells, tablefmt="plain", disable_numparse=True), indent)


def _wrapped(text: str, width: int) -> str:
    lines = text.splitlines()
    return "\n".join(textwrap.fill(line, width, break_on_hyphens=False) for line in lines)
