"""Checks of the allocator inside torch. Each starts and ends on the stock allocator."""

import contextlib
from collections.abc import Iterator

import metalheap
from metalheap._doctor import expect
from metalheap._doctor.behaviours import LIMIT, MIB, within_limit
from metalheap._doctor.training import compare_losses, train, train_in_half
from metalheap._install import allocator_for
from metalheap._torch import mps, parse_device
from metalheap._torch.recompute import replays_of


def training(device: str) -> str:
    rows = (512, 96, 700, 256, 40, 300)
    # First, since on CUDA the swap must come before torch's first allocation.
    with installed(device) as kind:
        ours = train(kind, rows)[0]
        allocations = metalheap.stats(kind).allocations
    expect(allocations > 100, f"torch made only {allocations} allocations through metalheap")
    stock = train(kind, rows)[0]
    agreement = compare_losses(kind, ours, stock)
    expect(agreement, f"the losses were {ours}, and {stock} on the stock allocator")
    return f"final loss {ours[-1]:.6f}, {agreement} on the stock allocator"


def training_in_half_its_memory(device: str) -> str:
    with installed(device) as kind:
        (roomy, limited), limit = train_in_half(kind)
        replays = replays_of(allocator_for(kind))
    expect(replays.count > 0, f"nothing was recomputed under a limit of {limit // MIB} MiB")
    agreement = compare_losses(kind, limited, roomy)
    expect(agreement, f"the results were {limited}, and {roomy} with no limit")
    return f"{replays.bytes // MIB} MiB recomputed in {limit // MIB} MiB, results {agreement}"


def queued_work(device: str) -> str:
    """The check of Metal's retain counts, which are the only sign that a buffer is in use."""
    import torch

    with installed(device, memory_limit=LIMIT) as kind:
        metalheap.reset_peak_stats(kind)
        ends, most_in_flight = [], 0
        for step in range(100):
            size = 4 * MIB + step * MIB // 4
            ends.append(torch.empty(size, dtype=torch.uint8, device=kind).fill_(step)[-4:].clone())
            most_in_flight = max(most_in_flight, metalheap.stats(kind).in_flight)
        expected = [[step] * 4 for step in range(100)]
        expect([end.tolist() for end in ends] == expected, "queued work saw the wrong bytes")
        expect(most_in_flight > 0, "no freed buffer was ever seen to be in flight")
        del ends
        torch.mps.empty_cache()
        stats = metalheap.stats(kind)
    expect(stats.in_flight == 0, f"{stats.in_flight} bytes were in flight after a wait")
    return f"{within_limit(stats.peak_held)}, up to {most_in_flight // MIB} MiB in flight"


def swap(device: str) -> str:
    import torch

    kind = parse_device(device)[0]
    earlier = torch.arange(4.0).to(kind)
    with installed(device):
        ours = earlier + 1
        expect(metalheap.stats(kind).live >= ours.nbytes, "a new tensor is not in our heaps")
    expect((earlier + ours).tolist() == [1, 3, 5, 7], "a tensor did not survive the swap")
    return "tensors survive install() and uninstall()"


CHECKS = {
    "host": [swap, training_in_half_its_memory, training],
    "metal": [swap, queued_work, training_in_half_its_memory, training],
    "cuda": [training_in_half_its_memory, training],
}


def has_device(device: str) -> bool:
    import torch

    if device == "metal":
        return mps.why_unavailable() is None
    return device == "host" or torch.cuda.is_available()


@contextlib.contextmanager
def installed(device: str, memory_limit: int | None = None) -> Iterator[str]:
    kind = parse_device(device)[0]
    metalheap.install(kind, memory_limit=memory_limit)
    try:
        yield kind
    finally:
        metalheap.uninstall(kind)
