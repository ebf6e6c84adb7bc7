"""`metalheap replay`: what a trace would cost on a device and policy."""

import argparse
import dataclasses
import json
import textwrap

from tabulate import tabulate

from metalheap._cli.trace_options import add_trace_options, chosen_trace, print_notes
from metalheap._sizes import format_size, parse_machine_size, parse_size
from metalheap._traces.events import Trace, TraceError
from metalheap._traces.replay import Estimate, Result, Setup, replay_all
from metalheap._traces.verdict import Verdict, judge


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_trace_options(parser)
    parser.add_argument("--machine", metavar="SIZE", help="say if it fits that much RAM, or GPU")
    parser.add_argument(
        "--large-alloc-threshold",
        metavar="SIZE",
        help="with --policy mps: torch's mps_large_alloc_threshold_mb, such as 16MiB",
    )
    parser.add_argument("--check", action="store_true", help="check that no blocks overlap (slow)")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    machine = None if args.machine is None else parse_machine_size(args.machine)
    threshold = _threshold(args)
    trace, setup = chosen_trace(args)
    if not trace.has_history:
        raise TraceError(trace.path, " ".join(trace.notes))
    checks = args.check or trace.optimum is not None
    setup = dataclasses.replace(setup, check=checks, large_alloc_threshold=threshold)
    verdict, result = judge(trace, setup, machine) if machine else (None, replay_all(trace, setup))
    assumptions = trace.assumptions + (verdict.assumptions if verdict else [])
    print_notes(trace)
    if args.json:
        figures = _figures(trace, setup, result) | (_verdict_figures(verdict) if verdict else {})
        print(json.dumps(figures | {"assumptions": assumptions}, indent=2))
        return 0
    if verdict:
        outcome = f"On {format_size(verdict.machine)} the job {verdict.outcome}."
        print(textwrap.fill(f"{outcome} {verdict.summary}", 100), end="\n\n")
    print(_as_text(trace, setup, result))
    if assumptions:
        print("\nThis assumes:")
    for assumption in assumptions:
        print(textwrap.fill(assumption, 100, initial_indent="- ", subsequent_indent="  "))
    return 0


def _threshold(args: argparse.Namespace) -> int:
    if args.large_alloc_threshold is None:
        return 0
    if args.policy != "mps":
        raise ValueError("--large-alloc-threshold is a setting of --policy mps")
    return parse_size(args.large_alloc_threshold, name="--large-alloc-threshold")


def _verdict_figures(verdict: Verdict) -> dict[str, object]:
    sizes = {"machine": verdict.machine, "room": verdict.room, "outside": verdict.outside}
    return {"verdict": verdict.outcome, **sizes}


def _figures(trace: Trace, setup: Setup, result: Result) -> dict[str, object]:
    figures = {"like": setup.like, "policy": setup.policy} | dataclasses.asdict(result)
    figures["overlap_checked"] = setup.check
    if trace.optimum:
        figures |= {"optimum": trace.optimum, "held_over_optimum": result.peak_held / trace.optimum}
    return figures


def _as_text(trace: Trace, setup: Setup, result: Result) -> str:
    over_live = result.peak_held / max(result.peak_live, 1)
    beyond_peak = (result.committed - result.peak_held) / max(result.allocated_bytes, 1)
    rows = {
        "device": f"virtual {setup.like}, {setup.policy} policy",
        "requests": f"{result.requests:,} for {format_size(result.allocated_bytes)}",
        "peak live": format_size(result.peak_live),
        "peak held": f"{format_size(result.peak_held)} ({over_live:.3f} times peak live)",
        "peak spilled": format_size(result.peak_spilled),
        "committed": (
            f"{format_size(result.committed)} (beyond the peak, {beyond_peak:.1%} of the requests)"
        ),
        "device calls": f"{result.device_calls:,}",
        "heaps": f"{result.heaps_made:,} made, {result.heaps_released:,} released",
        "purges": f"{result.purges:,}",
        "flushes": f"{result.flushes:,}",
    }
    if setup.like == "metal":
        rows["buffer objects"] = f"{result.buffers_made:,} made"
        rows["waits"] = f"{result.waits:,} (the GPU idles {result.gpu_idle_share:.1%} of the time)"
    if result.foresight:
        rows |= _estimate_rows(result.foresight)
    if trace.optimum:
        ratio = result.peak_held / trace.optimum
        rows["offline optimum"] = (
            f"{format_size(trace.optimum)} (peak held is {ratio:.3f} times it)"
        )
    if setup.check:
        rows["overlap"] = "none"
    return tabulate(rows.items(), tablefmt="plain", disable_numparse=True)


def _estimate_rows(estimate: Estimate) -> dict[str, str]:
    times = {
        "estimated time": (estimate.estimated_seconds, estimate.recorded_seconds),
        "its last step": (estimate.estimated_step_seconds, estimate.recorded_step_seconds),
    }
    moved = f"{format_size(estimate.written)} out, {format_size(estimate.fetched)} in"
    return {"foresight moved": moved} | {
        name: f"{seconds:.3f} s ({seconds / recorded:.2f} times as recorded)"
        for name, (seconds, recorded) in times.items()
        if recorded
    }
