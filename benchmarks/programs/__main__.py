"""Records the programs' traces on a GPU, or replays any traces as the growth budget sees them."""

import argparse
import json
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tabulate import tabulate

import metalheap

STEPS = 40
LAGS = (1, 10, 30, 100, 300, 1000, 3000, 10000)


def record(folder: Path) -> None:
    import torch

    from benchmarks.programs import held_out, tuning

    metalheap.install()
    folder.mkdir(parents=True, exist_ok=True)
    torch.set_default_device(torch.accelerator.current_accelerator() or "cpu")
    for program in (*tuning.PROGRAMS, *held_out.PROGRAMS):
        torch.manual_seed(0)
        with metalheap.record(folder / f"{program.__name__}.csv.gz"):
            step = program(random.Random(0))
            for _ in range(STEPS):
                step()
        del step


def _replay(trace: Path, like: str, lag: int = 0, policy: str = "adaptive") -> dict[str, Any]:
    options = ["--like", like, "--lag", str(lag), "--policy", policy, "--json"]
    done = subprocess.run(
        [sys.executable, "-m", "metalheap", "replay", str(trace), *options],
        stdout=subprocess.PIPE,
        check=False,
    )
    if done.returncode:
        sys.exit(done.returncode)
    figures: dict[str, Any] = json.loads(done.stdout)
    return figures | {"ratio": figures["peak_held"] / max(1, figures["peak_live"])}


def _row(trace: Path) -> dict[str, str]:
    """The figures for a lagging GPU are the worst over all the lags."""
    prompt = {like: _replay(trace, like) for like in ("host", "cuda", "metal")}
    late = [_replay(trace, "metal", lag) for lag in LAGS]
    stock = [_replay(trace, "metal", lag, "mps") for lag in (0, *LAGS)]
    pairs = zip([prompt["metal"], *late], stock, strict=True)
    requests = max(1, late[0]["requests"])
    return {
        "Trace": trace.name.partition(".")[0],
        "Live MiB": f"{late[0]['peak_live'] >> 20:,}",
        **{like: f"{run['ratio']:.3f}" for like, run in prompt.items()},
        "metal, lagging": f"{max(run['ratio'] for run in late):.2f}",
        "mps, lagging": f"{max(run['ratio'] for run in stock):.2f}",
        "Over mps": f"{max(ours['ratio'] / theirs['ratio'] for ours, theirs in pairs):.2f}",
        "Waits": f"{max(run['waits'] for run in late) / requests:.1%}",
        "Flushes": f"{max(run['flushes'] for run in late) / requests:.2%}",
        "GPU idle": f"{max(run['gpu_idle_share'] for run in late):.1%}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("record").add_argument("folder", type=Path)
    commands.add_parser("replay").add_argument("traces", type=Path, nargs="+")
    args = parser.parse_args()
    if args.command == "record":
        return record(args.folder)
    with ThreadPoolExecutor(2) as pool:
        print(tabulate(pool.map(_row, args.traces), "keys", "github", disable_numparse=True))


if __name__ == "__main__":
    main()
