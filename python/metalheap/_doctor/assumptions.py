"""What is assumed of Metal, untried without a Mac. docs/internals/metal.md lists them."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import metalheap
from metalheap._doctor import expect
from metalheap._doctor.behaviours import MIB
from metalheap._doctor.in_torch import installed
from metalheap._torch import mps
from metalheap._torch.patches import mps_lost_work

if TYPE_CHECKING:
    from torch import Tensor


def separate_placements(device: str) -> str:
    with installed(device):
        tensors = [_filled(5000 + 3000 * mark, mark) for mark in range(64)]
        wrong = sum(not tensor.cpu().eq(mark).all() for mark, tensor in enumerate(tensors))
    expect(wrong == 0, f"{wrong} of 64 neighbouring buffers lost their bytes")
    return "64 neighbouring buffers kept their own bytes"


def ordered_reuse(device: str) -> str:
    with installed(device):
        ends = [_filled(MIB, mark)[-4:].clone() for mark in range(64)]
        wrong = _count_wrong(ends)
    expect(wrong == 0, f"{wrong} of 64 copies saw an earlier or a later use of their buffer")
    return "64 uses of a busy buffer ran in order"


def retained_in_flight(device: str) -> str:
    """With another stream's work, which only the retain count reveals."""
    import torch

    with installed(device):
        tensor = _empty(MIB)
        torch.mps.empty_cache()
        with torch.Stream("mps"):
            tensor.fill_(1)
        del tensor
        in_flight = metalheap.stats("mps").in_flight
        torch.mps.synchronize()
    expect(in_flight >= MIB, "a freed buffer looked idle while queued work still used it")
    return "a command buffer retains the buffers that it uses"


def released_when_done(device: str) -> str:
    import torch

    with installed(device):
        _filled(MIB, 1)
        torch.mps.empty_cache()
        in_flight = metalheap.stats("mps").in_flight
    expect(in_flight == 0, f"{in_flight} bytes were still retained after the work had ended")
    return "a command buffer lets go of its buffers when it ends"


def heaps_come_back(device: str) -> str:
    import torch

    with installed(device):
        tensor = _filled(32 * MIB, 1)
        torch.mps.empty_cache()
        before = torch.mps.driver_allocated_memory()
        del tensor
        torch.mps.empty_cache()
        returned = before - torch.mps.driver_allocated_memory()
    expect(returned >= 32 * MIB, f"releasing 32 MiB lowered Metal's count by {returned} bytes")
    return f"Metal's count fell by {returned // MIB} MiB with a heap's release"


def completion_handlers(device: str) -> str:
    """install() tries one, and raises unless it ran."""
    with installed(device):
        return "a completion handler ran, and saw its command buffer ended"


def early_commits(device: str) -> str:
    """On another thread, as a backward pass is. No buffer fits the next, so each must come back."""
    sizes = [2 * MIB + mark * MIB // 32 for mark in range(48)]

    def work() -> list[Tensor]:
        return [_filled(size, mark)[-4:].clone() for mark, size in enumerate(sizes)]

    with installed(device), ThreadPoolExecutor(1) as thread:
        metalheap.reset_peak_stats("mps")
        wrong = _count_wrong(thread.submit(work).result())
        peak = metalheap.stats("mps").peak_held
    expect(wrong == 0, f"{wrong} of 48 copies were wrong")
    summary = f"{sum(sizes) // MIB} MiB of queued work held {peak // MIB} MiB at most"
    expect(peak <= sum(sizes) // 2, f"waiting brought no memory back: {summary}")
    return summary


def failure_at_synchronize(device: str) -> str:
    with installed(device):
        _filled(1, 1)
        mps.rehearse_failure()
        expect(_synchronize_raises(), "synchronize() did not raise a failure that torch had noted")
    return "a failure was raised by the next synchronize(), as no error to retry"


def paging_by_operator(device: str) -> str:
    with installed(device):
        tensors = _past_the_working_set()
        for mark, tensor in enumerate(tensors):
            tensor.fill_(mark)
        wrong = _count_wrong([tensor[-4:] for tensor in tensors])
    expect(wrong == 0, f"{wrong} of {len(tensors)} tensors hold wrong bytes, with no error")
    return "1.5 times the working set was written, a command buffer at a time"


def loud_failure(device: str) -> str:
    import torch

    with installed(device):
        ends = [tensor[-4:].fill_(mark) for mark, tensor in enumerate(_past_the_working_set())]
        joined = torch.cat(ends)
        if _synchronize_raises():
            return "a command buffer that used 1.5 times the working set failed, and said so"
        wrong = _count_wrong(list(joined.split(4)))  # type: ignore[no-untyped-call]
    expect(wrong == 0, "an oversized command buffer gave wrong bytes, with no error")
    return "a command buffer that used 1.5 times the working set ran"


CHECKS = [
    separate_placements,
    ordered_reuse,
    retained_in_flight,
    released_when_done,
    heaps_come_back,
    completion_handlers,
    early_commits,
    failure_at_synchronize,
]
BEYOND_RAM = [paging_by_operator, loud_failure]


def _empty(size: int) -> Tensor:
    import torch

    return torch.empty(size, dtype=torch.uint8, device="mps")


def _filled(size: int, mark: int) -> Tensor:
    return _empty(size).fill_(mark)


def _past_the_working_set() -> list[Tensor]:
    import torch

    return [_empty(torch.mps.recommended_max_memory() // 32) for _ in range(48)]


def _count_wrong(ends: list[Tensor]) -> int:
    """Each should be four bytes that hold its index."""
    return sum(end.tolist() != [mark] * 4 for mark, end in enumerate(ends))


def _synchronize_raises() -> bool:
    import torch

    try:
        torch.mps.synchronize()
    except torch.AcceleratorError as error:
        if str(error) != mps_lost_work.MESSAGE:
            raise
        return True
    return False
