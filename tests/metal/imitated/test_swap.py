"""The checks around the swap, and what must happen at a process's start and end."""

import os
import warnings
from pathlib import Path

import pytest
import torch

import metalheap
from metalheap._autoload import autoload
from metalheap._doctor.in_torch import has_device
from metalheap._torch import default_device
from metalheap._torch import mps as backend
from support import run_python


def assert_stock_serves():
    assert torch.ops.stand_in.class_name() == "at::mps::MPSAllocator"
    assert torch.ops.stand_in.high_limit() == int(1.7 * torch.mps.recommended_max_memory())
    assert torch.ones(2).to("mps").tolist() == [1, 1]


@pytest.fixture
def unloaded(monkeypatch):
    monkeypatch.setattr(backend, "_load", backend._load.__wrapped__)


@pytest.fixture
def other_torch(tmp_path):
    """The `__file__` of a torch that has our headers, but for one more line in MPSStream.h."""
    include = Path(torch.__file__).parent / "include"
    for name in (
        "ATen/mps/MPSAllocatorInterface.h",
        "ATen/mps/MPSStream.h",
        "c10/core/Allocator.h",
    ):
        (tmp_path / "include" / name).parent.mkdir(parents=True, exist_ok=True)
        text = (include / name).read_text() + "// New.\n" * name.endswith("Stream.h")
        (tmp_path / "include" / name).write_text(text)
    return str(tmp_path / "__init__.py")


def test_an_unchecked_header_is_refused_by_name(unloaded, monkeypatch, other_torch):
    monkeypatch.setattr(torch, "__file__", other_torch)
    only_that = r"checked: ATen/mps/MPSStream.h \([0-9a-f]{16}\)\. Run `pip install torch==2\.16"
    with pytest.raises(metalheap.InstallError, match=only_that):
        metalheap.install("mps")
    assert_stock_serves()


def test_an_older_torch_is_told_which_to_install(unloaded, monkeypatch, other_torch):
    monkeypatch.setattr(torch, "__file__", other_torch)
    monkeypatch.setattr(torch, "__version__", "2.15.0")
    cure = r"needs torch 2\.16\.0 or later, and 2\.15\.0 is installed\. Run `pip install torch==2"
    with pytest.raises(metalheap.InstallError, match=cure):
        metalheap.install("mps")
    assert_stock_serves()


def test_a_torch_without_headers_is_refused(unloaded, monkeypatch, tmp_path):
    monkeypatch.setattr(torch, "__file__", str(tmp_path / "__init__.py"))
    with pytest.raises(metalheap.InstallError, match=r"MPSAllocatorInterface.h \(missing\)"):
        metalheap.install("mps")


def test_any_version_with_checked_headers_is_accepted(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.16.7.dev20261001")
    monkeypatch.setattr(backend, "_compile", lambda: "compiled")
    assert backend.build() == "compiled"


@pytest.mark.parametrize("launcher", [{}, {"_METALHEAP_MAIN_PROCESS": "1"}], ids=["alone", "run"])
def test_under_the_switch_an_unchecked_torch_warns_once_and_keeps_stock(
    unloaded, monkeypatch, other_torch, launcher
):
    monkeypatch.setattr(torch, "__file__", other_torch)
    monkeypatch.setattr(os, "environ", {**os.environ, "METALHEAP": "1", **launcher})
    with pytest.warns(RuntimeWarning, match="metalheap is off.*MPSStream.h") as warned:
        autoload()
        autoload()  # As a worker would, with the environment that it inherits.
    (warning,) = warned
    text = warnings.formatwarning(warning.message, RuntimeWarning, warning.filename, warning.lineno)
    assert text.count("\n") == 1
    assert_stock_serves()
    with pytest.raises(metalheap.InstallError, match="not been checked"):
        metalheap.install("mps")


def test_with_no_compiler_nothing_changes(unloaded, monkeypatch, tmp_path):
    monkeypatch.setenv("METALHEAP_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CXX")
    with pytest.raises(metalheap.InstallError, match=r"C\+\+ compiler.*xcode-select --install"):
        metalheap.install("mps")
    assert_stock_serves()


@pytest.mark.parametrize(
    ("add", "cause"),
    [(lambda left, right: left, "wrong values"), (lambda left, right: 1 / 0, "division by zero")],
)
def test_a_failed_trial_restores_the_stock_allocator(monkeypatch, add, cause):
    with monkeypatch.context() as patch, pytest.raises(metalheap.InstallError, match=cause):
        patch.setattr(torch.Tensor, "__add__", add)
        metalheap.install("mps")
    assert_stock_serves()


def test_a_gpu_that_stock_cannot_use_counts_as_absent(monkeypatch):
    monkeypatch.setenv("METAL_STAND_IN_STOCK_FAILS", "1")
    assert torch.backends.mps.is_available() and not has_device("metal")
    assert default_device() == "cpu"
    with pytest.raises(metalheap.InstallError, match=r"cannot use this machine's GPU.*\(stock\)"):
        metalheap.install("mps")


def test_without_fences_the_switch_warns_and_keeps_stock(gpu, monkeypatch):
    monkeypatch.setattr(os, "environ", {**os.environ, "METALHEAP": "1"})
    gpu(flaw="hidesStatus")
    with pytest.warns(RuntimeWarning, match="metalheap is off.*no completion handler"):
        autoload()
    gpu()
    assert_stock_serves()


def test_a_torch_that_does_not_commit_when_asked_is_named(monkeypatch):
    monkeypatch.setenv("METAL_STAND_IN_PROFILING", "1")
    with pytest.warns(RuntimeWarning, match="does not commit early"):
        metalheap.install("mps")
    assert (torch.ones(2).to("mps") + 1).tolist() == [2, 2]
    metalheap.uninstall("mps")


def test_an_error_class_that_cannot_be_patched_is_named(monkeypatch):
    monkeypatch.setattr(torch, "OutOfMemoryError", MemoryError)
    with pytest.warns(RuntimeWarning, match="is raised as torch.OutOfMemoryError"):
        metalheap.install("mps")
    metalheap.uninstall("mps")


def test_a_singleton_of_another_class_is_left_alone():
    run_python(
        """
        import metalheap, pytest, torch
        with pytest.raises(metalheap.InstallError, match="something else has replaced it"):
            metalheap.install("mps")
        assert torch.ops.stand_in.class_name() == "at::mps::Intruder"
        """,
        env={"METAL_STAND_IN_INTRUDER": "1"},
    )


def test_a_lone_high_watermark_works_and_tensors_outlive_the_interpreter():
    run_python(
        """
        import ctypes, os, metalheap, pytest, torch
        metalheap.install()
        assert "PYTORCH_MPS_LOW_WATERMARK_RATIO" not in os.environ
        cap = torch.mps.recommended_max_memory() // 10
        kept = torch.empty(cap // 2, dtype=torch.uint8, device="mps").fill_(1)
        with pytest.raises(torch.OutOfMemoryError, match="hard limit"):
            torch.empty(cap, dtype=torch.uint8, device="mps")
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(torch.ones(3).to("mps")))
        """,
        env={"PYTORCH_MPS_HIGH_WATERMARK_RATIO": "0.1"},
    )
