"""What Allocator("metal") does beyond the contract."""

import os

import pytest

import metalheap
from support import GIB, MIB, run_python


def test_it_works_without_torch():
    run_python("""
        import sys, metalheap
        view = memoryview(metalheap.Allocator("metal").allocate(5))
        view[:] = b"metal"
        assert bytes(view) == b"metal" and "torch" not in sys.modules
    """)


def test_a_private_buffer_has_no_view():
    buffer = metalheap.Allocator("metal", private_storage=True).allocate(MIB)
    assert buffer.address != 0
    with pytest.raises(BufferError):
        memoryview(buffer)


def test_a_forked_child_gets_errors_and_leaves_the_parent_whole():
    run_python("""
        import os, metalheap, pytest
        allocator = metalheap.Allocator("metal")
        buffer = allocator.allocate(100)
        if os.fork() == 0:
            for use in (lambda: allocator.allocate(100), lambda: metalheap.Allocator("metal")):
                pytest.raises(RuntimeError, use).match("forked child: use the spawn method")
            del buffer, allocator
            os._exit(0)
        assert os.wait()[1] == 0
        buffer.free()
        allocator.validate()
    """)


def test_host_heaps_come_out_of_the_same_budget():
    """With as large a working set as RAM, only the shared budget can set the limit."""
    ram = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    run_python(
        """
        import sys, metalheap
        metal, host = metalheap.Allocator("metal"), metalheap.Allocator("host")
        whole = metal.stats().limit
        untouched = host.allocate(host.stats().limit // 2)
        assert metal.stats().limit <= min(whole, int(sys.argv[1]) - untouched.nbytes)
        del untouched, host
        assert metal.stats().limit == whole
        """,
        ram,
        env={"METAL_STAND_IN_RAM": str(ram + ram // 3 + GIB)},
    )
