"""Records the programs' traces, or replays any traces as the growth budget sees them."""

import argparse
import contextlib
import random
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

from tabulate import tabulate

import metalheap
from metalheap._traces.formats import open_trace
from metalheap._traces.replay import Replay, Result, Setup

STEPS = 40
# torch lets 32 command buffers of 16 operations be in flight, so no lag is longer.
LAGS = (0, 1, 3, 10, 30, 100, 300, 512)
# The settings of mps_large_alloc_threshold_mb that are tried. 0 is off, as it is by default.
THRESHOLDS = (0, 2, 4, 8, 16, 32, 64, 128, 256)


def record(folder: Path, names: Sequence[str], is_dry: bool) -> None:
    import torch

    from benchmarks.programs import held_out, tuning
    from benchmarks.programs.dry_run import DryRun

    programs = {each.__name__: each for each in (*tuning.PROGRAMS, *held_out.PROGRAMS)}
    if unknown := set(names) - set(programs):
        raise SystemExit(f"there is no {', '.join(unknown)}, only {', '.join(programs)}")
    device = torch.accelerator.current_accelerator(check_available=True)
    if is_dry or device is None:
        device = torch.device("cpu")
    metalheap.install(device)
    folder.mkdir(parents=True, exist_ok=True)
    torch.set_default_device(device)
    for name in names or programs:
        torch.manual_seed(0)
        mode = DryRun() if is_dry else contextlib.nullcontext()
        with metalheap.record(folder / f"{name}.csv.gz"), mode:
            step = programs[name](random.Random(0))
            for _ in range(STEPS):
                step()
        del step


def _player(path: Path) -> Callable[[Setup], Result]:
    trace = open_trace(path)
    batches = [events.copy() for events in trace.batches()]

    def play(setup: Setup) -> Result:
        replay = Replay(trace, setup)
        for events in batches:
            replay.play(events)
        return replay.result()

    return play


def _ratio(result: Result) -> float:
    return result.peak_held / max(1, result.peak_live)


def _row(path: Path) -> dict[str, str]:
    """The figures for a lagging GPU are the worst over all the lags."""
    play = _player(path)
    ours = [play(Setup("metal", lag=lag)) for lag in LAGS]
    stock = [
        [
            _ratio(play(Setup("metal", "mps", lag=lag, large_alloc_threshold=size << 20)))
            for size in THRESHOLDS
        ]
        for lag in LAGS
    ]
    requests, allocated = max(1, ours[0].requests), max(1, ours[0].allocated_bytes)
    over = max(_ratio(run) / min(theirs) for run, theirs in zip(ours, stock, strict=True))
    return {
        "Trace": path.name.partition(".")[0],
        "Live MiB": f"{ours[0].peak_live >> 20:,}",
        **{like: f"{_ratio(play(Setup(like))):.3f}" for like in ("host", "cuda", "metal")},
        "metal, lagging": f"{max(map(_ratio, ours)):.3f}",
        "mps": f"{max(each[0] for each in stock):.2f}",
        "mps at best": f"{max(map(min, stock)):.2f}",
        "Over that": f"{over:.3f}",
        "Waits": f"{max(run.waits for run in ours) / requests:.0%}",
        "GPU idle": f"{max(run.gpu_idle_share for run in ours):.1%}",
        "Made again": f"{max(run.committed - run.peak_held for run in ours) / allocated:.0%}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    recording = commands.add_parser("record")
    recording.add_argument("folder", type=Path)
    recording.add_argument("programs", nargs="*", help="default: all")
    recording.add_argument(
        "--dry", action="store_true", help="on the CPU, without the arithmetic on large tensors"
    )
    commands.add_parser("replay").add_argument("traces", type=Path, nargs="+")
    args = parser.parse_args()
    if args.command == "record":
        return record(args.folder, args.programs, args.dry)
    rows = [_row(path) for path in args.traces]
    print(tabulate(rows, "keys", "github", disable_numparse=True))
    lagging = [float(row["metal, lagging"]) for row in rows]
    mean = statistics.geometric_mean(lagging)
    print(f"\nLagging, Metal holds {mean:.2f} times what is live, and {max(lagging):.2f} at worst.")


if __name__ == "__main__":
    main()
