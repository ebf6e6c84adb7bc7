"""Forking, with spilled memory too."""

import sys
import textwrap

import pytest

from support import run_python

PRELUDE = """
    import os, resource, signal, sys, time, numpy, metalheap
    from host_probes import cap_data, disk_used
    from support import MIB, eventually

    folder = sys.argv[1]

    def filled(heap, value, size=8 * MIB):
        array = numpy.frombuffer(heap.allocate(size), "u1")
        array[:] = value
        return array

    def fork(child):
        if (process := os.fork()) == 0:
            is_right = False
            try:
                is_right = child()
            finally:
                os._exit(0 if is_right else 1)
        return process

    def succeeded(process):
        return os.waitpid(process, 0)[1] == 0

    def waiting(child):
        '''Forks now. What it returns lets the child run, and says whether it succeeded.'''
        process = fork(lambda: signal.sigwait([signal.SIGUSR1]) and child())
        return lambda: os.kill(process, signal.SIGUSR1) or succeeded(process)

    def too_large_to_copy(**settings):
        '''An allocator whose children must share its spill files, and what makes it so.'''
        heap = metalheap.Allocator(memory_limit="2MiB", spill_dir=folder, **settings)
        return heap, heap.allocate(66 * MIB)

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
"""


def run(program, spill_dir):
    return run_python(textwrap.dedent(PRELUDE) + textwrap.dedent(program), spill_dir)


@pytest.mark.parametrize("is_copied", [True, False])
def test_a_child_cannot_damage_the_parents_spilled_memory(spill_dir, is_copied):
    program = f"""
        heap, ballast = too_large_to_copy(poison=True)
        if {is_copied}:
            ballast.free()
        arrays = [filled(heap, 1), filled(heap, 2)]
        filled(heap, 3)

        def child():
            saw = (arrays[0] == 1).all()
            arrays[0][:] = 9
            del arrays[1]
            own = [filled(heap, 8) for _ in range(3)]
            heap.empty_cache()
            heap.validate()
            return saw and (arrays[0] == 9).all() and all((array == 8).all() for array in own)

        assert succeeded(fork(child))
        assert (arrays[0] == 1).all() and (arrays[1] == 2).all()
    """
    run(program, spill_dir)


@pytest.mark.parametrize("reader", ["child", "grandchild"])
def test_the_parent_quarantines_what_a_descendant_can_read(spill_dir, reader):
    program = f"""
        heap, ballast = too_large_to_copy(poison=True)
        array = filled(heap, 1)
        (wait, go), (hear, tell) = os.pipe(), os.pipe()

        def read():
            os.read(wait, 1)
            return os.write(tell, b"right" if (array == 1).all() else b"wrong")

        process = fork(read if "{reader}" == "child" else lambda: fork(read))
        os.close(tell)
        if "{reader}" == "grandchild":
            assert succeeded(process)
        del array
        heap.empty_cache()
        filled(heap, 2)
        assert heap.stats().in_flight == 8 * MIB
        heap.validate()
        os.write(go, b"x")
        assert os.read(hear, 5) == b"right"
        ballast.free()
        assert eventually(lambda: heap.empty_cache() or heap.stats().held == disk_used(folder) == 0)
    """
    run(program, spill_dir)


def test_overlapping_generations_of_workers_do_not_grow_the_spill(spill_dir):
    program = """
        heap, ballast = too_large_to_copy()
        workers = []
        for epoch in range(12):
            array = filled(heap, epoch)
            workers.append(waiting(lambda: (array == epoch).all()))
            del array
            filled(heap, 99)
            if len(workers) > 1:
                assert workers.pop(0)()
            assert heap.stats().in_flight == 8 * MIB
        assert workers.pop()() and heap.stats().peak_spilled == (66 + 3 * 8) * MIB
    """
    run(program, spill_dir)


def test_a_child_is_followed_without_file_descriptors(spill_dir):
    program = """
        heap, ballast = too_large_to_copy(poison=True, idle_seconds=0.2)
        array = filled(heap, 1)
        usual = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, usual[1]))

        def child():
            os.closerange(3, 1000)
            os.kill(os.getpid(), signal.SIGSTOP)
            return (array == 1).all()

        process = fork(child)
        os.waitpid(process, os.WUNTRACED)
        resource.setrlimit(resource.RLIMIT_NOFILE, usual)
        del array, ballast
        assert heap.stats().in_flight == 74 * MIB
        os.kill(process, signal.SIGCONT)
        assert succeeded(process)
        # With no call that would look for it.
        assert eventually(lambda: disk_used(folder) == 0)
    """
    run(program, spill_dir)


