"""Waiting for a GPU that is far behind, and the places where a wait must not happen."""

import ctypes
import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import metalheap
from metalheap._install import allocator_for
from support import MIB, eventually

pytestmark = pytest.mark.usefixtures("installed")


def new(size):
    return torch.empty(size, dtype=torch.uint8, device="mps")


@pytest.fixture(autouse=True)
def fresh_peaks(installed):
    metalheap.empty_cache("mps")
    metalheap.reset_peak_stats("mps")


def as_c_function(work):
    return ctypes.CFUNCTYPE(None)(work)


def used(size):
    """A new tensor that queued work uses. Four bytes are enough to keep it busy."""
    tensor = new(size)
    tensor[-4:].fill_(size % 251)
    return tensor


def small_operators():
    for size in (2048, 6144, 2048, 8192) * 2:
        used(size)


def train():
    """Weights stay, and each step stacks up activations for a batch of another size."""
    weights, choices = [used(32 * MIB) for _ in range(12)], random.Random(0)
    for _ in range(12):
        size = choices.randrange(4 * MIB, 12 * MIB)
        activations = []
        for layer in range(24):
            scratch = used(2 * size)
            small_operators()
            activations.append(used(size * (1 + layer % 3)))
        while activations:
            scratch = used(activations[-1].nbytes)
            yield activations.pop()
    del weights, scratch


def generate():
    """Each token makes every layer's cache anew, a little longer."""
    weights, caches = [used(32 * MIB) for _ in range(8)], [used(8 * MIB) for _ in range(16)]
    for token in range(40):
        for layer in range(16):
            yield caches[layer]
            small_operators()
            caches[layer] = used(8 * MIB + token * 320_000)
    del weights


@pytest.mark.parametrize("program", [train, generate])
def test_held_stays_near_live_with_the_gpu_far_behind(gpu, program):
    """Threads make these figures vary, so the exact targets are left to replays."""
    gpu(microseconds_per_operation=100, microseconds_to_release=100)
    before = allocator_for("mps").stats()
    ends = [(tensor.nbytes % 251, tensor[-1:].clone()) for tensor in program()]
    stats = allocator_for("mps").stats()
    requests, waits = (stats[name] - before[name] for name in ("allocations", "waits"))
    assert stats["peak_held"] <= 1.3 * stats["peak_live"]
    assert 0 < waits <= 0.15 * requests
    gpu()
    assert torch.cat([end for _, end in ends]).tolist() == [mark for mark, _ in ends]


@pytest.fixture
def roomy(installed):
    """With a cache that serves what follows, so that nothing has to wait."""
    new(96 * MIB)


def test_work_is_committed_early_but_never_inside_a_request(roomy, gpu, stand_in):
    gpu(is_paused=True)
    used(8 * MIB)
    tensor = new(MIB)
    assert stand_in.stand_in_unfinished(0) == 0
    tensor.fill_(1)
    assert stand_in.stand_in_unfinished(0) == 1
    gpu()


def test_an_encoder_held_across_a_request_is_not_ended(gpu):
    gpu(microseconds_per_operation=300)
    make = torch.ops.stand_in.make_with_encoder_held
    waits = allocator_for("mps").stats()["waits"]
    ends = [make(8 * MIB + mark * MIB, mark)[:4].clone() for mark in range(40)]
    assert [end.tolist() for end in ends] == [[mark] * 4 for mark in range(40)]
    assert allocator_for("mps").stats()["waits"] > waits


def test_a_wait_leaves_the_newer_command_buffers_to_the_gpu(gpu, stand_in):
    tensors, small = [new(8 * MIB) for _ in range(8)], new(4)
    gpu(microseconds_per_operation=100_000)
    for _ in range(2):
        tensors.pop()[-4:].fill_(1)
        small = small.clone()
    held = metalheap.stats("mps").held
    new(6 * MIB)
    assert metalheap.stats("mps").held <= held
    assert stand_in.stand_in_unfinished(0) > 0
    gpu()


def test_no_heap_is_released_under_a_kernel_that_holds_a_bare_address(gpu, stand_in):
    gpu(is_paused=True)
    torch.ops.stand_in.fill_by_address(new(8 * MIB), 1)
    metalheap.empty_cache("mps")
    held = metalheap.stats("mps").held
    gpu()
    torch.mps.synchronize()
    metalheap.empty_cache("mps")
    assert (held, metalheap.stats("mps").held) == (8 * MIB, 0)


def test_nor_under_one_on_a_recorded_stream(gpu, stand_in):
    tensor = new(8 * MIB)
    stand_in.stand_in_set_stream(1)
    torch.ops.stand_in.fill_by_address(tensor, 1)
    torch.ops.stand_in.record_stream(tensor)
    other = new(1)
    del tensor
    metalheap.empty_cache("mps")
    assert metalheap.stats("mps").in_flight == 8 * MIB
    for _ in range(16):
        other.fill_(1)
    stand_in.stand_in_set_stream(0)
    assert eventually(lambda: metalheap.stats("mps").in_flight == 0)


def test_requests_on_the_queue_are_waited_for_at_the_safe_ones_before(gpu, stand_in):
    gpu(microseconds_per_operation=300)
    weights, made = used(32 * MIB), []
    for step in range(40):
        used(1000)
        size = 8 * MIB + step * 99_999
        stand_in.stand_in_run_on_queue(as_c_function(lambda size=size: made.append(new(size))))
        made.pop()[-4:].fill_(1)
    stats = metalheap.stats("mps")
    assert stats.peak_held <= weights.nbytes + 6 * size


