"""A small library that a program may vouch for. It uses an address only during a call."""

import torch
from harness import fill_at, read_at


@torch.library.custom_op("borrowing::swap", mutates_args=())
def swap(tensor: torch.Tensor, byte: int) -> torch.Tensor:
    """It writes what its schema says that it does not."""
    earlier = read_at(tensor.data_ptr())
    fill_at(tensor.data_ptr(), byte)
    return earlier


def save_input(ctx, inputs, output):
    ctx.save_for_backward(inputs[0])


swap.register_autograd(lambda ctx, gradient: (None, None), setup_context=save_input)


class Kernel:
    """Launched as Triton's are."""

    def __init__(self, stores_address=False):
        self.stores_address, self.address = stores_address, None

    def run(self, source, targets, byte, meanwhile=lambda: None):
        meanwhile()
        self.address = targets[0].data_ptr()
        fill_at(self.address, byte)
        return read_at(source.data_ptr())
