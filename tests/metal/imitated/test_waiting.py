"""Waiting for a GPU that is far behind, and the places where a wait must not happen."""

import ctypes
import os
import random
import signal
import threading

import pytest
import torch

import metalheap
from metalheap._install import allocator_for
from support import MIB, eventually

pytestmark = pytest.mark.usefixtures("installed")


def new(size):
    return torch.empty(size, dtype=torch.uint8, device="mps")


@pytest.fixture(autouse=True)
def has_waited_little(installed):
    """Short batches are only for a program that seldom waits, and earlier tests wait by chance."""
    stats = allocator_for("mps").stats()
    for _ in range(16 * (stats["waits"] + 32) - stats["allocations"]):
        new(1)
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
def test_held_stays_near_live_with_the_gpu_far_behind(either_torch, gpu, program):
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


def test_work_is_committed_early_as_memory_in_flight_builds_up(roomy, gpu, stand_in):
    gpu(is_paused=True)
    for step in range(16):
        used(2 * MIB + step * MIB // 4)
    assert stand_in.stand_in_unfinished() > 0
    gpu()


def test_a_graph_commits_early_where_no_request_can(roomy, gpu, stand_in):
    gpu(is_paused=True)
    tensors = [used(4 * MIB) for _ in range(16)]
    stand_in.stand_in_run_empty_graph()
    assert stand_in.stand_in_unfinished() == 0
    tensors.clear()
    stand_in.stand_in_run_empty_graph()
    assert stand_in.stand_in_unfinished() == 1
    gpu()


def test_a_wait_leaves_the_newer_command_buffers_to_the_gpu(gpu, stand_in):
    tensors = [new(8 * MIB) for _ in range(8)]
    gpu(microseconds_per_operation=100_000)
    while tensors:
        tensors.pop()[-4:].fill_(1)
        stand_in.stand_in_run_empty_graph()
    held = metalheap.stats("mps").held
    new(6 * MIB)
    assert metalheap.stats("mps").held <= held
    assert stand_in.stand_in_unfinished() > 0
    gpu()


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


def test_a_wait_reaches_the_work_of_another_stream(gpu, stand_in):
    stand_in.stand_in_set_stream(1)
    used(64 * MIB)
    stand_in.stand_in_set_stream(0)
    new(48 * MIB)
    assert metalheap.stats("mps").peak_held < 112 * MIB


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
        eventually(lambda: stand_in.stand_in_unfinished() > 0)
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
