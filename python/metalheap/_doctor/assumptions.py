"""What metalheap assumes of Metal and could not try without a Mac. docs/metal.md lists them."""

from __future__ import annotations

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import metalheap
from metalheap._doctor import expect
from metalheap._doctor.behaviours import MIB
from metalheap._doctor.in_torch import installed
from metalheap._torch import mps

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
    import torch

    with installed(device):
        torch.mps.empty_cache()
        _filled(MIB, 1)
        in_flight = metalheap.stats("mps").in_flight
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


def readable_status(device: str) -> str:
    with installed(device):
        expect(mps.has_fences(), "no completion handler saw its command buffer completed")
    return "a completion handler ran, and read the status"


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
    import torch

    with installed(device):
        mps.rehearse_failure()
        is_raised = _synchronize_raises()
        if not is_raised:
            # It may yet arrive, and belongs to no other check.
            time.sleep(0.5)
            with contextlib.suppress(torch.OutOfMemoryError):
                _filled(1, 1)
                torch.mps.synchronize()
    expect(is_raised, "synchronize() returned before a completion handler's report was seen")
    return "a handler's report of a failure was raised by the same synchronize()"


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
    readable_status,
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
    except torch.OutOfMemoryError:
        return True
    return False
