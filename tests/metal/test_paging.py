"""Past physical RAM, without torch. On a Mac, run these alone: pytest -m beyond_ram tests/metal"""

import os

import numpy
import pytest

import metalheap

pytestmark = [pytest.mark.beyond_ram, pytest.mark.timeout(3600)]

RAM = int(os.environ.get("METAL_STAND_IN_RAM", 0)) or (
    os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
)
# 160 pieces make 1.25 times RAM.
PIECE, COUNT = RAM // 128 // 8 * 8, 160


def pattern(number):
    """Different in every word, and too noisy for macOS to compress in place of paging."""
    return numpy.random.default_rng(number).integers(1 << 64, size=PIECE // 8, dtype="u8")


def test_shared_buffers_hold_a_quarter_more_than_ram():
    allocator = metalheap.Allocator("metal")
    buffers = []
    for number in range(COUNT):
        buffers.append(allocator.allocate(PIECE))
        numpy.frombuffer(buffers[-1], "u8")[:] = pattern(number)
    stats = allocator.stats()
    assert stats.exceeding_system_ram
    assert stats.spilled >= stats.live - RAM > 0
    for number, buffer in enumerate(buffers):
        assert numpy.array_equal(numpy.frombuffer(buffer, "u8"), pattern(number))


def test_private_buffers_give_a_clean_error():
    allocator = metalheap.Allocator("metal", private_storage=True)
    buffers = []
    with pytest.raises(metalheap.OutOfMemoryError, match="private storage cannot page"):
        for _ in range(COUNT):
            buffers.append(allocator.allocate(PIECE))
    assert RAM // 4 < allocator.stats().live < RAM
    assert allocator.stats().spilled == 0
    buffers.pop().free()
    assert allocator.allocate(PIECE).nbytes == PIECE
    allocator.validate()
