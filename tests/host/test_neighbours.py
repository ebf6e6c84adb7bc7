"""Sharing the machine, and the process, with memory that is not ours."""

import pytest

from support import run_python


def test_a_burst_goes_back_to_the_system_without_a_call():
    run_python("""
        import numpy, metalheap
        from metalheap._bench.kernel import status_bytes
        from support import MIB, eventually

        heap, before = metalheap.Allocator(), status_bytes("VmRSS")
        burst = [heap.allocate(size) for size in [40 * MIB] * 10 + [3000] * 30000]
        for buffer in burst:
            numpy.frombuffer(buffer, "u1")[:] = 1
        assert status_bytes("VmRSS") > before + 480 * MIB
        del burst, buffer
        assert eventually(lambda: status_bytes("VmRSS") < before + 64 * MIB)
    """)


@pytest.mark.parametrize(("limit", "usage"), [("DATA", "VmData"), ("AS", "VmSize")])
def test_what_is_freed_under_a_limit_on_mappings_is_room_at_once(limit, usage):
    run_python(f"""
        import mmap, resource, metalheap
        from metalheap._bench.kernel import status_bytes
        from support import MIB

        heap = metalheap.Allocator(permit_exceeding_system_ram=False, idle_seconds=float("inf"))
        cap = status_bytes("{usage}") + 2048 * MIB
        resource.setrlimit(resource.RLIMIT_{limit}, (cap, cap))
        for _ in range(3):
            heap.allocate(1200 * MIB).free()
            mmap.mmap(-1, 1800 * MIB, mmap.MAP_PRIVATE).close()
    """)


def test_the_cache_is_shed_as_others_take_the_room():
    run_python("""
        import mmap, metalheap
        from host_probes import cap_data
        from support import MIB, eventually

        heap = metalheap.Allocator(idle_seconds=float("inf"))
        cap_data(2048 * MIB)
        heap.allocate(48 * MIB).free()
        assert heap.stats().cached == 48 * MIB
        other = mmap.mmap(-1, 1400 * MIB, mmap.MAP_PRIVATE)
        assert eventually(lambda: heap.stats().cached < 24 * MIB)
    """)


def test_a_cap_set_just_now_still_leaves_python_its_reserve():
    run_python("""
        import metalheap
        from host_probes import cap_data
        from support import MIB

        heap = metalheap.Allocator()
        cap_data(256 * MIB)
        buffers = [heap.allocate(4 * MIB) for _ in range(80)]
        assert len(bytearray(32 * MIB)) > 0 and heap.stats().spilled > 0
    """)


def test_nearly_all_of_an_address_limit_serves_as_paging_cannot_pass_it():
    run_python("""
        import resource, metalheap, pytest
        from metalheap._bench.kernel import status_bytes
        from support import MIB

        cap = status_bytes("VmSize") + 1024 * MIB
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        heap, buffers = metalheap.Allocator(), []
        with pytest.raises(metalheap.OutOfMemoryError, match="RLIMIT_AS"):
            while True:
                buffers.append(heap.allocate(8 * MIB))
        assert len(buffers) >= 98
        assert len(bytearray(8 * MIB)) > 0
        buffers.clear()
        memoryview(heap.allocate(500 * MIB))[-1] = 1
    """)


def test_moved_pages_do_not_pile_up_mappings():
    run_python("""
        import metalheap
        from host_probes import mappings
        from support import MIB

        # Sparse, since nothing is touched: half of these pages go, each from between two others.
        heap = metalheap.Allocator(permit_exceeding_system_ram=False)
        count = min(heap.stats().limit // (4 * MIB), 2000)
        before = len(list(mappings()))
        for _ in range(3):
            buffers = [heap.allocate(2 * MIB) for _ in range(count)]
            del buffers[::2]
            joined = heap.allocate(count * MIB // 2)
            assert len(list(mappings())) < before + count * 2
            del buffers, joined
        heap.empty_cache()
        assert len(list(mappings())) < before + 20
    """)
