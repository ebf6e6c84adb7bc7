"""A fork is a snapshot, of spilled memory too."""

import subprocess
import textwrap
from pathlib import Path

import pytest

from support import build_c_program, run_python
from torch_forks import run_after_torch

PRELUDE = """
    import ctypes, os, resource, sys, numpy, metalheap
    from host_forks import are_all, filled, fork, succeeded, waiting
    from host_probes import cap_data, disk_used, path_behind
    from support import MIB, eventually

    folder = sys.argv[1]

    def spilling(**settings):
        return metalheap.Allocator(memory_limit="2MiB", spill_dir=folder, **settings)
"""


def run(program, spill_dir, runner=run_python):
    return runner(textwrap.dedent(PRELUDE) + textwrap.dedent(program), spill_dir)


@pytest.mark.parametrize("is_capped", [False, True])
def test_neither_side_sees_what_the_other_does_after_a_fork(spill_dir, is_capped):
    program = f"""
        heap = spilling(poison=True)
        arrays = [filled(heap, 1, size) for size in (70 * MIB, 8 * MIB, 3 * MIB, 5000, 100)]
        if {is_capped}:
            cap_data(32 * MIB)

        def child():
            saw = are_all(arrays, 1)
            for array in arrays:
                array += 8
            del arrays[2]
            own = [filled(heap, 7) for _ in range(2)]
            heap.empty_cache()
            heap.validate()
            return saw and are_all(arrays, 9) and are_all(own, 7)

        finish = waiting(child)
        for array in arrays:
            array += 1
        del arrays[1]
        assert heap.stats().in_flight == 0
        heap.empty_cache()
        arrays.append(filled(heap, 2))
        assert finish() and are_all(arrays, 2)
        heap.validate()
    """
    assert "fork" not in run(program, spill_dir).stderr


@pytest.mark.parametrize("is_capped", [False, True])
def test_a_grandchild_has_a_snapshot_of_its_own(spill_dir, is_capped):
    program = f"""
        heap = spilling()
        array = filled(heap, 1, 70 * MIB)
        if {is_capped}:
            cap_data(32 * MIB)

        def child():
            array.fill(2)
            own = filled(heap, 2)
            finish = waiting(lambda: are_all([array, own], 2))
            array.fill(3)
            own.fill(3)
            return finish() and are_all([array, own], 3)

        finish = waiting(child)
        array.fill(4)
        assert finish() and are_all([array], 4)
    """
    run(program, spill_dir)


def test_workers_share_one_copy_until_a_byte_changes_and_give_it_back(spill_dir):
    program = """
        heap = spilling()
        array = filled(heap, 1, 70 * MIB)
        expected, workers, (hear, tell) = 1, [], os.pipe()

        def work():
            os.write(tell, path_behind(array.ctypes.data).encode() + b"\\n")
            return array[35 * MIB] == expected

        for writes in (False, False, False, True, False, True):
            array.sum()
            if writes:
                array[35 * MIB] = expected = expected + 2
            workers.append(waiting(work))
        assert all(finish() for finish in workers)
        copies = os.read(hear, 4096).splitlines()
        assert [copies.index(each) for each in copies] == [0, 0, 0, 3, 3, 5], copies

        assert succeeded(fork(lambda: True))
        # With no call that would look for it.
        assert eventually(lambda: disk_used(folder) <= heap.stats().spilled + MIB)
    """
    run(program, spill_dir)


def test_a_cache_that_goes_back_between_two_forks_is_no_write(spill_dir):
    program = """
        heap = spilling(idle_seconds=0.05)
        array, freed = filled(heap, 1), filled(heap, 1, 32 * MIB)
        hear, tell = os.pipe()
        work = lambda: os.write(tell, path_behind(array.ctypes.data).encode() + b"\\n")
        first = waiting(work)
        del freed
        assert eventually(lambda: heap.stats().cached == 0)
        assert succeeded(fork(work)) and first()
        assert len(set(os.read(hear, 4096).splitlines())) == 1
        assert eventually(lambda: disk_used(folder) <= 9 * MIB)
    """
    run(program, spill_dir)


def test_a_child_keeps_none_of_its_parents_disk(spill_dir):
    program = """
        from host_probes import mappings

        heap = spilling()
        array, freed = filled(heap, 1), filled(heap, 1, 64 * MIB)
        del freed
        original = path_behind(array.ctypes.data)
        assert succeeded(fork(lambda: original not in [path for *_, path in mappings()]))
        assert succeeded(fork(lambda: disk_used(folder) < 10 * MIB))
        assert path_behind(array.ctypes.data) == original
    """
    run(program, spill_dir)


@pytest.fixture(scope="module")
def writers(tmp_path_factory):
    source = Path(__file__).with_name("fork_beside_writers.c")
    return build_c_program(source, tmp_path_factory.mktemp("writers"))


