"""RAM follows what is touched, and the cache gives way to the rest of the process."""

import sys
import textwrap
from pathlib import Path

import pytest

from support import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's /proc")

HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")
needs_huge_pages = pytest.mark.skipif(
    not HUGE_PAGES.exists() or "[never]" in HUGE_PAGES.read_text(), reason="no huge pages here"
)
PRELUDE = """
    import mmap, numpy, metalheap
    from metalheap._bench.kernel import status_bytes
    from support import KIB, MIB, eventually

    heap, base = metalheap.Allocator(idle_seconds=float("inf")), status_bytes("RssAnon")

    def block(size):
        return numpy.frombuffer(heap.allocate(size), "u1")

    def grown():
        return status_bytes("RssAnon") - base

    def asks_for_huge_pages(address):
        for line in open("/proc/self/smaps"):
            first = line.split()[0]
            if not first.endswith(":"):
                start, end = (int(bound, 16) for bound in first.split("-"))
            elif first == "VmFlags:" and start <= address < end:
                return "hg" in line.split()
"""


def run(program):
    run_python(textwrap.dedent(PRELUDE) + textwrap.dedent(program) + "heap.validate()")


def test_a_sparsely_written_block_takes_ram_only_where_it_is_written():
    run("""
        cache = [block(128 * MIB).reshape(64, -1) for _ in range(8)]
        for number, layer in enumerate(cache, 1):
            layer[:, : 16 * KIB] = number
        assert heap.stats().held == 1024 * MIB and grown() < 32 * MIB
        assert [layer[:, : 16 * KIB].min() for layer in cache] == list(range(1, 9))
    """)


@needs_huge_pages
def test_a_program_that_writes_densely_has_huge_pages_asked_for():
    run("""
        first = block(128 * MIB)
        assert not asks_for_huge_pages(first.ctypes.data + 64 * MIB)
        first[: 16 * MIB] = 1
        assert eventually(lambda: asks_for_huge_pages(first.ctypes.data + 64 * MIB))
    """)


@needs_huge_pages
def test_an_operators_output_has_huge_pages_from_the_start_and_an_empty_tensor_does_not():
    run("""
        import resource, torch

        # Near enough to the limit for operators to be watched.
        metalheap.install("cpu", memory_limit="400MiB")
        torch.set_num_threads(1)
        torch.ones(1024)
        reserved = torch.empty(32 * MIB)
        assert not asks_for_huge_pages(reserved.data_ptr() + 64 * MIB)
        del reserved
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        output = torch.ones(40 * MIB)
        assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 256
        assert asks_for_huge_pages(output.data_ptr() + 64 * MIB)
    """)


@pytest.mark.parametrize("size", [8 << 10, 300 << 10])
def test_the_gaps_between_survivors_go_back(size):
    run(f"""
        blocks = [block({size}) for _ in range(256 * MIB // {size})]
        for number, each in enumerate(blocks):
            each[:] = number % 251
        del each
        blocks = blocks[::20]
        heap.empty_cache()
        assert grown() < 64 * MIB
        assert all((each == 20 * number % 251).all() for number, each in enumerate(blocks))
    """)


@pytest.mark.parametrize("kind", ["MAP_PRIVATE", "MAP_SHARED"])
def test_the_cache_gives_way_as_the_rest_of_the_process_grows(kind):
    run(f"""
        block(400 * MIB)[:] = 1
        assert heap.stats().cached == 400 * MIB
        other = numpy.frombuffer(mmap.mmap(-1, 300 * MIB, mmap.{kind}), "u1")
        other[:] = 1
        assert eventually(lambda: heap.stats().cached < 180 * MIB)
    """)
