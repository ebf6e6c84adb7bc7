"""torch.mps on metalheap, through torch's public functions. These run on a Mac as they are."""

import pytest
import torch

import metalheap
from support import MIB

pytestmark = pytest.mark.usefixtures("installed")


def mps_bytes(size):
    return torch.empty(size, dtype=torch.uint8, device="mps")


def test_tensors_are_in_our_heaps_and_in_torchs_counters():
    live, current = metalheap.stats("mps").live, torch.mps.current_allocated_memory()
    driver = torch.mps.driver_allocated_memory()
    tensor = mps_bytes(24 * MIB)
    assert metalheap.stats("mps").live == live + 24 * MIB
    assert torch.mps.current_allocated_memory() == current + 24 * MIB
    assert torch.mps.driver_allocated_memory() >= driver + 24 * MIB
    assert 0 < metalheap.stats("mps").limit <= torch.mps.recommended_max_memory()
    del tensor
    assert torch.mps.current_allocated_memory() == current


def test_an_empty_tensor_takes_nothing():
    before = metalheap.stats("mps").allocations
    assert mps_bytes(0).data_ptr() == 0
    assert metalheap.stats("mps").allocations == before


def test_empty_cache_waits_for_the_queue_and_gives_everything_back():
    mps_bytes(24 * MIB).fill_(1)
    assert metalheap.stats("mps").held >= 24 * MIB
    torch.mps.empty_cache()
    assert metalheap.stats("mps").held == 0


def test_accelerator_statistics():
    torch.accelerator.reset_peak_memory_stats()
    torch.accelerator.reset_accumulated_memory_stats()
    start = torch.accelerator.memory_allocated()
    kept = mps_bytes(8 * MIB)
    mps_bytes(16 * MIB)
    stats = torch.accelerator.memory_stats()
    assert torch.accelerator.memory_allocated() == start + kept.nbytes
    assert torch.accelerator.max_memory_allocated() == start + 24 * MIB
    assert stats["allocated_bytes.all.allocated"] == 24 * MIB
    assert stats["allocated_bytes.all.freed"] == 16 * MIB
    assert torch.accelerator.memory_reserved() >= metalheap.stats("mps").held >= 24 * MIB
    torch.accelerator.reset_peak_memory_stats()
    assert torch.accelerator.max_memory_allocated() == start + kept.nbytes
    assert metalheap.stats("mps").peak_live == kept.nbytes
    free, total = torch.accelerator.get_memory_info()
    assert free < total == torch.mps.recommended_max_memory()


def test_the_memory_fraction_is_a_hard_cap_with_torchs_error():
    torch.mps.set_per_process_memory_fraction(64 * MIB / torch.mps.recommended_max_memory())
    metalheap.set_memory_limit("32MiB", "mps")
    paged = mps_bytes(40 * MIB)
    with pytest.raises(torch.OutOfMemoryError, match=r"^MPS backend out of memory \(.*hard limit"):
        mps_bytes(40 * MIB)
    assert mps_bytes(8 * MIB).nbytes == 8 * MIB
    torch.mps.set_per_process_memory_fraction(0.0)
    assert mps_bytes(40 * MIB).nbytes == paged.nbytes


def test_an_oversized_tensor_names_the_maximum():
    with pytest.raises(RuntimeError, match=r"^Invalid buffer size: .*maximum buffer length"):
        mps_bytes(1 << 45)


def test_a_hundred_queued_operations_stay_under_the_limit():
    metalheap.set_memory_limit("64MiB", "mps")
    ends = [mps_bytes(4 * MIB + step * MIB // 4).fill_(step)[-4:].clone() for step in range(100)]
    assert [end.tolist() for end in ends] == [[step] * 4 for step in range(100)]
    stats = metalheap.stats("mps")
    assert stats.peak_held <= 64 * MIB
    assert stats.peak_spilled == 0


def test_freeing_the_source_of_a_queued_copy_is_safe():
    copy = mps_bytes(4 * MIB).fill_(7).clone()
    metalheap.empty_cache("mps")
    others = [mps_bytes(size * MIB).fill_(9) for size in (2, 4)]
    assert copy.cpu().eq(7).all()
    assert all(other.cpu().eq(9).all() for other in others)


def test_tensors_from_before_and_after_stay_valid():
    ours = torch.arange(5.0).to("mps")
    metalheap.uninstall("mps")
    allocations = metalheap.stats("mps").allocations
    theirs = ours + 1
    assert metalheap.stats("mps").allocations == allocations
    metalheap.install("mps")
    assert (ours + theirs).tolist() == [1, 3, 5, 7, 9]
    assert metalheap.stats("mps").allocations > allocations
