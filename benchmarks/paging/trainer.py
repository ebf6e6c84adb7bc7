"""Hugging Face's Trainer on pretrained BERT-base in a cgroup, beside stock with and without one.

One process trains two epochs and saves after each. A second resumes from the first checkpoint.
"""

import argparse
import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import cgroups
from metalheap._bench.formatting import markdown_table
from metalheap._bench.peers import METALHEAP, PEERS, STOCK
from metalheap._bench.process import Process, WorkloadFailedError, ready

MODEL = "google-bert/bert-base-uncased"
EPOCHS, BATCH, TOKENS, WORKERS = 2, 8, 128, 2
MIB = 1 << 20


def train(
    weights: str, folder: str, steps: int, resumes: bool, installs: bool
) -> tuple[float, list[float]]:
    """Returns the seconds from loading the model to the last save, and each step's loss."""
    import torch
    import transformers

    import metalheap

    if installs:
        metalheap.install("cpu")
    start = time.perf_counter()
    transformers.set_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(weights)
    rows = [
        {"input_ids": torch.randint(1000, 30000, (TOKENS,)), "labels": index % 2}
        for index in range(steps * BATCH)
    ]
    arguments = transformers.TrainingArguments(
        folder,
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=BATCH,
        dataloader_num_workers=WORKERS,
        save_strategy="epoch",
        logging_steps=1,
        use_cpu=True,
    )
    trainer: Any = transformers.Trainer(model, arguments, train_dataset=rows)
    trainer.train(f"{folder}/checkpoint-{steps}" if resumes else None)
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return time.perf_counter() - start, losses


def drop_from_cache(folder: str) -> None:
    """A page that is cached already would be counted against another cgroup."""
    for path in filter(Path.is_file, Path(folder).rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def run(peer: str, cap: int | None, weights: str, steps: int) -> list[tuple[float, list[float]]]:
    """The first process's result, and the second's."""
    results = []
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, contextlib.ExitStack() as stack:
        launcher = cgroups.launcher(stack.enter_context(cgroups.memory_cgroup(cap))) if cap else []
        for resumes in (False, True):
            drop_from_cache(weights)
            drop_from_cache(folder)
            modules = ["torch", "transformers.trainer"]
            with ready([Process(PEERS[peer], modules, launcher)]) as (process,):
                job = {"weights": weights, "folder": folder, "steps": steps, "resumes": resumes}
                results.append(process.ask(f"{__name__}:train", installs=peer == METALHEAP, **job))
    return results


def main(options: Sequence[str] = ()) -> None:
    import huggingface_hub

    parser = argparse.ArgumentParser("python -m benchmarks.paging trainer", description=__doc__)
    parser.add_argument("--cap", type=int, default=2048, metavar="MIB")
    parser.add_argument("--steps", type=int, default=10, metavar="N", help="in each epoch")
    arguments = parser.parse_args(options)
    if reason := cgroups.why_absent():
        sys.exit(reason)
    weights = huggingface_hub.snapshot_download(
        MODEL, allow_patterns=["config.json", "model.safetensors"]
    )

    uncapped = run(STOCK, None, weights, arguments.steps)
    rows = [["Allocator", "Cap", "Two epochs", "Resumed", "Both over no cap", "Losses"]]
    for peer, cap in [(STOCK, None), (STOCK, arguments.cap), (METALHEAP, arguments.cap)]:
        row = [peer, f"{cap} MiB" if cap else "none"]
        try:
            results = run(peer, cap * MIB, weights, arguments.steps) if cap else uncapped
        except WorkloadFailedError as error:
            rows.append([*row, "", "", "", str(error).partition(".")[0]])
            continue
        times, losses = zip(*results, strict=True)
        ratio = sum(times) / sum(seconds for seconds, _ in uncapped)
        verdict = "identical" if list(losses) == [each for _, each in uncapped] else "DIFFERENT"
        rows.append([*row, *(f"{seconds:.1f} s" for seconds in times), f"{ratio:.2f}", verdict])
    print(markdown_table(rows))
