"""The CUDA device on whichever driver is present: a real one, or the stand-in."""

import ctypes
import random

import pytest

import metalheap
from metalheap._native import NativeAllocator
from support import MIB, eventually, why_absent

if reason := why_absent("cuda"):
    pytest.skip(f"{reason} (test_standin.py runs this on a stand-in)", allow_module_level=True)


def is_spilled(heap, address):
    return next(each["is_spilled"] for each in heap.walk() if each["address"] == address)


def test_held_is_what_the_driver_has_given(heap, gpu):
    heap.free(heap.allocate(1))
    heap.empty_cache()
    before = gpu.free_bytes()
    address = heap.allocate(63 * MIB)
    assert before - gpu.free_bytes() == heap.stats()["held"] == 64 * MIB
    heap.free(address)
    heap.flush()
    heap.empty_cache()
    assert gpu.free_bytes() == before


def test_an_idle_cache_goes_back_to_the_driver(heap, gpu):
    heap.free(heap.allocate(1))
    heap.flush()
    heap.empty_cache()
    before = gpu.free_bytes()
    heap.free(heap.allocate(64 * MIB))
    assert gpu.free_bytes() == before - 64 * MIB
    heap.configure(idle_milliseconds=200)
    assert eventually(lambda: gpu.free_bytes() == before)


def test_a_stream_reuses_its_own_block_at_once(heap, gpu):
    stream = gpu.stream()
    first = heap.allocate(8 * MIB, stream)
    gpu.stall(stream)
    gpu.fill(first, 8 * MIB, 1, stream)
    heap.free(first)
    assert heap.allocate(6 * MIB, stream) == first
    assert heap.stats()["flushes"] == 0


def test_another_stream_waits_for_an_event(heap, gpu):
    slow, quick = gpu.stream(), gpu.stream()
    first = heap.allocate(8 * MIB, slow)
    gpu.stall(slow)
    gpu.fill(first, 8 * MIB, 1, slow)
    heap.free(first)
    second = heap.allocate(8 * MIB, quick)
    gpu.fill(second, 8 * MIB, 2, quick)
    assert gpu.holds(second, 8 * MIB, 2)
    assert heap.stats()["held"] == 16 * MIB
    heap.allocate(8 * MIB, quick)
    assert heap.stats()["held"] == 16 * MIB


@pytest.mark.parametrize("user", ["own", "default", "other"])
def test_a_purge_leaves_what_any_stream_may_still_use(heap, gpu, user):
    own = gpu.stream()
    stream = {"own": own, "default": 0, "other": gpu.stream()}[user]
    source, target = heap.allocate(8 * MIB, own), heap.allocate(8 * MIB, own)
    gpu.fill(source, 8 * MIB, 5, stream)
    gpu.stall(stream)
    gpu.copy(target, source, 8 * MIB, stream)
    heap.free(source)
    heap.empty_cache()
    assert heap.stats()["in_flight"] == 8 * MIB
    assert gpu.holds(target, 8 * MIB, 5)
    heap.empty_cache()
    assert heap.stats()["held"] == 8 * MIB


def test_a_block_outlives_its_stream(heap, gpu):
    stream = gpu.stream()
    address = heap.allocate(8 * MIB, stream)
    gpu.call("cuStreamDestroy_v2", stream)
    heap.free(address)
    heap.flush()
    heap.empty_cache()
    assert heap.stats()["held"] == 0


def test_record_stream_holds_a_block_back(heap, gpu):
    side = gpu.stream()
    first = heap.allocate(8 * MIB)
    gpu.stall(side)
    gpu.fill(first, 8 * MIB, 1, side)
    heap.record_stream(first, side)
    heap.free(first)
    second = heap.allocate(8 * MIB)
    gpu.fill(second, 8 * MIB, 2)
    gpu.call("cuStreamSynchronize", 0)
    assert gpu.holds(second, 8 * MIB, 2)
    heap.allocate(8 * MIB)
    assert heap.stats()["held"] == 16 * MIB


def test_busy_pages_move_and_their_work_still_finds_them(heap, gpu):
    stream = gpu.stream()
    source, target = heap.allocate(8 * MIB, stream), heap.allocate(8 * MIB, stream)
    gpu.stall(stream)
    gpu.fill(source, 8 * MIB, 1, stream)
    gpu.copy(target, source, 8 * MIB, stream)
    heap.free(source)
    larger = heap.allocate(12 * MIB, stream)
    gpu.fill(larger, 12 * MIB, 2, stream)
    assert heap.stats()["held"] == 20 * MIB
    # The best fit is the old address, which the copy still needs.
    assert heap.allocate(8 * MIB, stream) != source
    assert heap.stats()["flushes"] == 0
    assert gpu.holds(target, 8 * MIB, 1)
    assert gpu.holds(larger, 12 * MIB, 2)


