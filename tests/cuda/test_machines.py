"""Drivers and machines that only the stand-in can be here."""

import re

import pytest

from metalheap._sizes import parse_size
from metalheap._traces.verdict import _usable
from support import run_python

OVERFLOW = """
    import metalheap

    heap = metalheap.Allocator("cuda", memory_limit="16MiB")
    try:
        buffers = [heap.allocate(16 << 20) for _ in range(2)]
        print(heap.stats().spilled >> 20, "MiB paged")
    except metalheap.OutOfMemoryError as error:
        print(error)
"""


@pytest.mark.parametrize(
    ("machine", "outcome"),
    [
        ({"STANDIN_NUMA_RIGHTS": "0"}, "--cap-add SYS_NICE"),
        ({"STANDIN_NUMA_RIGHTS": "0", "STANDIN_PLAIN_HOST_PAGES": "1"}, "16 MiB paged"),
        ({"STANDIN_INTEGRATED": "1"}, "nowhere to page"),
    ],
)
def test_paging_works_or_says_why_not(standin, machine, outcome):
    assert outcome in run_python(OVERFLOW, env=standin | machine).stdout


@pytest.mark.parametrize(("device", "mebibytes"), [("host", 64), ("cuda", 4096), ("cuda", 81920)])
def test_a_verdict_assumes_the_reserve_that_the_device_keeps(standin, device, mebibytes):
    program = f"""
        import metalheap

        heap = metalheap.Allocator("{device}", permit_exceeding_system_ram=False)
        heap.allocate(heap.max_buffer_length)
    """
    machine = standin | {"STANDIN_MEBIBYTES": str(mebibytes)}
    message = run_python(program, env=machine, check=False).stderr
    sizes = re.search(r"Of (.*?) in all, .*? and (.*?) is in reserve", message).groups()
    total, reserve = (parse_size(size, 0) for size in sizes)
    assert total - _usable(device, total)[0] == pytest.approx(reserve, rel=0.01)


def test_a_gpu_that_shares_the_hosts_memory_is_bounded_by_it(standin):
    program = """
        import os, metalheap

        ram = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        assert 0 < metalheap.Allocator("cuda").stats().limit < ram
    """
    run_python(program, env=standin | {"STANDIN_INTEGRATED": "1", "STANDIN_MEBIBYTES": "99999999"})


@pytest.mark.parametrize(
    ("machine", "handle_types", "refusals"),
    [({"STANDIN_IMEX_CHANNEL": "1"}, 9, 0), ({}, 1, 1), ({"STANDIN_FILE_HANDLES": "0"}, 0, 1)],
)
def test_pages_have_every_handle_type_that_works(standin, machine, handle_types, refusals):
    program = """
        from ctypes import CDLL, byref, c_int, c_uint64 as word
        import metalheap

        driver, page, properties = CDLL("libcuda.so.1"), word(), (c_int * 16)()
        buffer = metalheap.Allocator("cuda").allocate(40 << 20)
        driver.cuMemRetainAllocationHandle(byref(page), word(buffer.address))
        driver.cuMemGetAllocationPropertiesFromHandle(properties, page)
        print(properties[1], driver.standin_calls(b"cuMemCreate") - 10)
    """
    assert run_python(program, env=standin | machine).stdout == f"{handle_types} {refusals}\n"


@pytest.mark.parametrize(
    "purge", ["heap.empty_cache", "lambda: heap.configure(idle_milliseconds=1)"]
)
def test_a_cached_request_does_not_wait_for_a_purge_to_unmap(standin, purge):
    program = f"""
        import ctypes, signal, threading
        from metalheap._native import NativeAllocator
        from support import MIB, eventually

        heap, driver = NativeAllocator("cuda"), ctypes.CDLL("libcuda.so.1")
        kept = heap.allocate(100)
        heap.free(heap.allocate(64 * MIB))
        heap.flush()
        driver.standin_stall_unmapping(1)
        threading.Thread(target={purge}).start()
        assert eventually(driver.standin_is_unmapping_stalled)
        signal.alarm(60)
        heap.free(heap.allocate(100))
        assert heap.stats()["held"] == 4 * MIB
        # New pages may go to the same addresses, so this has to wait.
        threading.Timer(0.2, driver.standin_stall_unmapping, [0]).start()
        heap.allocate(64 * MIB)
        heap.validate()
        assert driver.standin_mappings() == 17
    """
    run_python(program, env=standin)


def test_importing_torch_under_mig_leaves_the_driver_unstarted():
    """Under MIG, torch's count of the GPUs starts the driver."""
    program = """
        import pytest, torch, metalheap
        from metalheap._from_environment import start

        waiting = []
        torch.version.cuda, torch.cuda._lazy_call = "13.0", waiting.append
        torch.cuda.device_count = lambda: pytest.fail("the driver was started")
        start()
        assert len(waiting) == 1 and not metalheap.is_installed()
    """
    run_python(program, env={"CUDA_VISIBLE_DEVICES": "MIG-1", "METALHEAP_DEVICE": ""})
