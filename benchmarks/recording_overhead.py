"""How much `metalheap.record()` slows training: python -m benchmarks.recording_overhead

Rounds with and without recording alternate in one process. A recorded round includes opening and
closing its file, and CPU time includes the thread that writes it.
"""

import argparse
import contextlib
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

import metalheap
from metalheap._bench.formatting import markdown_table


def training(model: nn.Module, shapes: list[tuple[int, ...]]) -> Callable[[], None]:
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-5)

    def train() -> None:
        for shape in shapes:
            optimizer.zero_grad()
            model(torch.randn(shape)).square().mean().backward()
            optimizer.step()

    return train


def tiny_training() -> Callable[[], None]:
    return training(
        nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 1)), [(16, 32)] * 1000
    )


def timed(train: Callable[[], None], trace: Path | None) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    with metalheap.record(trace) if trace else contextlib.nullcontext():
        train()
    return time.perf_counter() - wall, time.process_time() - cpu


def compare(train: Callable[[], None], trace: Path, rounds: int) -> list[str]:
    train()
    before = metalheap.stats().allocations
    rate = 1 / timed(train, None)[0] * (metalheap.stats().allocations - before)
    pairs = []
    for number in range(rounds):
        order = (trace, None) if number % 2 else (None, trace)
        times = {target: timed(train, target) for target in order}
        pairs.append((times[trace], times[None]))
    ratios = (statistics.quantiles(on[clock] / off[clock] for on, off in pairs) for clock in (0, 1))
    return [f"{rate:,.0f}", *("{1:.3f} ({0:.3f} to {2:.3f})".format(*each) for each in ratios)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    metalheap.install("cpu")

    layer = nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 4)
    workloads = {
        "transformer": training(encoder, [(8, length, 256) for length in (48, 96, 64, 128)]),
        "tiny MLP": tiny_training(),
    }
    rows = [["Training loop", "Allocations a second", "Wall time", "CPU time"]]
    with tempfile.TemporaryDirectory() as folder:
        for name, train in workloads.items():
            rows.append([name, *compare(train, Path(folder, "run.csv.gz"), args.rounds)])
    print(f"Time recorded over not, as the median and quartiles:\n\n{markdown_table(rows)}")


if __name__ == "__main__":
    main()
