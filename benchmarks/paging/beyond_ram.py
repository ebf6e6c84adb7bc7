"""Writes and verifies 1.25 times physical RAM, beside a plain file on the same disk."""

import tempfile
import time

import numpy
from numpy.typing import NDArray

import metalheap
from benchmarks.paging.eviction import evict
from metalheap._bench import machine
from metalheap._bench.formatting import markdown_table
from metalheap._sizes import format_size

RAMP = numpy.arange(4 << 20)


def is_right(array: NDArray[numpy.int64], index: int, scratch: NDArray[numpy.int64]) -> bool:
    return bool(numpy.array_equal(numpy.add(RAMP, index, out=scratch), array))


def through_metalheap(folder: str, count: int) -> tuple[int, float, float]:
    """Return how many chunks spilled, and the seconds to write those out and to read them back."""
    heap, scratch = metalheap.Allocator(spill_dir=folder), numpy.empty_like(RAMP)
    chunks, writing, reading = [], 0.0, 0.0
    for index in range(count):
        start, spilled = time.perf_counter(), heap.stats().spilled
        array = numpy.frombuffer(memoryview(heap.allocate(RAMP.nbytes)), RAMP.dtype)
        numpy.add(RAMP, index, out=array)
        chunks.append((array, is_spilled := heap.stats().spilled > spilled))
        writing += (time.perf_counter() - start) * is_spilled
    start = time.perf_counter()
    evict(folder)
    writing += time.perf_counter() - start
    for index, (array, is_spilled) in enumerate(chunks):
        start = time.perf_counter()
        if not is_right(array, index, scratch):
            raise SystemExit(f"chunk {index} came back changed")
        reading += (time.perf_counter() - start) * is_spilled
    return sum(is_spilled for _, is_spilled in chunks), writing, reading


def through_a_file(folder: str, count: int) -> tuple[float, float]:
    """Return the seconds for the same work with write() and read(), while RAM is free."""
    chunk, scratch = numpy.empty_like(RAMP), numpy.empty_like(RAMP)
    with tempfile.TemporaryFile(dir=folder) as file:
        start = time.perf_counter()
        for index in range(count):
            file.write(numpy.add(RAMP, index, out=chunk).data)
        file.flush()
        evict(folder)
        written = time.perf_counter()
        file.seek(0)
        for index in range(count):
            file.readinto(chunk.data)
            if not is_right(chunk, index, scratch):
                raise SystemExit(f"chunk {index} of the plain file came back changed")
        return written - start, time.perf_counter() - written


def main() -> None:
    ram = machine.ram()
    count = ram * 5 // 4 // RAMP.nbytes + 1
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        spilled, *paged = through_metalheap(folder, count)
        plain = through_a_file(folder, spilled)
    size = spilled * RAMP.nbytes
    print(
        f"Verified {format_size(count * RAMP.nbytes)} with {format_size(ram)} of RAM. "
        f"{format_size(size)} of it spilled, and only that is timed.\n"
    )
    rows = [["", "metalheap", "Plain file", "Share"]]
    times = zip(("Write", "Read", "Both"), (*paged, sum(paged)), (*plain, sum(plain)), strict=True)
    for name, ours, theirs in times:
        rates = (f"{format_size(size / seconds)}/s" for seconds in (ours, theirs))
        rows.append([name, *rates, f"{theirs / ours:.0%}"])
    print(markdown_table(rows))
