"""What other libraries need of the CUDA device, on a real driver or the stand-in.

No test here reads the GPU's free memory, so they can run beside others.
"""

import ctypes
import os
import subprocess
import sys

import pytest

import metalheap
from support import MIB, why_absent

if reason := why_absent("cuda"):
    pytest.skip(f"{reason} (test_standin.py runs this on a stand-in)", allow_module_level=True)

AS_A_FILE = 1

IMPORTER = """
import ctypes, sys
from ctypes import byref, c_uint64 as word

driver, context, page, base = ctypes.CDLL("libcuda.so.1"), word(), word(), word()
size, contents = word(4 << 20), ctypes.create_string_buffer(4 << 20)
assert not driver.cuInit(0)
assert not driver.cuDevicePrimaryCtxRetain(byref(context), 0)
assert not driver.cuCtxPushCurrent_v2(context)
assert not driver.cuMemImportFromShareableHandle(byref(page), word(int(sys.argv[1])), 1)
assert not driver.cuMemAddressReserve(byref(base), size, size, word(), word())
assert not driver.cuMemMap(base, size, word(), page, word())
assert not driver.cuMemSetAccess(base, size, (ctypes.c_int * 3)(1, 0, 3), word(1))
assert not driver.cuMemcpyDtoH_v2(contents, base, size)
print(set(contents.raw))
"""


@pytest.mark.parametrize("is_spilled", [False, True])
def test_a_second_process_imports_an_exported_page(heap, gpu, is_spilled):
    heap.configure(memory_limit=4 * MIB)
    addresses = [heap.allocate(4 * MIB) for _ in range(1 + is_spilled)]
    assert heap.stats()["spilled"] == is_spilled * 4 * MIB
    gpu.fill(addresses[-1], 4 * MIB, 7)
    gpu.wait()
    page, file = gpu.make("cuMemRetainAllocationHandle", addresses[-1]), ctypes.c_int()
    gpu.call("cuMemExportToShareableHandle", ctypes.byref(file), page, AS_A_FILE, 0)
    gpu.call("cuMemRelease", page)
    command = [sys.executable, "-c", IMPORTER, str(file.value)]
    assert subprocess.check_output(command, pass_fds=[file.value], text=True) == "{7}\n"
    os.close(file.value)


def test_only_the_excess_of_a_large_block_pages(heap, gpu):
    heap.configure(memory_limit=64 * MIB)
    heap.allocate(8 * MIB)
    cache = heap.allocate(64 * MIB)
    assert heap.stats()["spilled"] == (8 + 4) * MIB  # One page is left for temporaries.
    heap.allocate(4 * MIB)
    assert heap.stats()["spilled"] == 12 * MIB
    gpu.fill(cache, 64 * MIB, 3)
    assert gpu.holds(cache, 64 * MIB, 3)
    heap.validate()
    heap.free(cache)
    heap.allocate(48 * MIB)
    assert (heap.stats()["held"], heap.stats()["spilled"]) == (60 * MIB, 0)


def test_the_excess_obeys_the_spill_limit(heap):
    heap.configure(memory_limit=64 * MIB, spill_limit=16 * MIB)
    with pytest.raises(metalheap.OutOfMemoryError, match="spill limit"):
        heap.allocate(80 * MIB)
    heap.allocate(76 * MIB)
    assert heap.stats()["peak_spilled"] == 16 * MIB


def test_a_dlpack_consumers_stream_waits_for_the_buffers_own(gpu):
    buffer, stream = metalheap.Allocator("cuda").allocate(MIB), gpu.stream()
    gpu.stall(0)
    gpu.fill(buffer.address, MIB, 1)
    buffer.__dlpack__(stream=stream)
    gpu.fill(buffer.address, MIB, 2, stream)
    assert gpu.holds(buffer.address, MIB, 2)


def test_a_buffer_is_not_reused_under_a_dlpack_consumers_stream(gpu):
    allocator, stream = metalheap.Allocator("cuda"), gpu.stream()
    first = allocator.allocate(MIB)
    first.__dlpack__(stream=stream)
    gpu.stall(stream)
    gpu.fill(first.address, MIB, 1, stream)
    gpu.call("cuStreamDestroy_v2", stream)
    first.free()
    second = allocator.allocate(MIB)
    gpu.fill(second.address, MIB, 2)
    gpu.call("cuStreamSynchronize", 0)
    assert gpu.holds(second.address, MIB, 2)


def test_a_dlpack_consumer_may_be_capturing(gpu):
    buffer, stream = metalheap.Allocator("cuda").allocate(MIB), gpu.stream()
    gpu.call("cuStreamBeginCapture_v2", stream, 0)
    buffer.__dlpack__(stream=stream)
    gpu.call("cuStreamEndCapture", stream, ctypes.byref(ctypes.c_void_p()))


@pytest.mark.parametrize(("stream", "error"), [(5, ValueError), ("default", TypeError)])
def test_a_dlpack_stream_that_is_none_of_the_drivers_is_refused(stream, error):
    buffer = metalheap.Allocator("cuda").allocate(MIB)
    for special in (None, -1, 0, 1, 2):
        buffer.__dlpack__(stream=special)
    with pytest.raises(error, match="stream"):
        buffer.__dlpack__(stream=stream)
