"""Jobs of 1.5 times the working set, on the GPU's queue: right bytes or an error."""

import ctypes

import pytest
import torch

import metalheap
from support import MIB, eventually

pytestmark = pytest.mark.usefixtures("installed", "either_torch")

COUNT = 48
FAILURE = r"^MPS backend out of memory \(a command buffer used more than Metal can keep"


def new(size=None):
    size = size or torch.mps.recommended_max_memory() // 32
    return torch.empty(size, dtype=torch.uint8, device="mps")


def assert_marked(tensors):
    assert [[int(each[0]), int(each[-1])] for each in tensors] == [[n, n] for n in range(COUNT)]


@pytest.fixture
def ends(installed):
    """The last bytes of tensors that no one command buffer can use together."""
    ends = [new()[-4:].fill_(mark) for mark in range(COUNT)]
    torch.mps.synchronize()
    yield ends
    ends.clear()


def test_tensors_written_as_they_are_made():
    assert_marked([new().fill_(mark) for mark in range(COUNT)])
    assert metalheap.stats("mps").peak_spilled >= torch.mps.recommended_max_memory() // 2


def test_operators_in_place_which_make_no_request(gpu):
    tensors = [new() for _ in range(COUNT)]
    gpu(microseconds_per_operation=1000)
    for mark, tensor in enumerate(tensors):
        tensor.fill_(mark)
    assert_marked(tensors)


def test_operators_that_read_much_and_ask_for_little(ends):
    assert_marked([end.clone() for end in ends])


def test_more_than_stocks_cap():
    tensors = [new(torch.mps.recommended_max_memory() // 20) for _ in range(COUNT)]
    assert_marked([tensor[:4].fill_(mark) for mark, tensor in enumerate(tensors)])


def test_operators_are_left_alone_once_memory_fits_again(ends, gpu, stand_in):
    kept = ends[0]
    ends.clear()
    torch.mps.empty_cache()
    gpu(is_paused=True)
    for mark in range(8):
        kept.fill_(mark)
    assert stand_in.stand_in_unfinished() == 0
    gpu()


@pytest.mark.parametrize("synchronize", [torch.mps.synchronize, torch.accelerator.synchronize])
def test_a_failure_is_raised_at_the_next_synchronize_and_only_there(ends, synchronize):
    torch.cat(ends)
    with pytest.raises(torch.OutOfMemoryError, match=FAILURE):
        synchronize()
    assert_marked([end.clone() for end in ends])


def test_a_failure_is_raised_at_the_next_request_and_only_there(ends, stand_in):
    torch.cat(ends)
    ends[0].fill_(0)
    assert eventually(lambda: stand_in.stand_in_unfinished() == 0)
    live = metalheap.stats("mps").live
    with pytest.raises(torch.OutOfMemoryError, match=FAILURE):
        new(MIB)
    assert metalheap.stats("mps").live == live
    assert_marked([end.clone() for end in ends])


def test_a_failed_result_cannot_be_read(ends):
    joined = torch.cat(ends)
    with pytest.raises(RuntimeError, match=FAILURE):
        joined.cpu()


def test_a_request_on_the_queue_can_pass_the_working_set(stand_in):
    tensors = []
    make = ctypes.CFUNCTYPE(None)(lambda: tensors.extend(new() for _ in range(COUNT)))
    stand_in.stand_in_run_on_queue(make)
    assert_marked([tensor[:4].fill_(mark) for mark, tensor in enumerate(tensors)])
    tensors.clear()


def test_stocks_cap_stays_where_no_status_can_be_read(gpu):
    metalheap.uninstall("mps")
    torch.mps.set_per_process_memory_fraction(1.7)
    gpu(flaw="hidesStatus")
    with pytest.warns(RuntimeWarning, match="keeps torch's cap"):
        metalheap.install("mps")
    assert torch.ops.stand_in.high_limit() == int(1.7 * torch.mps.recommended_max_memory())
    with pytest.raises(torch.OutOfMemoryError, match="hard limit"):
        [new() for _ in range(64)]