def test_a_flush_waits_for_another_stream_but_does_not_commit_it(gpu, stand_in):
    metalheap.set_memory_limit("80MiB", "mps")
    gpu(microseconds_per_operation=20_000)
    stand_in.stand_in_set_stream(1)
    used(64 * MIB)
    kept = used(1000), used(1000)
    stand_in.stand_in_set_stream(0)
    commits = stand_in.stand_in_commits(1)
    new(48 * MIB)
    assert metalheap.stats("mps").peak_held <= 80 * MIB
    assert stand_in.stand_in_commits(1) == commits
    torch.mps.synchronize()
    assert [int(each[-1]) for each in kept] == [1000 % 251] * 2


def test_two_threads_on_their_own_streams_under_a_limit(gpu, stand_in):
    """Each casts as it reads, for which torch waits outside the stream's queue."""
    metalheap.set_memory_limit("40MiB", "mps")
    gpu(microseconds_per_operation=100)
    flushes = metalheap.stats("mps").flushes

    def work(stream):
        stand_in.stand_in_set_stream(stream)
        choices, wrong = random.Random(stream), 0
        for _ in range(60):
            sizes = [choices.randrange(2 * MIB, 16 * MIB) for _ in range(4)]
            ends = torch.cat([used(size)[-1:].clone() for size in sizes])
            wrong += ends.to("cpu", torch.int32).tolist() != [size % 251 for size in sizes]
        return wrong

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(work, [1, 2])) == [0, 0]
    assert metalheap.stats("mps").flushes > flushes


def test_a_request_adds_no_handler_while_another_thread_waits_on_the_same_stream(gpu, stand_in):
    gpu(is_paused=True)
    tensor = used(1000)
    with ThreadPoolExecutor(1) as thread:
        read = thread.submit(lambda: tensor[-1:].to("cpu", torch.int32).item())
        assert eventually(lambda: stand_in.stand_in_unfinished(0) == 1)
        new(1000)
        gpu()
        assert read.result() == 1000 % 251


def test_a_buffer_with_a_leaked_reference_is_still_reused():
    metalheap.set_memory_limit("32MiB", "mps")
    buffer = ctypes.c_void_p(used(8 * MIB).data_ptr())
    ctypes.CDLL(None).mh_stand_in_retain(buffer)
    for _ in range(3):
        torch.mps.empty_cache()
        assert used(8 * MIB).data_ptr() == buffer.value
    ctypes.CDLL(None).mh_stand_in_release(buffer)


def test_work_that_never_ends_is_given_up(gpu):
    gpu(is_paused=True)
    for size in range(8, 16):
        used(size * MIB)
    assert metalheap.stats("mps").in_flight >= 64 * MIB
    gpu()


def test_buffers_released_after_the_wait_are_not_taken_for_lost(gpu):
    metalheap.install("mps", memory_limit="32MiB", permit_exceeding_system_ram=False)
    gpu(microseconds_to_release=3000)
    for size in (24, 16, 28, 20):
        new(size * MIB).fill_(1)
    assert metalheap.stats("mps").peak_held <= 32 * MIB


def test_a_request_in_a_completion_handler_does_not_wait(stand_in):
    metalheap.set_memory_limit("32MiB", "mps")
    new(24 * MIB).fill_(1)
    made = []
    handler = as_c_function(lambda: made.append(new(16 * MIB)))
    stand_in.stand_in_run_on_completion(handler)
    stand_in.stand_in_synchronize()
    assert made.pop().nbytes == 16 * MIB


def test_a_request_on_a_queue_entered_from_the_streams_does_not_wait(stand_in):
    metalheap.set_memory_limit("32MiB", "mps")
    new(24 * MIB).fill_(1)
    made = []
    stand_in.stand_in_run_on_nested_queue(as_c_function(lambda: made.append(new(16 * MIB))))
    assert made.pop().nbytes == 16 * MIB


def test_ctrl_c_ends_a_wait_at_the_limit(gpu, stand_in):
    metalheap.set_memory_limit("32MiB", "mps")
    gpu(is_paused=True)
    new(24 * MIB).fill_(1)
    stuck_for_good = threading.Timer(30, gpu)

    def press_once_waiting():
        eventually(lambda: stand_in.stand_in_unfinished(0) > 0)
        os.kill(os.getpid(), signal.SIGINT)

    stuck_for_good.start()
    threading.Thread(target=press_once_waiting).start()
    with pytest.raises(KeyboardInterrupt):
        new(16 * MIB)
    assert stuck_for_good.is_alive()
    stuck_for_good.cancel()
    gpu()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_an_error_and_never_touches_the_queue(gpu):
    metalheap.set_memory_limit("8MiB", "mps")
    gpu(is_paused=True)
    tensor = new(24 * MIB).fill_(1)
    if (child := os.fork()) == 0:
        status = 1
        try:
            signal.alarm(20)
            tensor.view(2, -1)
            with pytest.raises(RuntimeError, match="forked child"):
                new(16 * MIB)
            del tensor
            status = 0
        finally:
            os._exit(status)
    gpu()
    assert os.waitpid(child, 0)[1] == 0
    assert int(tensor[-1]) == 1
