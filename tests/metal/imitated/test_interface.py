"""Each method of IMPSAllocator, called on the singleton as torch's C++ would call it."""

import ctypes
import threading

import pytest
import torch

import metalheap
from support import MIB, eventually

pytestmark = pytest.mark.usefixtures("installed")

singleton = torch.ops.stand_in
STOCK, OURS = "at::mps::MPSAllocator", "metalheap::mps::Allocator"


def new(size):
    return torch.empty(size, dtype=torch.uint8, device="mps")


def stock_tensor(size):
    metalheap.uninstall("mps")
    tensor = new(size)
    metalheap.install("mps")
    return tensor


@pytest.fixture(params=["ours", "stock"])
def tensor(request, installed):
    return new(1000) if request.param == "ours" else stock_tensor(1000)


def test_the_stock_table_returns_with_our_last_buffer():
    assert singleton.class_name() == OURS
    survivor = new(10)
    metalheap.uninstall("mps")
    assert singleton.class_name() == OURS
    assert singleton.size(survivor.data_ptr()) == 10
    assert singleton.high_limit() == int(1.7 * torch.mps.recommended_max_memory())
    del survivor
    assert singleton.class_name() == STOCK


def test_size_id_and_shape(tensor):
    buffer, other = tensor.data_ptr(), new(1000)
    assert singleton.size(buffer) == 1000
    assert 0 < singleton.id(buffer) == singleton.id(buffer) != singleton.id(other.data_ptr())
    assert singleton.shape(buffer) == []
    singleton.set_shape(buffer, [10, 100])
    assert singleton.shape(buffer) == [10, 100]


def test_a_reused_buffer_forgets_its_shape():
    buffer = singleton.raw_allocate(1000)
    singleton.set_shape(buffer, [1000])
    singleton.raw_deallocate(buffer)
    again = new(1000)
    assert again.data_ptr() == buffer
    assert singleton.shape(buffer) == []


def test_an_unknown_pointer_gets_the_stock_answers():
    pointer = torch.empty(1).data_ptr()
    assert singleton.size(pointer) == -1
    assert singleton.id(pointer) == 0
    assert not singleton.is_shared(pointer)
    assert singleton.shared_pointer(pointer) == (0, 0)
    assert not singleton.record_event(pointer)


def test_the_shared_pointer_and_retain_count(tensor):
    tensor.fill_(5)
    assert singleton.is_shared(tensor.data_ptr())
    assert singleton.shared_pointer(tensor.data_ptr())[1] == 2
    torch.mps.synchronize()
    contents, retain_count = singleton.shared_pointer(tensor.data_ptr())
    assert (ctypes.string_at(contents, 1000), retain_count) == (b"\5" * 1000, 1)


def test_a_host_alias_shares_the_bytes(tensor):
    singleton.host_alias(tensor).fill_(3)
    assert tensor.tolist() == [3] * 1000


def test_a_host_alias_keeps_its_buffer():
    alias = singleton.host_alias(new(1000))
    assert (alias.device.type, metalheap.stats("mps").live) == ("cpu", 1000)
    del alias
    assert metalheap.stats("mps").live == 0


def test_copy_data_copies_bytes_after_queued_work(tensor):
    target = new(1000)
    singleton.copy_data(target.data_ptr(), tensor.fill_(8).data_ptr(), 1000)
    assert target.tolist() == [8] * 1000


def test_scalars_stay_with_the_stock_allocator_even_past_our_cap():
    full = new(8 * MIB)
    torch.mps.set_per_process_memory_fraction(8 * MIB / torch.mps.recommended_max_memory())
    scalar = singleton.scalar(42)
    assert ctypes.c_int64.from_address(singleton.shared_pointer(scalar)[0]).value == 42
    assert metalheap.stats("mps").live == full.nbytes
    assert singleton.total() == torch.mps.current_allocated_memory() == full.nbytes + 8
    singleton.raw_deallocate(scalar)
    assert singleton.size(scalar) == -1


def test_a_buffer_with_an_event_is_not_reused_in_flight():
    marked = new(4 * MIB).fill_(1)
    buffer = marked.data_ptr()
    assert singleton.record_event(buffer)
    del marked
    assert new(4 * MIB).data_ptr() != buffer
    torch.mps.synchronize()
    assert metalheap.stats("mps").in_flight == 0


def test_waiting_for_an_event():
    tensor = new(1000).fill_(1)
    assert not singleton.wait_for_event(tensor.data_ptr())
    singleton.record_event(tensor.data_ptr())
    assert singleton.wait_for_event(tensor.data_ptr())
    assert singleton.shared_pointer(tensor.data_ptr())[1] == 1


