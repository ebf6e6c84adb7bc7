"""The Python side of the adapter, which needs no GPU."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from metalheap._torch import cuda_adapter
from metalheap._torch.finders import is_finder_running
from metalheap._torch.patches.sharing import mark_handles
from torch_forks import run_after_torch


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
    monkeypatch.setattr(cuda_adapter, "stand_by", lambda: calls.append(None))
    mark_handles.__wrapped__()
    shared = torch.UntypedStorage()._share_cuda_()
    for _ in range(2):  # The first receiver may only pass it on.
        shared = pickle.loads(pickle.dumps(shared))
    assert shared == (0, handle, 8)
    assert len(calls) == swaps


def test_a_torch_without_shared_handles_is_told_so(monkeypatch):
    monkeypatch.setattr(torch.UntypedStorage, "_share_cuda_", None)
    with pytest.warns(RuntimeWarning, match="shared CUDA tensors.*must install metalheap"):
        mark_handles.__wrapped__()


def test_every_storage_method_is_heard_of_first():
    program = """
        import ctypes, io, pytest, torch, types
        from metalheap._torch import cuda, cuda_adapter, following

        @ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p, ctypes.c_bool)
        def listener(storage, only_compares):
            if not only_compares:
                heard.add(storage)
            return True

        # This adapter is deaf to tensors, so its check must fail.
        heard, wishes, method = set(), [], torch.UntypedStorage.data_ptr
        adapter = types.SimpleNamespace(
            metalheap_follow_tensors=lambda _: True,
            metalheap_note_storage_method=listener,
            metalheap_follow_new_extensions=lambda: None,
            metalheap_follow_python=lambda _: None,
            metalheap_learn_harmless=lambda *_: None,
            metalheap_hears_access=lambda *_: False,
            metalheap_set_foresight=lambda is_wanted: wishes.append(is_wanted.value),
        )
        torch._C._gds_load_storage = lambda *_: None  # The real one needs a GPU.
        cuda_adapter.load = lambda: adapter
        with pytest.warns(RuntimeWarning, match="addresses.*foresight is off") as warned:
            for _ in range(2):
                following.follow_tensors(adapter, types.SimpleNamespace(handle=0), "cuda")
                cuda.set_foresight(True)
        assert wishes == [False, False] and len(warned) == 1

        x = torch.arange(8)
        storage = x.untyped_storage()
        assert torch.UntypedStorage.data_ptr is method and storage.data_ptr() == x.data_ptr()
        transfer = lambda: torch._C._gds_load_storage(0, storage, 0)
        for way in [storage.data_ptr, lambda: storage[:8], lambda: storage.resize_(64), transfer]:
            for _ in range(100):  # Python specialises a call that it has seen often.
                heard.clear()
                way()
                assert storage._cdata in heard, way
        heard.clear()
        with pytest.raises((RuntimeError, TypeError)):
            storage._share_cuda_()
        assert storage._cdata in heard

        heard.clear()
        torch.save([x, x[4:], x + 1], file := io.BytesIO())
        assert not heard
        whole, part, other = torch.load(io.BytesIO(file.getvalue()))
        whole.zero_()
        assert not part.any() and other.tolist() == list(range(1, 9))
    """
    run_after_torch(program)
