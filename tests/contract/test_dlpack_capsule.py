"""The capsule that CUDA buffers export. Made for host memory, it can be checked with no GPU."""

from types import SimpleNamespace

import numpy

from metalheap._native import DLPACK_CPU, Memory, NativeAllocator


def test_the_capsule_describes_the_bytes_and_owns_them_until_its_consumer_is_done():
    heap = NativeAllocator("host")
    memory = Memory(heap, 1000)
    address, capsules = memory.address, [memory.to_dlpack(DLPACK_CPU, 0)]
    del memory
    array = numpy.from_dlpack(SimpleNamespace(__dlpack__=lambda **options: capsules.pop()))
    assert (array.ctypes.data, array.shape, array.dtype) == (address, (1000,), numpy.uint8)
    assert heap.stats()["live"] == 1000
    del array
    assert heap.stats()["live"] == 0


def test_a_capsule_that_nobody_takes_frees_its_memory():
    heap = NativeAllocator("host")
    capsule = Memory(heap, 1000).to_dlpack(DLPACK_CPU, 0)
    assert heap.stats()["live"] == 1000
    del capsule
    assert heap.stats()["live"] == 0
