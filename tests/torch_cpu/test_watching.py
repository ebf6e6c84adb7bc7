"""When the host watches torch's operators: only near the limit, and never across a fork."""

import sys

import pytest

from torch_forks import run_after_torch

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux watches on the host")

PRELUDE = """
    import ctypes, os, sys, tempfile, threading, numpy, torch, metalheap
    from host_forks import fork, succeeded
    from support import MIB, eventually

    library = ctypes.CDLL(os.path.join(os.path.dirname(torch.__file__), "lib/libtorch_cpu.so"))
    is_watching = library._ZN2at18hasGlobalCallbacksEv
    is_watching.restype = ctypes.c_bool

    def settle():
        for _ in range(10_000):
            torch.empty(1)

    def file_of(size):
        file = tempfile.NamedTemporaryFile(dir="/var/tmp")
        file.truncate(size)
        return file

    torch.set_num_threads(1)
"""


def test_watching_begins_past_a_quarter_of_the_limit_and_ends_when_the_job_has_settled():
    program = """
    metalheap.install("cpu", memory_limit="256MiB")
    kept = [torch.empty(MIB) for _ in range(15)]
    assert not is_watching()
    kept.append(torch.empty(2 * MIB))
    assert is_watching()
    settle()
    assert not is_watching()
    kept.append(torch.empty(8 * MIB))
    assert is_watching()
    settle()
    metalheap.set_memory_limit("32MiB")
    assert is_watching()
    """
    run_after_torch(PRELUDE + program)


def test_private_mappings_count_towards_the_limit_while_they_last():
    program = """
    large, small = file_of(300 * MIB), file_of(8 * MIB)
    early = torch.from_file(large.name, size=75 * MIB)
    metalheap.install("cpu", memory_limit="256MiB")
    assert is_watching()
    del early

    def has_settled():
        return eventually(lambda: settle() or not is_watching())

    for make in (
        lambda: torch.from_file(large.name, size=75 * MIB),
        lambda: torch.UntypedStorage.from_file(large.name, False, 300 * MIB),
        lambda: numpy.memmap(large.name, mode="c"),
    ):
        assert has_settled()
        mapped = make()
        assert is_watching()
        settle()
        assert is_watching()
        del mapped

    assert has_settled()
    kept = [torch.from_file(large.name, True, 75 * MIB), numpy.memmap(large.name, mode="r")]
    for _ in range(200):
        torch.from_file(small.name, size=2 * MIB)
        assert not is_watching()
    """
    run_after_torch(PRELUDE + program)


@pytest.mark.parametrize("explains", [False, True])
def test_no_child_hangs_beside_short_lived_threads(explains):
    program = """
    import signal

    explains = sys.argv[1] == "True"
    metalheap.install("cpu", memory_limit="16MiB", explain=explains)
    # It could be written at any time, so the job never settles.
    file, is_over = file_of(32 * MIB), threading.Event()
    kept = torch.from_file(file.name, size=8 * MIB)

    def work():
        return (torch.ones(1000) + 1).sum() == 2000

    def in_threads(count):
        threads = [threading.Thread(target=work) for _ in range(count)]
        for step in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                step(thread)

    def serve():
        while not is_over.is_set():
            in_threads(3)

    def child():
        signal.alarm(20)
        return work() and is_watching() == explains

    threading.Thread(target=serve).start()
    try:
        for _ in range(150):
            assert is_watching()
            assert succeeded(fork(child))
    finally:
        is_over.set()
    """
    run_after_torch(PRELUDE + program, explains)