def test_pages_that_go_back_and_forth_are_mapped_once(heap, gpu):
    def step():
        early, kept = heap.allocate(80 * MIB), heap.allocate(8 * MIB)
        gpu.fill(early, 80 * MIB, 1)
        heap.free(early)
        heap.free(heap.allocate(100 * MIB))
        heap.free(kept)

    step()
    mappings = gpu.count("calls", "cuMemMap")
    for _ in range(10):
        step()
    assert gpu.count("calls", "cuMemMap") == mappings
    assert heap.stats()["peak_held"] == 108 * MIB


@pytest.mark.parametrize(("count", "most_held"), [(1, 1.05), (8, 1.4)])
def test_a_cache_that_grows_by_the_token_is_not_remapped_for_each(heap, gpu, count, most_held):
    tensors = [heap.allocate(MIB // 4) for _ in range(count)]
    mappings, requested = gpu.count("calls", "cuMemMap"), 0
    for tokens in range(2, 512):
        for index, old in enumerate(tensors):
            tensors[index] = heap.allocate(tokens * MIB // 4)
            heap.free(old)
            requested += tokens * MIB // 4
    assert (gpu.count("calls", "cuMemMap") - mappings) * 4 * MIB < requested / 20
    assert heap.stats()["peak_held"] <= most_held * heap.stats()["peak_live"]


def test_a_tensor_that_keeps_growing_behind_queued_work_keeps_its_contents(heap, gpu):
    stream, size, piece = gpu.stream(), 17 * MIB, MIB // 2
    tensor = heap.allocate(size, stream)
    gpu.fill(tensor, size, 1, stream)
    for step in range(48):
        if step % 6 == 0:
            gpu.wait()
            gpu.stall(stream, 0.05)
        scratch = heap.allocate(6 * MIB, stream)
        gpu.fill(scratch, 6 * MIB, 2, stream)
        heap.free(scratch)
        longer = heap.allocate(size + piece, stream)
        gpu.copy(longer, tensor, size, stream)
        gpu.fill(longer + size, piece, 1, stream)
        heap.free(tensor)
        tensor, size = longer, size + piece
    assert gpu.holds(tensor, size, 1)


def test_the_hot_path_makes_no_driver_call(heap, gpu):
    sizes = [1, 4096, MIB, 3 * MIB, 20 * MIB]
    for _ in range(2):
        calls = gpu.count("calls")
        for address in [heap.allocate(size) for size in sizes]:
            heap.free(address)
    assert gpu.count("calls") == calls


def test_small_and_large_requests_in_turn_do_not_fight_over_a_page(heap, gpu):
    chance = random.Random(0)
    sizes = [chance.choice([100, MIB, 61 * MIB]) for _ in range(200)]
    for _ in range(2):
        committed = heap.stats()["committed"]
        for size in sizes:
            heap.free(heap.allocate(size))
    assert heap.stats()["committed"] == committed


def test_a_hundred_queued_operations_stay_under_the_limit(heap, gpu):
    size = 8 * MIB
    heap.configure(memory_limit=10 * size, forbid_paging=True)
    streams = [gpu.stream(), gpu.stream()]
    results = heap.allocate(100 * 512)
    for stream in streams:
        gpu.stall(stream)
    for number in range(100):
        owner, user = streams[number % 2], streams[1 - number % 2]
        block = heap.allocate(size, owner)
        heap.record_stream(block, user)
        gpu.fill(block, size, number, user)
        gpu.copy(results + number * 512, block + size - 512, 512, user)
        heap.free(block)
    assert all(gpu.holds(results + number * 512, 512, number) for number in range(100))
    stats = heap.stats()
    assert stats["flushes"] > 0
    assert stats["peak_held"] <= 10 * size


def test_blocks_page_to_the_host_and_new_ones_return(heap, gpu):
    size = 8 * MIB
    heap.configure(memory_limit=4 * size)
    before = gpu.free_bytes()
    blocks = [heap.allocate(size) for _ in range(12)]
    assert before - gpu.free_bytes() < 5 * size
    for number, block in enumerate(blocks):
        gpu.fill(block, size, number)
    assert all(gpu.holds(block, size, number) for number, block in enumerate(blocks))
    assert heap.stats()["spilled"] == 8 * size
    heap.free(blocks[0])
    heap.free(blocks[-1])
    assert not is_spilled(heap, heap.allocate(size))


def test_host_pages_are_bounded(heap, gpu):
    heap.configure(memory_limit=8 * MIB)
    with pytest.raises(metalheap.OutOfMemoryError, match="host memory"):
        heap.allocate(heap.stats()["max_buffer_length"])
    assert heap.stats()["held"] == 0


def test_a_capture_is_left_undisturbed(heap, gpu):
    stream = gpu.stream()
    vacated, _ = heap.allocate(8 * MIB), heap.allocate(2 * MIB)
    heap.free(vacated)
    heap.free(heap.allocate(12 * MIB))
    heap.configure(memory_limit=16 * MIB)
    heap.begin_capture()
    gpu.call("cuStreamBeginCapture_v2", stream, 0)
    inside = heap.allocate(20 * MIB, stream, 1)
    gpu.fill(inside, 20 * MIB, 1, stream)
    heap.free(inside)
    heap.free(heap.allocate(8 * MIB))
    heap.empty_cache()
    heap.flush()
    gpu.call("cuStreamEndCapture", stream, ctypes.byref(ctypes.c_void_p()))
    heap.end_capture()
    heap.flush()
    heap.empty_cache()
    assert heap.stats()["held"] == 24 * MIB
    heap.release_pool(1)
    heap.empty_cache()
    assert heap.stats()["held"] == 4 * MIB


def test_poison_is_in_stream_order(heap, gpu):
    heap.configure(poison=True)
    source, target = heap.allocate(4096), heap.allocate(4096)
    assert gpu.holds(source, 4096, 0xFF)
    gpu.stall(0)
    gpu.fill(source, 4096, 1)
    gpu.copy(target, source, 4096)
    heap.free(source)
    assert gpu.holds(target, 4096, 1)
    assert gpu.holds(source, 4096, 0xFF)


@pytest.mark.parametrize("policy", ["adaptive", "mps"])
@pytest.mark.parametrize("seed", range(3))
def test_random_work_on_three_streams(heap, gpu, policy, seed):
    """Each block's last act is to copy both its ends, which must hold its own mark."""
    chance = random.Random(seed)
    heap.configure(policy=policy, memory_limit=96 * MIB)
    streams, live, marks = [0, gpu.stream(), gpu.stream()], [], []
    results = heap.allocate(MIB)
    for _ in range(600):
        if len(live) < chance.randrange(20):
            size = chance.randrange(64, chance.choice([MIB, 8 * MIB, 24 * MIB]))
            owner = chance.choice(streams)
            address, mark = heap.allocate(size, owner), chance.randrange(256)
            for end in (address, address + size - 32):
                gpu.fill(end, 32, mark, owner)
            live.append((address, size, owner, mark))
        elif live:
            address, size, owner, mark = live.pop(chance.randrange(len(live)))
            for end in (address, address + size - 32):
                gpu.copy(results + 32 * len(marks), end, 32, owner)
                marks.append(mark)
            heap.free(address)
        if chance.random() < 0.05:
            gpu.stall(chance.choice(streams), 0.002)
        if chance.random() < 0.05:
            gpu.call("cuStreamSynchronize", chance.choice(streams))
        if chance.random() < 0.01:
            heap.empty_cache()
        heap.validate()
    assert all(gpu.holds(results + 32 * index, 32, mark) for index, mark in enumerate(marks))


@pytest.mark.parametrize(
    "call",
    [
        *("cuMemAddressReserve", "cuMemCreate", "cuMemMap", "cuMemSetAccess"),
        *("cuEventCreate", "cuCtxRecordEvent", "cuEventRecord", "cuMemGetInfo_v2"),
    ],
)
def test_a_failed_call_loses_and_leaks_nothing(gpu, call):
    def objects():
        counts = ("mappings", "reservations", "events", "host_bytes")
        return [gpu.free_bytes(), *map(gpu.count, counts)]

    def run():
        heap, kept = NativeAllocator("cuda"), []
        heap.configure(memory_limit=24 * MIB, idle_milliseconds=-1)
        for mark, size in enumerate([8 * MIB, 4 * MIB, 12 * MIB, 8 * MIB, 8 * MIB, 100]):
            try:
                address = heap.allocate(size)
            except metalheap.OutOfMemoryError as error:
                assert "CUDA driver could not" in str(error)
                continue
            gpu.fill(address + size - 8, 8, mark)
            if mark == 3:
                heap.record_stream(address, side)
            heap.free(address) if mark in (0, 3) else kept.append((address + size - 8, 8, mark))
            heap.validate()
        assert len(kept) >= 3
        assert all(gpu.holds(*block) for block in kept)

    side, before, first = gpu.stream(), objects(), gpu.count("calls", call)
    run()
    calls = gpu.count("calls", call) - first
    assert calls > 0
    for skipped in range(calls):
        gpu.library.standin_fail(call.encode(), ctypes.c_long(skipped))
        run()
        gpu.library.standin_fail(b"", ctypes.c_long(0))
        assert objects() == before
