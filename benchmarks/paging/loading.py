"""The CPU time of jobs whose tensors are in shared memory or mapped files, beside stock's."""

import statistics
import tempfile
import time
from pathlib import Path

import torch

import metalheap
from metalheap._bench.formatting import format_seconds, markdown_table
from metalheap._bench.peers import METALHEAP, PEERS, STOCK
from metalheap._bench.process import Process, ready

MIB = 1 << 20
BATCHES, FILES, ROUNDS = 500, 3000, 7


class Images(torch.utils.data.Dataset[torch.Tensor]):
    def __len__(self) -> int:
        return BATCHES

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.ones(300_000)


def start(installs: bool, limit: str | None) -> None:
    torch.set_num_threads(1)
    if installs:
        metalheap.install("cpu", memory_limit=limit)


def epoch(folder: str) -> float:
    begun = time.process_time()
    for batch in torch.utils.data.DataLoader(Images(), None, num_workers=1):
        batch.sum()
    return time.process_time() - begun


def shards(folder: str) -> float:
    begun, kept = time.process_time(), []
    for index in range(FILES):
        kept.append(torch.from_file(f"{folder}/{index}", size=MIB))
        kept[-1][:8].sum()
    return time.process_time() - begun


def main() -> None:
    rows = [["Job", "Limit", "Stock", "metalheap", "Ratio"]]
    jobs = {"epoch": f"{BATCHES} batches from a worker", "shards": f"{FILES:,} mapped files"}
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        for index in range(FILES):
            with Path(folder, str(index)).open("wb") as file:
                file.truncate(4 * MIB)
        for limit in (None, "1GiB"):
            with ready(Process(PEERS[name], ["torch"]) for name in (STOCK, METALHEAP)) as both:
                for each in both:
                    each.ask(f"{__name__}:start", installs=each.peer.is_metalheap, limit=limit)
                for function, job in jobs.items():
                    rounds = [
                        [each.ask(f"{__name__}:{function}", folder=folder) for each in both]
                        for _ in range(ROUNDS)
                    ]
                    stock, ours = map(statistics.median, zip(*rounds, strict=True))
                    times = map(format_seconds, (stock, ours))
                    rows.append([job, limit or "the default", *times, f"{ours / stock:.2f}"])
    print(markdown_table(rows))