def test_a_child_sees_the_values_of_its_fork_or_one_warning_says_that_it_may_not(spill_dir):
    program = """
        heap = metalheap.Allocator(memory_limit="2MiB", spill_dir=folder, poison=True)
        arrays = [filled(heap, 1, size) for size in (8 * MIB, 4 * MIB, 3 * MIB, 5000, 100)]
        finish = waiting(lambda: all((array == 1).all() for array in arrays))
        for array in arrays:
            array += 1
        del arrays[1]
        assert heap.stats().in_flight == 0 and finish()
        assert all((array == 2).all() for array in arrays)

        print("too large", file=sys.stderr, flush=True)
        ballast = heap.allocate(66 * MIB)
        assert all(succeeded(fork(lambda: True)) for _ in range(3))
    """
    before, after = run(program, spill_dir).stderr.split("too large")
    assert (before.count("spawn method"), after.count("spawn method")) == (0, 1)


def test_scattered_spilled_blocks_cost_a_child_few_mappings(spill_dir):
    program = """
        from host_probes import mappings

        heap = metalheap.Allocator(memory_limit="2MiB", spill_dir=folder)
        rows = [heap.allocate(8192) for _ in range(8000)][::2]
        before = len(list(mappings()))

        def child():
            for row in rows:
                memoryview(row)[-1] = 7
            return len(list(mappings())) < before + 2100

        assert succeeded(fork(child)) and not any(memoryview(row)[-1] for row in rows)
    """
    run(program, spill_dir)


def test_forking_while_other_threads_allocate_never_hangs(spill_dir):
    program = """
        import threading

        heap = metalheap.Allocator(memory_limit="16MiB", spill_dir=folder)

        def churn():
            while True:
                kept = [heap.allocate(size) for size in (64, 5000, MIB, 6 * MIB, 12 * MIB)]
                heap.empty_cache()

        def child():
            arrays = [filled(heap, 4, size) for size in (64, MIB, 20 * MIB)]
            heap.validate()
            return all((array == 4).all() for array in arrays)

        for _ in range(2):
            threading.Thread(target=churn, daemon=True).start()
        assert all(succeeded(fork(child)) for _ in range(30))
    """
    run(program, spill_dir)


def test_a_child_returns_its_own_idle_cache(spill_dir):
    program = """
        heap = metalheap.Allocator(idle_seconds=0.2)
        filled(heap, 1)
        is_returned = lambda: eventually(lambda: heap.stats().held == 0)
        assert succeeded(fork(lambda: len(filled(heap, 2)) and is_returned()))
    """
    run(program, spill_dir)


def test_workers_read_a_spilled_dataset_under_an_enforced_cap(spill_dir):
    program = """
        import torch
        from torch.utils.data import DataLoader, TensorDataset

        metalheap.install("cpu", spill_dir=folder)
        cap_data(400 * MIB)
        data = torch.empty(128, MIB, dtype=torch.int32).copy_(torch.arange(128).view(-1, 1))
        assert metalheap.stats().spilled >= 512 * MIB
        rows = TensorDataset(data)
        loader = DataLoader(rows, None, num_workers=2, multiprocessing_context="fork")
        assert [row.aminmax() for (row,) in loader] == [(index, index) for index in range(128)]
    """
    run(program, spill_dir)


@pytest.mark.skipif(sys.platform != "linux", reason="it calls glibc's __register_atfork")
def test_a_child_sees_a_write_made_just_before_its_fork(spill_dir):
    program = """
        import ctypes

        # Handlers run from the last registered, so this one comes after the allocator's.
        write = ctypes.CFUNCTYPE(None)(lambda: array.fill(2))
        ctypes.CDLL(None)["__register_atfork"](write, None, None, None)
        heap = metalheap.Allocator(memory_limit="2MiB", spill_dir=folder)
        array = filled(heap, 1)
        assert heap.stats().spilled
        finish = waiting(lambda: (array == 2).all())
        array.fill(3)
        assert finish()
    """
    run(program, spill_dir)
