"""The second process of test_drop_in.py."""

import torch


def check_and_double(inbox, outbox):
    tensors = inbox.get(timeout=60)
    sums = [tensor.sum().item() for tensor in tensors]
    for index in range(len(tensors)):
        tensors[index].mul_(2)
    del tensors
    torch.cuda.synchronize()
    outbox.put((sums, torch.cuda.get_allocator_backend()))
