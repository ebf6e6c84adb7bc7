"""Jobs in a memory cgroup, where taking too much is death."""

import textwrap

import pytest

from benchmarks import cgroups
from support import MIB, run_python

PRELUDE = """
    import mmap, os, sys, numpy, metalheap
    from benchmarks.cgroups import join
    from host_forks import are_all, filled, fork, succeeded, waiting
    from host_probes import disk_used, path_behind
    from support import MIB, eventually

    folder = sys.argv[1]
    join(sys.argv[2])
"""


@pytest.fixture
def run(spill_dir):
    """Runs a program in 512 MiB, of which 128 are the reserve."""
    if reason := cgroups.why_absent():
        pytest.skip(reason)
    with cgroups.memory_cgroup(512 * MIB) as cgroup:
        prelude = textwrap.dedent(PRELUDE)
        yield lambda program: run_python(prelude + textwrap.dedent(program), spill_dir, cgroup)


def test_the_cache_leaves_room_for_an_array_in_every_step(run):
    run("""
        heap = metalheap.Allocator(spill_dir=folder)
        for step in range(6):
            filled(heap, 1, 300 * MIB)
            assert heap.stats().cached <= 64 * MIB
            array = numpy.ones(300 * MIB, "u1")
            assert eventually(lambda: heap.stats().limit < 100 * MIB)
            del array
        assert heap.stats().peak_spilled == 0
    """)


def test_a_job_that_cannot_page_goes_on_into_the_reserve_and_then_raises(run):
    run("""
        import pytest

        os.environ["XDG_CACHE_HOME"] = "/proc"
        heap, arrays = metalheap.Allocator(), []
        with pytest.raises(metalheap.OutOfMemoryError, match="/proc/metalheap cannot be used"):
            while True:
                arrays.append(filled(heap, 1))
        assert len(arrays) * 8 >= 464 and are_all(arrays, 1)
    """)


def test_state_that_is_rewritten_beside_workers_is_not_in_ram_twice(run):
    run("""
        heap = metalheap.Allocator(spill_dir=folder)
        data = filled(heap, 9, 40 * MIB)
        state = [filled(heap, 0, 20 * MIB) for _ in range(15)]

        def work():
            # What the parent has not written stays where it is quickest to read.
            is_shared = path_behind(data.ctypes.data + 20 * MIB) == ""
            return is_shared and are_all([data], 9) and are_all(state, epoch)

        for epoch in range(2):
            workers = [waiting(work) for _ in range(2)]
            for array in state:
                array += 1
            assert disk_used(folder) <= 310 * MIB
            assert all(finish() for finish in workers) and are_all(state, epoch + 1)
        assert heap.stats().peak_spilled == 0
        assert eventually(lambda: disk_used(folder) == 0)
    """)


def test_workers_that_only_read_cost_no_disk(run):
    run("""
        heap = metalheap.Allocator(spill_dir=folder)
        data = filled(heap, 9, 360 * MIB)
        finish = waiting(lambda: are_all([data], 9))
        other = numpy.ones(80 * MIB, "u1")
        assert not eventually(lambda: disk_used(folder) > 0, seconds=0.3)
        assert finish()
    """)


def test_a_child_can_rewrite_more_than_ram_holds(run):
    run("""
        heap = metalheap.Allocator(spill_dir=folder)
        state = [filled(heap, 1, 20 * MIB) for _ in range(30)]

        def train():
            for array in state:
                array += 1
            return are_all(state, 2)

        assert succeeded(fork(train)) and are_all(state, 1)
    """)


@pytest.mark.parametrize(("count", "has_worker"), [(24, False), (10, True)])
def test_one_operator_can_rewrite_mapped_weights_that_ram_cannot_hold(spill_dir, count, has_worker):
    """As a fused optimiser does. Each alone would fit. So would all ten, but not twice."""
    if reason := cgroups.why_absent():
        pytest.skip(reason)
    program = f"""
        import sys, tempfile, torch, metalheap
        from benchmarks.cgroups import join
        from host_forks import are_all, waiting
        from support import MIB

        torch.set_num_threads(1)
        metalheap._torch.load_backend("cpu").build()
        join(sys.argv[2])
        metalheap.install("cpu", spill_dir=sys.argv[1])
        with tempfile.NamedTemporaryFile(dir=sys.argv[1]) as file:
            file.truncate(16 * MIB)
            weights = [torch.from_file(file.name, size=4 * MIB) for _ in range({count})]
        torch._foreach_add_(weights, 1)
        finish = waiting(lambda: are_all(weights, 1)) if {has_worker} else lambda: True
        torch._foreach_add_(weights, 1)
        assert are_all(weights, 2) and finish()
    """
    with cgroups.memory_cgroup(256 * MIB) as cgroup:
        run_python(program, spill_dir, cgroup)
