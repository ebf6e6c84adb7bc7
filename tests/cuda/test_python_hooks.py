"""The Python side of the adapter, which needs no GPU."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from metalheap._torch import cuda
from metalheap._torch.cuda_sharing import mark_handles
from metalheap._torch.finders import is_finder_running
from support import run_python


def test_accelerates_finder_is_seen_from_any_thread_until_a_batch_of_one():
    utilities = pytest.importorskip("accelerate.utils")
    seen = {}

    @utilities.find_executable_batch_size(starting_batch_size=3)
    def train(batch_size):
        with ThreadPoolExecutor() as pool:
            seen[batch_size] = pool.submit(is_finder_running).result()
        if seen[batch_size]:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    train()
    assert seen == {3: True, 2: True, 1: False}
    assert not is_finder_running()


@pytest.mark.parametrize(("handle", "swaps"), [(b"metalheap 1 x", 2), (b"\2cx", 0), (None, 0)])
def test_only_our_handles_swap_the_adapter_in_where_they_arrive(monkeypatch, handle, swaps):
    calls = []
    monkeypatch.setattr(torch.UntypedStorage, "_share_cuda_", lambda _: (0, handle, 8))
    monkeypatch.setattr(cuda, "stand_by", lambda: calls.append(None))
    mark_handles.__wrapped__()
    shared = torch.UntypedStorage()._share_cuda_()
    for _ in range(2):  # The first receiver may only pass it on.
        shared = pickle.loads(pickle.dumps(shared))
    assert shared == (0, handle, 8)
    assert len(calls) == swaps


def test_every_way_to_an_address_is_heard_of_first():
    program = """
        import ctypes, io, torch
        from metalheap._torch.foresight import hook_addresses

        @ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_bool)
        def listener(tensor, storage, only_compares):
            if not only_compares:
                heard.add(tensor or storage)
            return True

        x, heard = torch.arange(8), set()
        storage, address, method = x.untyped_storage(), x.data_ptr(), torch.Tensor.data_ptr
        assert hook_addresses(ctypes.cast(listener, ctypes.c_void_p).value)
        assert torch.Tensor.data_ptr is method and x.data_ptr() == address
        ways = [x.data_ptr, storage.data_ptr, x.__dlpack__, lambda: torch.to_dlpack(x)]
        ways += [getattr(x, "const_data_ptr", x.data_ptr), lambda: storage.resize_(64)]
        for way in ways:
            heard.clear()
            for _ in range(100):  # Python specialises a call that it has seen often.
                way()
                assert heard & {x._cdata, storage._cdata}, way
                heard.clear()

        torch.save([x, x[4:], x + 1], file := io.BytesIO())
        assert not heard
        whole, part, other = torch.load(io.BytesIO(file.getvalue()))
        whole.zero_()
        assert not part.any() and other.tolist() == list(range(1, 9))
    """
    run_python(program)
