"""Jobs that are larger than the RAM they may have."""

import re
import shutil
import signal
import stat
from pathlib import Path

import numpy
import pytest

import metalheap
from benchmarks.paging.eviction import evict, spill_files
from host_probes import disk_used, path_behind
from support import GIB, MIB, eventually, run_python
from torch_forks import run_after_torch

FOUR_TIMES_THE_CAP = """
    import sys, numpy, metalheap
    from benchmarks.paging.eviction import evict
    from host_probes import cap_data, disk_used, path_behind, resident_bytes
    from metalheap._bench.kernel import status_bytes

    route, folder = sys.argv[1:]
    if route == "allocator":
        heap = metalheap.Allocator("host", spill_dir=folder)
        new = lambda size: numpy.frombuffer(heap.allocate(size), "i8")
    else:
        import torch
        if route == "torch":
            metalheap.install("cpu", spill_dir=folder)
        new = lambda size: torch.empty(size // 8, dtype=torch.int64).numpy()

    # A quarter of the cap is the reserve, and some room must be left beside it.
    size, cap = 16 << 20, cap_data(max(256 << 20, status_bytes("VmData") // 3 + (64 << 20)))
    ramp = numpy.arange(size // 8)
    arrays = [numpy.add(ramp, index, out=new(size)) for index in range(4 * cap // size + 1)]

    spilled = [array for array in arrays if path_behind(array.ctypes.data).startswith(folder)]
    assert len(spilled) * size >= 3 * cap and len(spilled) < len(arrays)
    evict(folder)
    assert disk_used(folder) >= len(spilled) * size
    assert sum(resident_bytes(array.ctypes.data, size) for array in spilled[::8]) == 0
    assert all((array - index == ramp).all() for index, array in enumerate(arrays))
"""
# Idle thread pools would only add to the cap, and so to the bytes written.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@pytest.mark.parametrize("route", ["allocator", "torch"])
def test_four_times_an_enforced_cap_is_written_and_verified(route, spill_dir):
    result = run_python(FOUR_TIMES_THE_CAP, route, spill_dir, env=ONE_THREAD)
    assert result.stderr.count("paging to") == 1
    assert "that RLIMIT_DATA leaves it" in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert list(spill_dir.iterdir()) == []


@pytest.mark.parametrize(
    ("route", "error"),
    [
        ("stock", "can't allocate memory"),
        ("torch", "torch.OutOfMemoryError"),
        ("allocator", "metalheap.OutOfMemoryError"),
    ],
)
def test_the_same_program_fails_without_paging(route, error, spill_dir):
    off = {"METALHEAP_PERMIT_EXCEEDING_SYSTEM_RAM": "0", **ONE_THREAD}
    result = run_python(FOUR_TIMES_THE_CAP, route, spill_dir, env=off, check=False)
    assert result.returncode == 1
    assert error in result.stderr


def test_the_file_is_private_and_freed_ranges_are_reused_then_discarded(spill_dir):
    heap = metalheap.Allocator(memory_limit="2MiB", spill_dir=spill_dir, idle_seconds=0.3)
    kept = heap.allocate(8 * MIB)
    for _ in range(20):
        numpy.frombuffer(heap.allocate(32 * MIB), "u1")[:] = 1
    assert heap.stats().peak_spilled == 40 * MIB
    assert [stat.S_IMODE(file.stat().st_mode) for file in spill_files(spill_dir)] == [0o600]
    assert eventually(lambda: disk_used(spill_dir) <= len(kept) + MIB)


def test_adopted_weights_that_have_gone_leave_the_disk_and_the_spill_limit(spill_dir):
    program = """
        import sys, torch, metalheap
        from host_probes import disk_used, path_behind
        from support import MIB

        folder = sys.argv[1]
        torch.save(torch.ones(2 * MIB), path := f"{folder}/weight")
        metalheap.install("cpu", memory_limit="4MiB", spill_limit="64MiB", spill_dir=folder)
        kept = torch.load(path, mmap=True).mul_(2)
        for _ in range(10):
            weight = torch.load(path, mmap=True).mul_(2)
            assert "deleted" in path_behind(weight[MIB:].data_ptr())
        del weight
        large = torch.ones(13 * MIB)
        assert disk_used(folder) <= 66 * MIB and kept.min() == 2 == kept.max()
    """
    run_after_torch(program, spill_dir)


@pytest.mark.parametrize(("requests", "warned_at"), [(5, []), (400, ["64", "128", "256"])])
def test_a_rise_too_long_for_one_step_is_warned_of(spill_dir, capfd, requests, warned_at):
    heap = metalheap.Allocator(memory_limit="64MiB", spill_limit="1GiB", spill_dir=spill_dir)
    kept = []
    for _ in range(170):
        step = [heap.allocate(2 * MIB) for _ in range(5)]
        kept.append(step.pop(0))
        step += [heap.allocate(64) for _ in range(requests - 5)]
        step.clear()
    first, *later = capfd.readouterr().err.splitlines()
    assert first == (
        "metalheap: the job needs more than its 64 MiB limit, so it is paging to the disk under "
        f"{spill_dir}."
    )
    assert [re.search(r"(\d+) MiB is paged", line)[1] for line in later] == warned_at
    assert all("grown steadily" in line and "--explain" in line for line in later)
    kept.clear()


