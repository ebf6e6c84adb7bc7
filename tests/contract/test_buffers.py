"""What every device promises about buffers."""

import gc
import threading
from concurrent.futures import Future

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import metalheap
from support import MIB, why_absent


@pytest.mark.parametrize("name", ["host", "metal", "cuda"])
def test_a_real_device_starts_empty(name):
    if reason := why_absent(name):
        pytest.skip(f"no contract test runs on {name}: {reason}")
    assert metalheap.Allocator(name).stats().held == 0


def test_a_view_is_refused_wherever_the_cpu_cannot_see_the_memory(make, device):
    buffer = make().allocate(1)
    if device in ("host", "metal"):
        assert len(memoryview(buffer)) == 1
    else:
        with pytest.raises(BufferError):
            memoryview(buffer)


def test_stats_follow_buffers(make):
    heap = make()
    buffers = [heap.allocate(size) for size in (1, 4096, 3 * MIB)]
    stats = heap.stats()
    assert (stats.live, stats.allocations) == (4097 + 3 * MIB, 3)
    assert stats.live + stats.cached + stats.in_flight == stats.held
    for buffer in buffers:
        buffer.free()
    assert (heap.stats().live, heap.stats().peak_live) == (0, stats.live)
    heap.reset_peak_stats()
    assert heap.stats().peak_live == 0


@pytest.mark.parametrize("policy", ["adaptive", "mps"])
@pytest.mark.parametrize("size", [64, MIB, 5 * MIB])
def test_a_freed_size_costs_no_device_call_again(make, policy, size):
    heap = make(policy=policy)
    heap.allocate(size).free()
    calls = heap.stats().device_calls
    heap.allocate(size).free()
    assert heap.stats().device_calls == calls


def test_size_zero_works(make):
    heap = make()
    buffer = heap.allocate(0)
    assert (len(buffer), bytes(buffer), heap.stats().held) == (0, b"", 0)
    buffer.free(after=Future())


@pytest.mark.parametrize("policy", ["adaptive", "mps"])
def test_the_maximum_itself_is_allowed(make, policy):
    maximum = 20 * MIB + 12345
    heap = make(policy=policy, max_buffer_length=maximum)
    assert [len(heap.allocate(size)) for size in (maximum - 1, maximum)] == [maximum - 1, maximum]
    with pytest.raises(metalheap.BufferTooLargeError, match=f"maximum.* {maximum} bytes"):
        heap.allocate(maximum + 1)


@pytest.mark.parametrize(
    ("size", "error"),
    [
        (-1, ValueError),
        (2**63, metalheap.BufferTooLargeError),
        (2**64 - 1, metalheap.BufferTooLargeError),
        (1 << 20000, metalheap.BufferTooLargeError),
        (1.5, TypeError),
        ("4096", TypeError),
        (None, TypeError),
    ],
    ids=["negative", "2**63", "2**64-1", "vast", "float", "text", "none"],
)
def test_a_bad_size_leaves_the_allocator_usable(make, size, error):
    heap = make()
    with pytest.raises(error):
        heap.allocate(size)
    assert len(heap.allocate(numpy.int32(64))) == 64


def test_a_freed_buffer_cannot_be_used_or_freed_again(make):
    buffer = make().allocate(64)
    with pytest.raises(TypeError, match="Future"):
        buffer.free(after="soon")
    buffer.free()
    for misuse in (buffer.free, lambda: memoryview(buffer), buffer.__dlpack__):
        with pytest.raises(ValueError, match="freed"):
            misuse()


def test_a_dropped_buffer_is_freed(make):
    heap = make()
    with heap.allocate(64) as kept:
        heap.allocate(MIB)
        gc.collect()
        assert heap.stats().live == len(kept)
    assert heap.stats().live == 0


def test_random_sequences_keep_every_invariant(make):
    sizes = st.integers(0, 22).flatmap(lambda bits: st.integers(0, 1 << bits))

    @settings(max_examples=15)
    @given(st.lists(st.tuples(sizes, st.integers(0, 99)), min_size=10, max_size=60))
    def check(steps):
        heap, live = make(memory_limit="16MiB"), []
        for size, choice in steps:
            if choice < 55 or not live:
                live.append(heap.allocate(size))
            elif choice < 95:
                live.pop(choice % len(live)).free()
            else:
                heap.empty_cache()
            heap.validate()
            assert heap.stats().live == sum(map(len, live))

    check()


def test_threads_free_what_others_made(make):
    heap, shared = make(), []

    def churn(seed):
        for step in range(1500):
            shared.append(heap.allocate(1 + (seed * 7919 + step * 104729) % (400 << step % 12)))
            if step >= 20:
                shared.pop(0).free()

    threads = [threading.Thread(target=churn, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (heap.stats().allocations, len(shared)) == (6000, 80)
    assert heap.stats().live == sum(map(len, shared))