def test_headroom_counts_live_and_in_flight_but_not_the_cache():
    metalheap.set_memory_limit("64MiB", "mps")
    live = new(8 * MIB)
    new(16 * MIB).fill_(1)
    assert (singleton.low_limit(), singleton.headroom()) == (64 * MIB, 40)
    torch.mps.synchronize()
    singleton.free_inactive()
    assert singleton.headroom() == 64 - live.nbytes // MIB


def test_watermarks():
    working_set = torch.mps.recommended_max_memory()
    assert singleton.high_limit() == int(1.7 * working_set)
    torch.mps.set_per_process_memory_fraction(0.5)
    singleton.set_low_ratio(0.25)
    assert (singleton.high_limit(), singleton.low_limit()) == (working_set // 2, working_set // 4)
    with pytest.raises(RuntimeError, match="invalid low watermark ratio"):
        singleton.set_low_ratio(0.75)
    singleton.set_low_ratio(0)
    assert singleton.headroom() == 2**63 - 1
    metalheap.uninstall("mps")
    assert singleton.high_limit() == working_set // 2
    metalheap.install("mps")
    assert singleton.high_limit() == working_set // 2
    torch.mps.set_per_process_memory_fraction(1.7)
    singleton.set_low_ratio(1.4)


def test_format_size_is_torchs():
    assert singleton.format_size(3 * MIB) == "3.00 MiB"


def test_a_request_on_the_streams_queue_overshoots_and_the_next_one_flushes(gpu, stand_in):
    metalheap.set_memory_limit("32MiB", "mps")
    gpu(is_paused=True)
    new(24 * MIB).fill_(1)
    flushes, made = metalheap.stats("mps").flushes, []
    stand_in.stand_in_run_on_queue(ctypes.CFUNCTYPE(None)(lambda: made.append(new(16 * MIB))))
    stats = metalheap.stats("mps")
    assert (stats.flushes, stats.in_flight, stats.live) == (flushes, 24 * MIB, 16 * MIB)
    assert not stats.exceeding_system_ram
    threading.Timer(0.1, gpu).start()
    made.append(new(12 * MIB))
    stats = metalheap.stats("mps")
    assert stats.in_flight == 0 and stats.held <= 32 * MIB


def test_a_gpu_error_during_a_flush_reaches_the_caller(stand_in):
    """So little is in flight that only the limit makes a request wait."""
    metalheap.set_memory_limit("4MiB", "mps")
    new(3 * MIB).fill_(1)
    stand_in.stand_in_fail_next_wait()
    with pytest.raises(IndexError, match="out of bounds"):
        new(2 * MIB)
    assert new(2 * MIB).nbytes == 2 * MIB


def test_streams_do_not_share_busy_buffers(stand_in):
    stand_in.stand_in_set_stream(1)
    busy = new(3 * MIB).fill_(1).data_ptr()
    stand_in.stand_in_set_stream(0)
    assert new(3 * MIB).data_ptr() != busy


def test_record_stream_holds_a_buffer_for_its_other_stream(stand_in):
    source = new(4 * MIB).fill_(1)
    buffer = source.data_ptr()
    torch.mps.synchronize()
    stand_in.stand_in_set_stream(2)
    copy = source.clone()
    singleton.record_stream(source)
    stand_in.stand_in_set_stream(0)
    del source
    assert new(4 * MIB).fill_(2).data_ptr() != buffer
    torch.mps.empty_cache()
    assert copy.cpu().eq(1).all()


def test_threads_allocate_and_flush_at_once():
    metalheap.set_memory_limit("48MiB", "mps")
    ends = {}

    def work(mark):
        ends[mark] = [new(2 * MIB + n * 99_999).fill_(mark)[-4:].clone() for n in range(60)]

    threads = [threading.Thread(target=work, args=[mark]) for mark in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for mark in range(3):
        assert [end.tolist() for end in ends[mark]] == [[mark] * 4] * 60
    assert metalheap.stats("mps").flushes > 0


def test_a_pressure_warning_empties_the_cache_without_a_call():
    allocator = metalheap.Allocator("metal", idle_seconds=float("inf"))
    allocator.allocate(8 * MIB).free()
    assert allocator.stats().cached >= 8 * MIB
    ctypes.CDLL(None).mh_stand_in_warn_of_pressure()
    assert eventually(lambda: allocator.stats().held == 0)
