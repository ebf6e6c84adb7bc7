"""Waiting for a GPU that is far behind, and the places where a wait must not happen."""

import ctypes
import os
import signal
import threading

import pytest
import torch

import metalheap
from support import MIB, eventually

pytestmark = pytest.mark.usefixtures("installed")


def new(size):
    return torch.empty(size, dtype=torch.uint8, device="mps")


def as_c_function(work):
    return ctypes.CFUNCTYPE(None)(work)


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
