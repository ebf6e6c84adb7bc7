import pytest
import torch

import metalheap
from support import MIB, run_python

pytestmark = pytest.mark.usefixtures("installed")


def live():
    return metalheap.stats("cpu").live


@pytest.mark.parametrize("size", [0, 1, 100, 5 * MIB])
def test_tensors_come_from_metalheap_aligned(size):
    before = live()
    tensor = torch.empty(size, dtype=torch.uint8)
    assert (live() - before, tensor.data_ptr() % 64) == (size, 0)
    del tensor
    assert live() == before


def test_tensors_stay_valid_across_uninstall_and_install():
    ours = torch.full((MIB,), 1.0)
    metalheap.uninstall()
    metalheap.uninstall()
    before = live()
    stock = torch.full((MIB,), 2.0)
    assert live() == before
    metalheap.install(torch.device("cpu"))
    for tensor in (ours, stock):
        tensor.resize_(2 * MIB)
    assert (ours[:MIB] + stock[:MIB] == 3).all()


def test_a_second_install_changes_only_what_it_gives():
    metalheap.install("cpu", memory_limit="1GiB")
    metalheap.install("cpu")
    metalheap.install("cpu", poison=True)
    assert metalheap.stats().limit == 1024 * MIB
    assert torch.empty(10).isnan().all()


def test_a_refused_install_changes_nothing(tmp_path):
    metalheap.set_memory_limit("1GiB")
    with pytest.raises(ValueError, match="absent"):
        metalheap.install("cpu", memory_limit="2GiB", spill_dir=tmp_path / "absent")
    with pytest.raises(ValueError, match="tpu"):
        metalheap.install("tpu")
    assert metalheap.stats().limit == 1024 * MIB


def test_out_of_memory_is_torchs_error_itemised():
    metalheap.install("cpu", memory_limit=live() + 64 * MIB, permit_exceeding_system_ram=False)
    with pytest.raises(torch.OutOfMemoryError, match=r"find 512 MiB\. Tensors .*limit"):
        torch.empty(128 * MIB)
    with pytest.raises(torch.OutOfMemoryError, match="maximum buffer length"):
        torch.empty(2**60)
    assert torch.ones(MIB).sum() == MIB


def test_empty_cache_and_peaks():
    metalheap.empty_cache()
    metalheap.reset_peak_stats()
    before = metalheap.stats()
    torch.empty(16 * MIB)
    assert metalheap.stats().peak_live == before.live + 64 * MIB
    metalheap.empty_cache()
    assert metalheap.stats().held == before.held


def test_a_fresh_process_from_before_install_to_after_shutdown():
    result = run_python("""
        import atexit, ctypes, metalheap, pytest, torch

        with pytest.raises(metalheap.InstallError, match="install"):
            metalheap.stats()
        earlier = torch.ones(1 << 20)
        packed = torch.ones(64, 64).to_mkldnn() if torch.backends.mkldnn.is_available() else None
        metalheap.install("cpu")
        later = earlier + 1
        del earlier, packed
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(later + 1))
        atexit.register(lambda: print(int((later * 2)[0])))
    """)
    assert (result.stdout, result.stderr) == ("4\n", "")


def test_ranks_on_one_machine_divide_its_ram(monkeypatch):
    whole = metalheap.stats().limit
    metalheap.uninstall()
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    metalheap.install("cpu")
    assert metalheap.stats().limit == pytest.approx(whole / 4, rel=0.25)
