"""A training step that needs 1.5 times the limit, beside the same step with no limit."""

import statistics
import tempfile
import time
from typing import Any

import metalheap
from benchmarks.paging.eviction import evict
from metalheap._bench.formatting import format_seconds, markdown_table
from metalheap._bench.peers import METALHEAP, PEERS
from metalheap._bench.process import Process, ready
from metalheap._sizes import format_size

STEPS = 6
REPEATS = 3


def train(limit: int | None, evicts: bool) -> dict[str, Any]:
    import torch
    from torch import nn

    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        metalheap.install("cpu", memory_limit=limit, spill_dir=folder)
        torch.manual_seed(0)
        layer = nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True)
        model = nn.TransformerEncoder(layer, 6)
        optimizer = torch.optim.Adam(model.parameters())
        steps, evictions, losses = [], [], []
        for _ in range(STEPS):
            start = time.perf_counter()
            if evicts:
                evict(folder)
            evicted = time.perf_counter()
            optimizer.zero_grad()
            loss = model(torch.randn(8, 256, 512))[..., 0].square().mean()
            loss.backward()
            optimizer.step()
            steps.append(time.perf_counter() - evicted)
            evictions.append(evicted - start)
            losses.append(loss.item())
        stats = metalheap.stats()
    sizes = {"live": stats.peak_live, "spilled": stats.peak_spilled}
    return {"steps": steps, "evictions": evictions, "losses": losses, **sizes}


def main() -> None:
    runs: dict[str, list[Any]] = {"no limit": [], "file cached": [], "evicted each step": []}
    for _ in range(REPEATS):
        limit = None
        for name, repeats in runs.items():
            with ready([Process(PEERS[METALHEAP])]) as (process,):
                evicts = name == "evicted each step"
                repeats.append(process.ask(f"{__name__}:train", limit=limit, evicts=evicts))
            limit = int(runs["no limit"][0]["live"] / 1.5)

    def median(name: str, field: str) -> float:
        return statistics.median(float(seconds) for run in runs[name] for seconds in run[field])

    unlimited = runs["no limit"][0]
    rows = [["Run", "Step", "Over no limit", "Evicting", "Peak spilled", "Losses"]]
    for name, repeats in runs.items():
        step, evicting = median(name, "steps"), format_seconds(median(name, "evictions"))
        times = [format_seconds(step), f"{step / median('no limit', 'steps'):.2f}", evicting]
        is_same = all(run["losses"] == unlimited["losses"] for run in repeats)
        spilled = format_size(repeats[0]["spilled"])
        rows.append([name, *times, spilled, "identical" if is_same else "DIFFERENT"])
    print(f"Peak live {format_size(unlimited['live'])}, limit {format_size(limit or 0)}.\n")
    print(markdown_table(rows))
