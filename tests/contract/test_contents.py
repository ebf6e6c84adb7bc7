"""Bytes, on devices whose memory the CPU can see."""

import ctypes
import gc
from concurrent.futures import Future

import numpy
import pytest

from support import MIB, present

VIEWS = {
    "memoryview": lambda buffer: numpy.asarray(memoryview(buffer)),
    "frombuffer": lambda buffer: numpy.frombuffer(buffer, "u1"),
    "dlpack": numpy.from_dlpack,
    "ndarray": lambda buffer: numpy.ndarray(len(buffer), "u1", buffer=buffer),
}


@pytest.fixture(params=present("host", "metal"))
def device(request):
    return request.param


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_keeps_its_memory_alive(make, view):
    heap = make()
    buffer = heap.allocate(3 * MIB)
    memoryview(buffer)[:] = bytes([7]) * len(buffer)
    array = VIEWS[view](buffer)
    buffer.free()
    del buffer
    heap.empty_cache()
    numpy.frombuffer(heap.allocate(3 * MIB), "u1")[:] = 9
    assert (array == 7).all()
    del array
    gc.collect()
    assert heap.stats().live == 0


def test_a_block_is_in_flight_until_its_future_is_done_and_its_views_are_gone(make):
    heap, future = make(), Future()
    buffer = heap.allocate(MIB)
    view = memoryview(buffer)
    buffer.free(after=future)
    future.set_result(None)
    assert heap.stats().in_flight == MIB
    view.release()
    assert heap.stats().in_flight == 0


def test_buffers_keep_their_bytes_through_moves_purges_and_paging(make):
    heap, arrays, random = make(memory_limit="24MiB"), {}, numpy.random.default_rng(0)
    for name in range(1, 250):
        arrays[name] = numpy.frombuffer(heap.allocate(int(2 ** random.uniform(0, 23))), "u1")
        arrays[name][:] = name
        if len(arrays) > 30:
            gone = random.choice(list(arrays))
            assert (arrays.pop(gone) == gone).all()
        if name % 50 == 0:
            heap.empty_cache()
    assert all((array == name).all() for name, array in arrays.items())
    assert heap.stats().peak_spilled > 0


@pytest.mark.parametrize("size", [64, 4 * MIB])
def test_poison_fills_new_and_freed_memory_with_nan(make, size):
    heap = make(poison=True)
    buffer = heap.allocate(size)
    for kind in ("f2", "f4", "f8"):
        assert numpy.isnan(numpy.frombuffer(buffer, kind)).all()
    array = numpy.frombuffer(buffer, "f4")
    array[:] = 1
    dangling = ctypes.c_float.from_address(array.ctypes.data)
    del array
    buffer.free()
    assert numpy.isnan(dangling.value)