def test_dead_bytes_are_not_read_back_from_disk(spill_dir):
    heap = metalheap.Allocator(memory_limit="2MiB", spill_dir=spill_dir)
    numpy.frombuffer(heap.allocate(8 * MIB), "u1")[:] = 1
    evict(spill_dir)
    reused = numpy.frombuffer(heap.allocate(8 * MIB), "u1")
    assert disk_used(spill_dir) >= 8 * MIB
    assert not reused.any()


def test_nothing_stays_on_disk_after_kill_9(spill_dir):
    program = """
        import os, sys, metalheap
        buffer = metalheap.Allocator(memory_limit="2MiB", spill_dir=sys.argv[1]).allocate(32 << 20)
        os.kill(os.getpid(), 9)
    """
    assert run_python(program, spill_dir, check=False).returncode == -signal.SIGKILL
    assert list(spill_dir.iterdir()) == []


@pytest.mark.parametrize(
    ("folder", "cause"),
    [("/var/tmp/metalheap-absent/x", "No such file"), ("/dev/shm", "tmpfs"), ("/proc", "open")],
)
def test_an_unfit_folder_is_named(folder, cause):
    with pytest.raises(ValueError, match=f"{folder}.*{cause}"):
        metalheap.Allocator(spill_dir=folder)


def test_paging_goes_on_when_its_folder_is_cleaned_away(spill_dir):
    folder = spill_dir / "soon" / "gone"
    folder.mkdir(parents=True)
    heap = metalheap.Allocator(memory_limit="2MiB", spill_dir=folder)
    kept = []
    for size in (2 * MIB, 8 * MIB, 8 * MIB, 5000):
        shutil.rmtree(folder.parent, ignore_errors=True)
        kept.append(numpy.frombuffer(heap.allocate(size), "u1"))
        kept[-1][:] = 5
    assert heap.stats().spilled == 18 * MIB and all((array == 5).all() for array in kept)


def test_a_folder_that_cannot_be_made_again_is_named_once_a_new_file_is_needed(spill_dir):
    folder = spill_dir / "soon-gone"
    folder.mkdir()
    heap = metalheap.Allocator(memory_limit="2MiB", spill_dir=folder)
    kept = [heap.allocate(2 * MIB), numpy.frombuffer(heap.allocate(8 * MIB), "u1")]
    kept[1][:] = 5
    folder.rmdir()
    folder.symlink_to("nowhere/at/all")
    kept.append(heap.allocate(8 * MIB))
    with pytest.raises(metalheap.OutOfMemoryError, match="soon-gone"):
        heap.allocate(5000)
    assert (kept[1] == 5).all()


def test_more_than_ram_and_disk_is_refused_without_touching_either(spill_dir):
    heap = metalheap.Allocator(spill_dir=spill_dir)
    with pytest.raises(metalheap.OutOfMemoryError, match=str(spill_dir)):
        heap.allocate(shutil.disk_usage(spill_dir).total + heap.stats().limit + GIB)
    assert heap.stats().device_calls == 0


def test_a_file_size_limit_is_an_error_and_no_signal(spill_dir):
    program = """
        import resource, signal, sys, metalheap, pytest
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (32 << 20, 32 << 20))
        heap = metalheap.Allocator(memory_limit="2MiB", spill_dir=sys.argv[1])
        memoryview(heap.allocate(16 << 20))[-1] = 1
        with pytest.raises(metalheap.OutOfMemoryError, match="RLIMIT_FSIZE"):
            heap.allocate(64 << 20)
    """
    run_python(program, spill_dir)


@pytest.mark.beyond_ram
@pytest.mark.timeout(3600)
def test_more_than_physical_ram_is_written_and_verified(spill_dir):
    ram = int(Path("/proc/meminfo").read_text().split()[1]) * 1024
    if shutil.disk_usage(spill_dir).free < ram:
        pytest.skip("it needs as much free disk as there is RAM")
    heap, ramp = metalheap.Allocator(spill_dir=spill_dir), numpy.arange(4 * MIB)
    arrays = [
        numpy.add(ramp, index, out=numpy.frombuffer(heap.allocate(ramp.nbytes), ramp.dtype))
        for index in range(ram * 5 // 4 // ramp.nbytes + 1)
    ]
    assert heap.stats().spilled > ram // 4
    assert path_behind(arrays[-1].ctypes.data).startswith(str(spill_dir))
    assert all((array - index == ramp).all() for index, array in enumerate(arrays))
