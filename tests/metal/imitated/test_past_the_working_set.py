"""Jobs of 1.5 times the working set, on the GPU's queue: right bytes or an error."""

import ctypes
import re

import pytest
import torch

import metalheap

pytestmark = pytest.mark.usefixtures("installed")

COUNT = 48
AT_THE_CAP = r"^MPS backend out of memory \(.*the hard limit allows.*et a larger spill_limit"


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


def test_a_few_large_tensors_written_as_they_are_made():
    size = torch.mps.recommended_max_memory() // 8
    ends = [new(size)[-4:].fill_(mark) for mark in range(12)]
    assert [int(end[0]) for end in ends] == list(range(12))


def fill_up(most):
    """Returns as many 20ths of the working set as can be had, and the error that came next."""
    tensors = []
    try:
        while len(tensors) < most:
            tensors.append(new(torch.mps.recommended_max_memory() // 20))
    except torch.OutOfMemoryError as error:
        return tensors, str(error)
    return tensors, None


@pytest.mark.parametrize("others", [0, 10])
def test_stocks_cap_holds_and_counts_other_metal_memory(others):
    working_set = torch.mps.recommended_max_memory()
    metalheap.uninstall("mps")
    earlier = new(others * working_set // 20 + 1)
    metalheap.install("mps")
    tensors, error = fill_up(COUNT)
    assert len(tensors) == 33 - others
    assert earlier.nbytes < torch.mps.driver_allocated_memory() <= 1.7 * working_set
    assert re.match(AT_THE_CAP, error)


@pytest.mark.parametrize(
    "choose",
    [
        lambda: metalheap.install("mps", spill_limit="200%"),
        lambda: torch.mps.set_per_process_memory_fraction(0.0),
    ],
    ids=["spill_limit", "watermark"],
)
def test_a_setting_goes_past_stocks_cap_for_scalars_too(choose):
    choose()
    tensors, _ = fill_up(COUNT)
    assert_marked([tensor[:4].fill_(mark) for mark, tensor in enumerate(tensors)])
    torch.ops.stand_in.raw_deallocate(torch.ops.stand_in.scalar(1))


def test_the_stock_allocator_keeps_its_cap(ends):
    """It still makes pinned memory, as it does scalars."""
    tensors, _ = fill_up(COUNT)
    scalars = []
    with pytest.raises(RuntimeError, match=r"out of memory \(stock\)"):
        scalars.extend(torch.ops.stand_in.scalar(1) for _ in range(2000))
    for scalar in scalars:
        torch.ops.stand_in.raw_deallocate(scalar)
    assert len(tensors) < 5


def test_an_encoder_held_across_a_request_is_not_ended_on_the_way_past():
    size, ends = torch.mps.recommended_max_memory() // 32, []
    for mark in range(COUNT):
        new(size // 3 + 16384 * mark)[:4].fill_(1)
        ends.append(torch.ops.stand_in.make_with_encoder_held(size, mark)[:4])
    assert_marked(ends)
    assert metalheap.stats("mps").spilled > 0


def test_operators_are_left_alone_once_memory_fits_again(ends, gpu, stand_in):
    kept = ends[0]
    ends.clear()
    torch.mps.empty_cache()
    gpu(is_paused=True)
    for mark in range(8):
        kept.fill_(mark)
    assert stand_in.stand_in_unfinished(0) == 0
    gpu()


def test_an_operator_that_uses_too_much_is_an_error_once(ends):
    joined = torch.cat(ends)
    with pytest.raises(torch.AcceleratorError, match="did not run"):
        joined.cpu()
    assert_marked([end.clone() for end in ends])


def test_a_request_on_the_queue_can_pass_the_working_set(stand_in):
    tensors = []
    make = ctypes.CFUNCTYPE(None)(lambda: tensors.extend(new() for _ in range(COUNT)))
    stand_in.stand_in_run_on_queue(make)
    assert_marked([tensor[:4].fill_(mark) for mark, tensor in enumerate(tensors)])
    tensors.clear()
