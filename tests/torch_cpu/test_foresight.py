"""Foresight on the host: its switch, and the weights that a checkpoint maps."""

import sys

import pytest

import metalheap
from torch_forks import run_after_torch

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux adopts mapped files")

MAPPED = """
    import os, sys, tempfile, torch, metalheap
    from metalheap._install import allocator_for
    from metalheap._torch.foresight import moves_of
    from support import MIB, eventually

    def anonymous():
        return next(int(x.split()[1]) >> 10 for x in open("/proc/self/status") if "RssAnon" in x)

    def load():
        return torch.load(checkpoint.name, mmap=True)

    def halve(weights):
        for weight in weights:
            weight.mul_(0.5)
        return weights

    def are_all(weights, value):
        return all(weight.min() == weight.max() == value for weight in weights)

    def spill_files():
        links = (os.path.realpath(f"/proc/self/fd/{n}") for n in os.listdir("/proc/self/fd"))
        return [link for link in links if link.startswith(folder.name)]

    torch.set_num_threads(1)
    checkpoint = tempfile.NamedTemporaryFile(dir="/var/tmp")
    folder = tempfile.TemporaryDirectory(dir="/var/tmp")
    torch.save([torch.ones(2 * MIB) for _ in range(16)], checkpoint.name)
    metalheap.install("cpu", memory_limit="32MiB", spill_dir=folder.name)
"""


@on_linux
def test_written_weights_page_and_stay_private():
    program = """
    before = anonymous()
    weights = halve(load())
    assert anonymous() - before < 48
    assert moves_of(allocator_for()).adopted >= 88 * MIB
    assert are_all(weights, 0.5) and are_all(load(), 1)

    if (child := os.fork()) == 0:
        os._exit(0 if are_all(halve(weights), 0.25) else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert are_all(weights, 0.5)

    assert spill_files()
    del weights
    assert eventually(lambda: metalheap.empty_cache() or not spill_files())
    """
    run_after_torch(MAPPED + program)


@on_linux
def test_a_child_sees_the_weights_of_its_fork():
    program = """
    weights = halve(load())
    assert moves_of(allocator_for()).adopted >= 24 * MIB
    for value in (0.5, 0.25):
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            os._exit(0 if os.read(reading, 1) and are_all(weights, value) else 1)
        halve(weights)
        os.write(writing, b"!")
        assert os.waitpid(child, 0)[1] == 0
    assert are_all(weights, 0.125) and are_all(load(), 1)
    """
    run_after_torch(MAPPED + program)


@on_linux
def test_no_threads_write_is_lost_as_a_mapping_is_adopted():
    program = """
    import threading

    def add(row, begun):
        begun.set()
        for _ in range(200):
            row += 1

    for _ in range(10):
        before = moves_of(allocator_for()).adopted
        weight = torch.from_file(checkpoint.name, size=16 * MIB, dtype=torch.int32)
        # No operator runs on that thread, so nothing tells of its writes.
        row, begun = weight[-MIB:].numpy(), threading.Event()
        expected = row + 200
        (thread := threading.Thread(target=add, args=(row, begun))).start()
        begun.wait()
        weight[:-MIB].add_(1)
        thread.join()
        assert (row == expected).all() and moves_of(allocator_for()).adopted > before
    """
    run_after_torch(MAPPED + program)


@on_linux
def test_a_mapping_is_adopted_for_what_has_been_written_of_it():
    program = """
    def is_adopted(write):
        before = moves_of(allocator_for()).adopted
        write(torch.from_file(checkpoint.name, size=32 * MIB).view(8192, 4096))
        return moves_of(allocator_for()).adopted > before

    def by_rows(weight):
        before = anonymous()
        for rows in weight.split(16):
            rows.fill_(2)
        assert anonymous() - before < 48 and are_all([weight], 2)

    def one_row(weight):
        for _ in range(2000):
            weight[0].fill_(2)

    assert is_adopted(by_rows)
    assert not is_adopted(one_row)
    # A product goes through its tensors many times, but writes only these 8 MiB.
    assert not is_adopted(lambda w: w[:512].addmm_(torch.ones(512, 1), torch.ones(1, 4096)))
    """
    run_after_torch(MAPPED + program)


@on_linux
def test_weights_are_adopted_after_the_job_has_settled():
    program = """
    for _ in range(10_000):
        torch.empty(1)
    before = anonymous()
    weights = halve(load())
    assert anonymous() - before < 48 and are_all(weights, 0.5)
    """
    run_after_torch(MAPPED + program)


@on_linux
def test_nothing_is_adopted_without_foresight_paging_or_need():
    program = """
    def adopts(**settings):
        metalheap.install("cpu", **settings)
        before = moves_of(allocator_for()).adopted
        assert are_all(halve(load()), 0.5)
        return moves_of(allocator_for()).adopted > before

    assert not adopts()
    assert not adopts(idle_seconds=5)
    assert adopts(foresight=True)
    assert not adopts(permit_exceeding_system_ram=False)
    assert adopts(permit_exceeding_system_ram=True)
    assert not adopts(foresight=False)
    assert not adopts(foresight=True, memory_limit="1GiB")
    """
    run_after_torch(MAPPED + program, env={"METALHEAP_FORESIGHT": "0"})


def test_a_bad_value_is_named_and_installs_nothing(monkeypatch):
    with pytest.raises(ValueError, match="foresight must be true or false"):
        metalheap.install("cpu", foresight="perhaps")
    monkeypatch.setenv("METALHEAP_FORESIGHT", "perhaps")
    with pytest.raises(ValueError, match="METALHEAP_FORESIGHT"):
        metalheap.install("cpu")
    assert not metalheap.is_installed("cpu")