@pytest.mark.parametrize("setting", ["plain", "closed", "capped"])
def test_a_fork_beside_threads_that_write_is_of_one_moment(writers, spill_dir, setting):
    result = subprocess.run([writers, spill_dir, setting], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_a_child_sees_a_write_made_just_before_its_fork(spill_dir):
    program = """
        # Handlers run from the last registered, so this one comes after the allocator's.
        write = ctypes.CFUNCTYPE(None)(lambda: array.fill(2))
        ctypes.CDLL(None)["__register_atfork"](write, None, None, None)
        array = filled(spilling(), 1)
        finish = waiting(lambda: are_all([array], 2))
        assert are_all([array], 2)
        array.fill(3)
        assert finish()
    """
    run(program, spill_dir)


def test_with_no_disk_the_snapshot_is_in_ram(spill_dir):
    program = """
        os.mkdir(folder := folder + "/gone")
        array = filled(spilling(), 1, 70 * MIB)
        os.rmdir(folder)
        os.symlink("nowhere/at/all", folder)
        finish = waiting(lambda: are_all([array], 1) and "memfd" in path_behind(array.ctypes.data))
        array.fill(2)
        assert finish()
    """
    run(program, spill_dir)


def test_with_no_room_a_fork_raises_and_a_native_child_stops(spill_dir):
    program = """
        import pytest

        heap = spilling()
        array = filled(heap, 1)
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4 * MIB, usual[1]))
        for call in (os.fork, os.forkpty):
            with pytest.raises(OSError, match=f"own copy of 8 MiB.*{folder}"):
                call()
        if (child := ctypes.PyDLL(None).fork()) == 0:
            os._exit(0)
        assert not succeeded(child) and are_all([array], 1)
        array.fill(2)
        heap.validate()

        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        assert succeeded(fork(lambda: are_all([array], 2)))
    """
    errors = run(program, spill_dir).stderr
    assert errors.count("metalheap: error: a forked child needs its own copy") == 1


def test_forking_while_other_threads_allocate_and_end_never_hangs(spill_dir):
    program = """
        import threading

        heap = metalheap.Allocator(memory_limit="16MiB", spill_dir=folder)
        spilled = filled(heap, 1, 18 * MIB)

        def churn():
            kept = [heap.allocate(size) for size in (64, 5000, MIB, 6 * MIB, 12 * MIB)]
            heap.empty_cache()

        def serve():
            while True:
                (thread := threading.Thread(target=churn, daemon=True)).start()
                thread.join()

        def child():
            arrays = [filled(heap, 1, size) for size in (64, MIB, 20 * MIB)]
            heap.validate()
            return are_all([spilled, *arrays], 1)

        for _ in range(2):
            threading.Thread(target=serve, daemon=True).start()
        assert all(succeeded(fork(child)) for _ in range(20))
        os._exit(0)
    """
    run(program, spill_dir)


def test_a_child_returns_its_own_idle_cache(spill_dir):
    program = """
        heap = metalheap.Allocator(idle_seconds=0.2)
        filled(heap, 1)
        is_returned = lambda: eventually(lambda: heap.stats().held == 0)
        assert succeeded(fork(lambda: len(filled(heap, 2, MIB)) and is_returned()))
    """
    run(program, spill_dir)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_waiting_worker_keeps_no_cache(tmp_path, method):
    script = tmp_path / "workers.py"
    script.write_text(
        textwrap.dedent("""
            import multiprocessing, sys, metalheap
            from support import MIB, eventually

            heap = metalheap.Allocator(idle_seconds=1000)

            def work():
                heap.allocate(64 * MIB).free()
                assert eventually(lambda: heap.stats().held == 0)

            if __name__ == "__main__":
                heap.allocate(64 * MIB).free()
                worker = multiprocessing.get_context(sys.argv[1]).Process(target=work)
                worker.start()
                worker.join()
                assert worker.exitcode == 0 and heap.stats().held == 64 * MIB
        """)
    )
    run_python(f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')", method)


def test_torchs_workers_read_and_write_spilled_tensors_and_adopted_weights(spill_dir):
    program = """
        import torch
        from torch.utils.data import DataLoader

        torch.set_num_threads(1)
        torch.save([torch.ones(4 * MIB) for _ in range(6)], path := f"{folder}/weights")
        metalheap.install("cpu", memory_limit="16MiB", spill_dir=folder)
        weights = [weight.add_(1) for weight in torch.load(path, mmap=True)]
        tensors = [*weights, torch.full((8 * MIB,), 2.0)]
        arrays = [tensor.numpy() for tensor in tensors]
        in_files = [each for each in arrays if "deleted" in path_behind(each[MIB:].ctypes.data)]
        assert len(in_files) >= 6

        class Doubling:
            def __len__(self):
                return len(in_files)

            def __getitem__(self, index):
                in_files[index] *= 2
                return torch.tensor([in_files[index].min(), in_files[index].max()])

        for value in (2, 3, 4):
            if value == 4:
                cap_data(64 * MIB)
            batches = iter(DataLoader(Doubling(), None, num_workers=2, prefetch_factor=1))
            for array in arrays:
                array += 1
            assert [each.tolist() for each in batches] == [[2 * value] * 2] * len(in_files)
            assert are_all(arrays, value + 1)
    """
    run(program, spill_dir, run_after_torch)
