"""The options that `replay` and `report` share."""

import argparse
import re
import sys
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path

from metalheap._settings import POLICIES
from metalheap._sizes import parse_size
from metalheap._text import printable
from metalheap._traces.events import Trace, TraceError
from metalheap._traces.formats import open_trace
from metalheap._traces.replay import DEVICES, Setup
from metalheap._traces.source import DEFAULT_MAX_SIZE


def add_trace_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("trace", type=Path, help="a recording, CSV, or PyTorch's snapshot or profiler trace")
    add("--policy", choices=POLICIES, default=POLICIES[0], help="default: %(default)s")
    add("--like", choices=DEVICES, help="the kind of device (default: the trace's own, else host)")
    add("--memory-limit", metavar="SIZE", help="such as 6GiB")
    add("--no-paging", action="store_true", help="run out of memory at the limit")
    add("--no-foresight", action="store_true", help="ignore the trace's operators")
    add("--lag", metavar="N", type=_at_least(0), default=0, help="frees complete N operations late")
    add("--scale", metavar="X", type=_factor, default=1, help="multiply every size, as by 2 or 0.5")
    add("--batch-scale", metavar="X", type=_factor, default=1, help="the same, but not the model's")
    add("--gpu", metavar="N", type=_at_least(0), help="which GPU of a snapshot or a profile")
    add(
        "--partial",
        action="store_true",
        help="use a snapshot or profile that lacks part of the run",
    )
    add("--max-size", metavar="SIZE", help="refuse a larger trace, uncompressed (default: 1GiB)")


def chosen_trace(args: argparse.Namespace) -> tuple[Trace, Setup]:
    max_size = (
        DEFAULT_MAX_SIZE if args.max_size is None else parse_size(args.max_size, name="--max-size")
    )
    trace = open_trace(
        args.trace, max_size=max_size, gpu=args.gpu, scale=args.scale, batch_scale=args.batch_scale
    )
    if trace.gap and not args.partial:
        cause = f"{trace.gap}, so it cannot give the true peak. --partial uses what there is"
        raise TraceError(trace.path, cause)
    if trace.gap:
        trace.notes.insert(0, f"The true peak may be another, because {trace.gap}.")
    like = args.like or (trace.device if trace.device in DEVICES else "host")
    if args.lag and like == "host":
        trace.notes.append("The host has no queue, so --lag changes nothing.")
    setup = Setup(
        like,
        args.policy,
        args.memory_limit,
        not args.no_paging,
        args.lag,
        foresight=not args.no_foresight,
    )
    return trace, setup


def print_notes(trace: Trace) -> None:
    for note in trace.notes:
        print(printable(f"{trace.path}: {note}"), file=sys.stderr)


def _at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) < 2**63:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of {least} or more")
        return int(text)

    return whole_number


def _factor(text: str) -> Fraction:
    is_number = re.fullmatch(r"\d{0,18}\.?\d{1,18}|\d{1,18}/[1-9]\d{0,17}", text)
    if not is_number or not Fraction(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number such as 2, 0.5 or 1/3")
    return Fraction(text)
