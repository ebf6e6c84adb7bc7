"""Fine-tunes BERT on the stock allocator and on metalheap, then again under a memory cap."""

import argparse
import math
import os
import sys
from pathlib import Path

from huggingface_hub import snapshot_download

from metalheap._bench import machine
from metalheap._bench.formatting import format_mebibytes, format_seconds, markdown_table
from metalheap._bench.peers import METALHEAP, PEERS, STOCK
from metalheap._bench.process import Process, WorkloadFailedError, ready
from metalheap._bench.results import Measurement
from metalheap._bench.runner import Workload, measure, python_workload

# The share of the fine-tune's memory that the cap of act two leaves it.
SHARE_UNDER_CAP = 0.6
MPS_TOLERANCE = 0.02


def find_weights(model: str) -> str | None:
    if Path(model).is_dir():
        return model
    print(f"Getting {model} from the Hugging Face hub or its cache.", flush=True)
    try:
        folder = snapshot_download(model, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    except Exception as error:  # Its HTTP libraries each have errors of their own.
        reason = type(error).__name__
    else:
        if Path(folder, "model.safetensors").exists():
            return folder
        reason = "no model.safetensors"
    print(f"Could not get {model} ({reason}), so this run uses random weights.")
    return None


def fine_tune(workload: Workload, peer: str, *launcher: str) -> Measurement:
    with ready([Process(PEERS[peer], workload.modules, launcher)]) as (process,):
        process.on_progress = lambda text: print(f"  {peer:9} {text}", flush=True)
        return measure(workload, process)[0]


def show(runs: dict[str, Measurement]) -> None:
    rows = [["Allocator", "Time", "Peak MiB", "MiB recomputed a step", "MiB paged", "Last loss"]]
    for name, run in runs.items():
        sizes = (
            run.peak_bytes or 0,
            *(run.notes.get(key, 0) for key in ("recomputed", "peak_spilled")),
        )
        loss = f"{run.notes['loss']:.8f}"
        rows.append([name, format_seconds(run.seconds), *map(format_mebibytes, sizes), loss])
    print(f"\n{markdown_table(rows)}\n")


def has_same_losses(run: Measurement, stock: Measurement) -> bool:
    same = run.digest == stock.digest
    print("Every step's loss is stock's, bit for bit." if same else "The losses DIFFER.")
    return same


def has_close_losses(run: Measurement, stock: Measurement) -> bool:
    """On MPS the embeddings' gradients are summed in any order, so stock too differs by run."""
    if run.digest == stock.digest:
        return has_same_losses(run, stock)
    close = math.isclose(run.notes["loss"], stock.notes["loss"], rel_tol=MPS_TOLERANCE)
    verdict = "is within" if close else "DIFFERS by more than"
    print(
        f"MPS does not repeat bit for bit. The last loss {verdict} {MPS_TOLERANCE:.0%} of stock's."
    )
    return close


def act_one(workload: Workload) -> tuple[Measurement, Measurement]:
    stock, ours = fine_tune(workload, STOCK), fine_tune(workload, METALHEAP)
    show({STOCK: stock, METALHEAP: ours})
    memory = (ours.peak_bytes or 0) / (stock.peak_bytes or 1)
    speed = stock.seconds / ours.seconds
    print(f"In this one run, metalheap had {speed:.2f}x the speed and {memory:.2f}x the memory.")
    return stock, ours


def act_two(workload: Workload, stock: Measurement, ours: Measurement) -> bool:
    needed = min(run.peak_bytes or 0 for run in (stock, ours))
    cap = int(ours.notes["data_at_start"] + SHARE_UNDER_CAP * needed)
    limit = f"ulimit -d {cap >> 10}"
    capped = ("sh", "-c", f'{limit} && exec "$@"', "sh")
    print(f"\nAct two: the same under a cap of {format_mebibytes(cap)} MiB ({limit}).", flush=True)
    try:
        fine_tune(workload, STOCK, *capped)
        print("  stock finished, so the cap was not tight enough to show anything.")
    except WorkloadFailedError as error:
        print(f"  stock died: {error}", flush=True)
    lean = fine_tune(workload, METALHEAP, *capped)
    show({"stock, no cap": stock, "metalheap, capped": lean})
    return has_same_losses(lean, stock)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model",
        default="google-bert/bert-base-uncased",
        help="a BERT on the hub, or a folder (default: %(default)s)",
    )
    parser.add_argument("--steps", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--batch", type=int, default=6, help="long reviews (default: %(default)s)")
    args = parser.parse_args()
    if min(args.steps, args.batch) < 1:
        parser.error("--steps and --batch must be 1 or more")
    # The tokenizer's threads would each take a stack out of the cap.
    os.environ["TOKENIZERS_PARALLELISM"] = "false"

    device, folder = machine.default_device(), find_weights(args.model)
    workload = python_workload(
        "fine-tune",
        "benchmarks.demo.fine_tune:run",
        device,
        1,
        folder=folder,
        steps=args.steps,
        batch=args.batch,
    )
    print(f"\nAct one: fine-tuning on {device} with Adam, on model-labelled reviews.", flush=True)
    try:
        stock, ours = act_one(workload)
        succeeded = (has_close_losses if device == "mps" else has_same_losses)(ours, stock)
        if sys.platform == "linux":
            succeeded &= act_two(workload, stock, ours)
        else:
            print("\nAct two is left out: it needs Linux's way of enforcing a memory cap.")
    except WorkloadFailedError as error:
        sys.exit(f"The fine-tune failed: {error}")
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
