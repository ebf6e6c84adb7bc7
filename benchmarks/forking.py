"""Measures forks: one far below the limit beside stock's, and four with much spilled."""

import argparse
import os
import shutil
import statistics
import tempfile
import time

import torch

import metalheap
from metalheap._bench.peers import METALHEAP, PEERS, STOCK
from metalheap._bench.process import Process, ready

MIB = 1 << 20
FORKS = 40
ROUNDS = 5
WORKERS = 4
# The MiB of tensors that are live, and as many again have been freed.
SIZES = (0, 1024)


def hold(mebibytes: int, installs: bool) -> None:
    global _kept
    if installs:
        metalheap.install("cpu")
    sizes = [MIB] * (mebibytes // 8) + [1024] * (mebibytes * 32)
    _kept = [torch.ones(size) for size in sizes]
    sum(torch.ones(size).numel() for size in sizes)


def time_forks() -> float:
    """The median of the seconds until a child that does nothing has ended."""
    times = []
    for _ in range(FORKS):
        start = time.perf_counter()
        if (child := os.fork()) == 0:
            os._exit(0)
        os.waitpid(child, 0)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def far_below_the_limit() -> None:
    print("| Live | Stock's fork | metalheap's | Ratio |\n|--:|--:|--:|--:|")
    for mebibytes in SIZES:
        with ready(Process(PEERS[name], ["torch"]) for name in (STOCK, METALHEAP)) as both:
            for each in both:
                each.ask(
                    "benchmarks.forking:hold", mebibytes=mebibytes, installs=each.peer.is_metalheap
                )
            rounds = [
                [each.ask("benchmarks.forking:time_forks") for each in both] for _ in range(ROUNDS)
            ]
        stock, ours = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"| {mebibytes} MiB | {stock * 1e3:.1f} ms | {ours * 1e3:.1f} ms | {ours / stock:.2f} |"
        )


def with_spill(mebibytes: int, folder: str) -> None:
    metalheap.install("cpu", memory_limit="16MiB", spill_dir=folder)
    data = torch.ones(mebibytes * MIB // 4)

    def used() -> int:
        return shutil.disk_usage(folder).used

    with tempfile.TemporaryFile(dir=folder) as file:
        start = time.perf_counter()
        for piece in torch.split(data, 64 * MIB):
            file.write(piece.numpy().data)
        one_copy = time.perf_counter() - start

    before, (wait, go), children = used(), os.pipe(), []
    start = time.perf_counter()
    for _ in range(WORKERS):
        if (child := os.fork()) == 0:
            os.close(go)
            os.read(wait, 1)
            os._exit(0 if data.numpy().min() == data.numpy().max() == 1 else 1)
        children.append(child)
    seconds, during = time.perf_counter() - start, used()
    data.add_(1)
    os.close(go)
    if any(os.waitpid(child, 0)[1] for child in children):
        raise RuntimeError("a worker saw a write that came after its fork")
    time.sleep(1)
    print(
        f"\n{WORKERS} forks with {mebibytes} MiB spilled took {seconds:.2f} s, "
        f"and writing it to a file {one_copy:.2f} s: {seconds / one_copy:.2f} times that. "
        f"They took {(during - before) / MIB:.0f} MiB of disk, "
        f"and {(used() - before) / MIB:.0f} MiB a second after they had ended."
    )


_kept: list[torch.Tensor] = []

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.forking", description=__doc__)
    parser.add_argument("--spilled", type=int, default=2048, metavar="MIB")
    parser.add_argument("--spill-dir", default="/var/tmp", metavar="FOLDER")
    args = parser.parse_args()
    far_below_the_limit()
    with_spill(args.spilled, args.spill_dir)
