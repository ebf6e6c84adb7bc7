"""What every device does at the limit."""

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor

import pytest

import metalheap
from support import MIB, eventually


@pytest.fixture
def strict(make):
    return make(memory_limit="64MiB", permit_exceeding_system_ram=False)


def test_memory_that_only_the_cache_holds_is_served(strict):
    buffers = [strict.allocate(MIB // 2) for _ in range(100)]
    buffers.clear()
    assert len(strict.allocate(64 * MIB)) == 64 * MIB
    assert strict.stats().peak_held <= 64 * MIB


def test_a_hundred_queued_operations_stay_under_the_limit(make):
    heap = make(memory_limit="64MiB")
    gate = threading.Event()
    with ThreadPoolExecutor(1) as queue:
        queue.submit(gate.wait)
        for step in range(100):
            if step == 4:
                assert heap.stats().in_flight == 64 * MIB
                threading.Timer(0.1, gate.set).start()
            heap.allocate(16 * MIB).free(after=queue.submit(time.sleep, 0.001))
    stats = heap.stats()
    assert (stats.peak_held, stats.peak_spilled) == (64 * MIB, 0)
    assert stats.flushes > 0


@pytest.mark.parametrize("size", [64, 4 * MIB])
def test_nothing_in_flight_is_reused_or_released(make, size):
    heap, future = make(), Future()
    buffer = heap.allocate(size)
    address = buffer.address
    buffer.free(after=future)
    heap.empty_cache()
    assert (heap.stats().live, heap.stats().in_flight) == (0, size)
    assert heap.allocate(size).address != address
    future.cancel()
    assert eventually(lambda: heap.empty_cache() or heap.stats().held == 0)


def test_a_flush_times_out_once_and_does_not_deadlock(make):
    heap = make(memory_limit="8MiB", permit_exceeding_system_ram=False, flush_timeout=0.1)
    future = Future()
    heap.allocate(8 * MIB).free(after=future)
    with pytest.raises(metalheap.OutOfMemoryError, match="8 MiB is freed, but still waits"):
        heap.allocate(8 * MIB)
    future.set_exception(RuntimeError("failed work has finished too"))
    assert len(heap.allocate(8 * MIB)) == 8 * MIB


def test_truly_running_out_is_itemised_and_survivable(strict):
    kept = strict.allocate(48 * MIB)
    items = r"find 32 MiB.*fill 48 MiB of the 64 MiB that memory_limit allows, and paging is off"
    with pytest.raises(metalheap.OutOfMemoryError, match=items):
        strict.allocate(32 * MIB)
    assert len(strict.allocate(16 * MIB)) + len(kept) == 64 * MIB


def test_paging_begins_at_the_limit_and_ends_well_below_it(make):
    heap = make(memory_limit="32MiB")
    buffers = [heap.allocate(8 * MIB) for _ in range(6)]
    stats = heap.stats()
    assert stats.exceeding_system_ram
    assert stats.held - stats.spilled <= 32 * MIB
    assert stats.spilled >= 16 * MIB
    del buffers[2:]
    assert not heap.stats().exceeding_system_ram
    assert eventually(lambda: heap.empty_cache() or heap.stats().spilled == 0)


def test_a_lower_limit_shrinks_the_cache_and_spares_what_is_live(make):
    heap = make()
    kept = heap.allocate(16 * MIB)
    heap.allocate(64 * MIB).free()
    heap.set_memory_limit("8MiB")
    assert eventually(lambda: heap.stats().held == len(kept))
