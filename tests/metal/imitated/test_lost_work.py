"""A command buffer that does not run is an error that nothing takes for one to retry."""

import contextlib

import pytest
import torch
from accelerate.utils import find_executable_batch_size

import metalheap
from support import MIB

pytestmark = pytest.mark.usefixtures("installed")


@pytest.fixture
def lose(gpu):
    """Has the next command buffer lost, far below the working set and with no request in it."""

    def lose(tensor):
        torch.mps.synchronize()
        gpu(flaw="losesWork")
        return tensor.fill_(1)

    return lose


def new(size=4):
    return torch.empty(size, dtype=torch.uint8, device="mps")


def flush_at_the_limit(_):
    metalheap.set_memory_limit("8MiB", "mps")
    new(5 * MIB).fill_(1)
    for _ in range(2):
        new(6 * MIB).fill_(1)
    torch.mps.synchronize()


@pytest.mark.parametrize(
    "wait",
    [
        lambda _: torch.mps.synchronize(),
        lambda _: torch.accelerator.synchronize(),
        lambda _: torch.mps.empty_cache(),
        lambda tensor: tensor.cpu(),
        lambda tensor: tensor[0].item(),
        flush_at_the_limit,
    ],
)
def test_every_wait_raises_it_as_no_shortage(lose, gpu, wait):
    tensor = lose(new())
    with pytest.raises(torch.AcceleratorError, match="may hold wrong values") as raised:
        wait(tensor)
    assert not isinstance(raised.value, torch.OutOfMemoryError)
    assert "memory" not in str(raised.value).lower()
    gpu()
    with contextlib.suppress(torch.AcceleratorError):
        torch.mps.synchronize()
    assert tensor.fill_(2).tolist() == [2] * 4


def test_a_search_for_a_batch_size_stops_there(lose):
    tried = []

    def train(size):
        tried.append(size)
        lose(new()).cpu()

    with pytest.raises(torch.AcceleratorError):
        for size in (8, 4):
            with contextlib.suppress(torch.OutOfMemoryError):
                find_executable_batch_size(train, starting_batch_size=size)()
    assert tried == [8]


def test_other_shortages_and_stock_are_left_alone(lose):
    assert type(torch.OutOfMemoryError("CUDA out of memory.")) is torch.OutOfMemoryError
    assert torch.OutOfMemoryError().args == ()
    metalheap.uninstall("mps")
    with pytest.raises(torch.OutOfMemoryError, match="execution failed"):
        lose(new()).cpu()
