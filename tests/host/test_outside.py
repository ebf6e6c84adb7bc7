"""The rest of the process, beside an allocator's own memory."""

import json

import pytest

from support import MIB, run_python

# Prints how each kind changed, for each thing that it adds.
PROGRAM = """
    import json, mmap, sys, tempfile, numpy, metalheap
    from benchmarks.paging.eviction import evict
    from metalheap._outside import by_kind

    folder, size = sys.argv[1], 300 << 20
    heap, changes = metalheap.Allocator(spill_dir=folder, idle_seconds=float("inf")), {}

    def touched(memory, step=mmap.PAGESIZE):
        numpy.frombuffer(memory, "u1")[::step] = 1
        return memory

    def read(memory):
        numpy.frombuffer(memory, "u1")[:: mmap.PAGESIZE].sum()
        return memory

    def mapped_file():
        with tempfile.TemporaryFile(dir=folder) as file:
            file.truncate(size)
            return read(mmap.mmap(file.fileno(), size))

    def spilled(use):
        heap.set_memory_limit("2MiB")
        return use(heap.allocate(size // 3))

    for name, make in {
        "array": lambda: numpy.ones(size, "u1"),
        "file": mapped_file,
        "shared": lambda: touched(mmap.mmap(-1, size)),
        "touched block": lambda: touched(heap.allocate(size)),
        "sparse block": lambda: touched(heap.allocate(size), 5 << 20),
        "untouched block": lambda: heap.allocate(size),
        "cached block": lambda: touched(heap.allocate(size // 3)).free(),
        "small blocks": lambda: [touched(heap.allocate(100_000)) for _ in range(1000)],
        "spilled block": lambda: spilled(touched),
        "untouched spilled block": lambda: spilled(lambda block: block),
        "evicted block": lambda: (spilled(touched), evict(folder)),
    }.items():
        before, outside = by_kind(heap._allocator), heap.stats().outside
        kept = make()
        after = by_kind(heap._allocator)
        changes[name] = {kind: after[kind] - before[kind] for kind in after}
        changes[name]["outside"] = heap.stats().outside - outside
        del kept
        heap.empty_cache()
    print(json.dumps(changes))
"""


def test_each_kind_grows_by_what_was_added_and_blocks_change_none(spill_dir):
    changes = json.loads(run_python(PROGRAM, spill_dir).stdout)
    for name, change in changes.items():
        expected = dict.fromkeys(change, 0)
        if kind := {"array": "anonymous", "file": "files", "shared": "shared"}.get(name):
            expected |= {kind: 300 * MIB, "outside": 300 * MIB}
        assert change == pytest.approx(expected, abs=5 * MIB), name
