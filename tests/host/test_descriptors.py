"""No file but ours is touched, whatever the program does with its descriptors."""

import platform
import re
import textwrap

import pytest

from support import run_python
from torch_forks import run_after_torch

PRELUDE = """
    import os, sys, metalheap
    from host_forks import are_all, filled, succeeded, waiting
    from support import MIB, eventually

    folder = sys.argv[1]

    def open_numbers():
        return {int(n) for n in os.listdir("/proc/self/fd") if os.path.exists(f"/proc/self/fd/{n}")}

    def take_over(numbers, contents):
        '''Puts a file of the program's at each. What it returns says if that is still as it was.'''
        own = os.open(path := f"{folder}/own", os.O_RDWR | os.O_CREAT)
        os.pwrite(own, contents, 0)
        for number in numbers:
            os.dup2(own, number)
        is_own = lambda number: os.path.samestat(os.fstat(number), os.fstat(own))
        return lambda: all(map(is_own, numbers)) and open(path, "rb").read() == contents
"""


def run(program, spill_dir, runner=run_python):
    return runner(textwrap.dedent(PRELUDE) + textwrap.dedent(program), spill_dir)


@pytest.mark.parametrize("opens_a_file", [False, True])
def test_a_warning_goes_into_no_file_when_stderr_is_closed(spill_dir, opens_a_file):
    program = f"""
        heap = metalheap.Allocator(memory_limit="2MiB", spill_dir=folder)
        saved = os.dup(2)
        os.close(2)
        if {opens_a_file}:
            assert os.open(folder + "/own", os.O_WRONLY | os.O_CREAT) == 2
        arrays = [filled(heap, 1) for _ in range(10)]
        size = os.fstat(2).st_size if 2 in open_numbers() else None
        os.dup2(saved, 2)
        assert are_all(arrays, 1) and size == (0 if {opens_a_file} else None)
    """
    run(program, spill_dir)


def test_paging_and_forking_go_on_when_the_programs_files_take_our_numbers(spill_dir):
    program = """
        heap = metalheap.Allocator(memory_limit="2MiB", spill_dir=folder)
        before = open_numbers()
        arrays = [filled(heap, 1) for _ in range(4)]
        first = waiting(lambda: are_all(arrays, 1))
        is_file = lambda number: os.path.isfile(f"/proc/self/fd/{number}")
        ours = set(filter(is_file, open_numbers() - before))
        assert len(ours) == 2, "the spill file and its snapshot"
        is_untouched = take_over(ours, b"x" * 40 * MIB)

        del arrays[:3]
        heap.empty_cache()
        assert heap.stats().spilled == 8 * MIB
        arrays += [filled(heap, 1) for _ in range(6)]
        second = waiting(lambda: are_all(arrays, 1) and is_untouched())
        for array in arrays:
            array += 1
        assert first() and second() and are_all(arrays, 2)
        del array, arrays, heap
        assert is_untouched()
    """
    run(program, spill_dir)


def test_the_background_thread_never_takes_a_number_from_the_program(spill_dir):
    if [int(part) for part in re.findall(r"\d+", platform.release())[:2]] < [5, 9]:
        pytest.skip("a thread can have descriptors of its own only from Linux 5.9")
    program = """
        import mmap, time

        heap = metalheap.Allocator()
        kept = filled(heap, 1, 64 * MIB)
        lowest = os.dup(0)
        os.close(lowest)
        for _ in range(200):
            # So that it keeps looking at the size of the process.
            heap.allocate(MIB).free()
            mmap.mmap(-1, 4096).write(b"!")
            until = time.monotonic() + 0.005
            while time.monotonic() < until:
                assert os.dup(0) == lowest
                os.close(lowest)
    """
    run(program, spill_dir)


def test_adopted_weights_and_a_recording_leave_the_programs_files_alone(spill_dir):
    program = """
        import pytest, torch

        torch.set_num_threads(1)
        torch.save([torch.ones(2 * MIB) for _ in range(4)], path := f"{folder}/weights")
        metalheap.install("cpu", memory_limit="4MiB", spill_dir=folder)
        load = lambda: [weight.add_(1).numpy() for weight in torch.load(path, mmap=True)]
        before = open_numbers()
        with pytest.raises(OSError, match="trace.csv"), metalheap.record(f"{folder}/trace.csv"):
            weights = load()
            is_kept = lambda number: os.readlink(f"/proc/self/fd/{number}").startswith(folder)
            ours = set(filter(is_kept, open_numbers() - before))
            assert len(ours) == 3, "the trace, its scratch file and the adopted weights"
            is_untouched = take_over(ours, b"x" * 40 * MIB)
            weights += load()
            # More events than wait in memory.
            sum(torch.UntypedStorage(64).nbytes() for _ in range(100_000))
        finish = waiting(lambda: are_all(weights, 2))
        for weight in weights:
            weight += 1
        assert finish() and are_all(weights, 3)
        del weight, weights
        metalheap.empty_cache()
        assert is_untouched()
    """
    run(program, spill_dir, run_after_torch)
