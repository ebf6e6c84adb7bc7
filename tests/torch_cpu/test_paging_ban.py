import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import metalheap
from support import MIB, run_python


@pytest.fixture
def tight(installed):
    limit = metalheap.stats("cpu").live + 32 * MIB
    metalheap.install("cpu", memory_limit=limit, spill_dir="/var/tmp")


def pages():
    try:
        torch.empty(64 * MIB, dtype=torch.uint8)
    except torch.OutOfMemoryError:
        return False
    return True


def test_it_nests_and_holds_for_every_thread(tight):
    with metalheap.paging(False):
        with metalheap.paging(False), metalheap.paging(True):
            assert not pages()
        with ThreadPoolExecutor() as pool:
            assert not pool.submit(pages).result()
    assert pages()


def test_it_ends_with_an_error_too(tight):
    with pytest.raises(torch.OutOfMemoryError), metalheap.paging(False):
        torch.empty(64 * MIB, dtype=torch.uint8)
    assert pages()


@pytest.mark.timeout(method="thread")
def test_it_ends_wherever_ctrl_c_comes(tight):
    usual = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for microseconds in range(100, 700):
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, microseconds / 1e6)
                while True:
                    with metalheap.paging(False):
                        pass
            assert pages()
    finally:
        signal.signal(signal.SIGALRM, usual)


def test_it_can_decorate_a_function(tight):
    assert metalheap.paging(True)(pages)() and not metalheap.paging(False)(pages)()
    assert pages()


@pytest.mark.parametrize("is_permitted", [True, False])
def test_a_setting_made_inside_applies_afterwards(tight, is_permitted):
    with metalheap.paging(False):
        metalheap.install("cpu", permit_exceeding_system_ram=is_permitted)
        metalheap.install("cpu", idle_seconds=5)
        assert not pages()
    assert pages() == is_permitted


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="paging must be true or false"), metalheap.paging(None):
        pass
    with pytest.raises(ValueError, match="the device must be"):
        metalheap.is_installed("tpu")


def test_from_before_install_to_the_warning():
    program = """
        import sys, pytest, metalheap

        assert not metalheap.is_installed() and "torch" not in sys.modules
        with metalheap.paging(False):
            metalheap.install("cpu", memory_limit="32MiB", spill_dir="/var/tmp")
            import torch
            with pytest.raises(torch.OutOfMemoryError):
                torch.empty(16 << 20)
        torch.empty(16 << 20)
        devices = [None, "cpu", torch.device("cpu"), "cpu:1", "cuda", "mps"]
        assert list(map(metalheap.is_installed, devices)) == [True] * 3 + [False] * 3
        metalheap.uninstall()
        assert not any(map(metalheap.is_installed, devices))
    """
    assert run_python(program).stderr.count("its 32 MiB limit, so it is paging") == 1
