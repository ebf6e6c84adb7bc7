"""torch.mps, served by the Metal device. docs/internals/metal.md explains the swap."""

import contextlib
import ctypes
import functools
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path

from metalheap._errors import InstallError, UncheckedTorchError
from metalheap._native import NativeAllocator
from metalheap._settings import Settings
from metalheap._torch import following
from metalheap._torch.compiler import Adapter, load_adapter
from metalheap._torch.mps_versions import CHECKED_VERSIONS, FLAGS, unchecked_headers
from metalheap._torch.patches import mps_lost_work

ADAPTER = Adapter("mps", FLAGS, ["torch_cpu", "c10"])

_HIGH, _LOW = "PYTORCH_MPS_HIGH_WATERMARK_RATIO", "PYTORCH_MPS_LOW_WATERMARK_RATIO"
_DEFAULT_HIGH, _DEFAULT_LOW = 1.7, 1.4

_is_attached = False


def build() -> Path:
    import torch
    from torch.torch_version import TorchVersion

    if not (torch.backends.mps.is_built() or torch.backends.mps.is_available()):
        raise InstallError(_why_not_listed())
    if unchecked := unchecked_headers(Path(torch.__file__).parent / "include"):
        installed = TorchVersion(torch.__version__)
        cure = f"Run `pip install torch=={CHECKED_VERSIONS[-1]}`"
        raise UncheckedTorchError(
            f"the mps device needs torch {CHECKED_VERSIONS[0]} or later, and {installed} is "
            f"installed. {cure}"
            if installed < CHECKED_VERSIONS[0]
            else f"the MPS swap depends on torch's internals, and torch {installed} has headers "
            f"that have not been checked: {', '.join(unchecked)}. {cure}, or upgrade metalheap"
        )
    return _compile()


def _compile() -> Path:
    return ADAPTER.build()


def set_foresight(is_wanted: bool) -> None:
    """Memory is unified here, so there is nothing to move."""


def set_recompute(is_wanted: bool) -> None:
    # Nobody has seen that Metal's kernels repeat.
    following.set_recomputing(_load()[0], is_wanted, is_checked=True)


def why_unavailable() -> str | None:
    """On some virtual machines torch lists the device, though its own first allocation fails."""
    import torch

    if _is_attached:
        return None
    if not torch.backends.mps.is_available():
        return _why_not_listed()
    try:
        with _derived_low_watermark():
            torch.empty(1, device="mps")
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        return f"torch cannot use this machine's GPU, so install on 'cpu'. It says: {cause}"
    return None


def attach(settings: Settings) -> list[NativeAllocator]:
    global _is_attached
    if cause := why_unavailable():
        raise InstallError(cause)
    adapter, allocator = _load()
    settings.apply_to(allocator)
    if _is_attached:
        _swap(adapter, allocator)
        return [allocator]
    try:
        _swap(adapter, allocator)
        _try_a_tensor(allocator)
        if not adapter.metalheap_mps_commits_early():
            _say("torch does not commit early when asked, as while it profiles, so more is held")
        if not mps_lost_work.apply():
            _say("a command buffer that does not run is raised as torch.OutOfMemoryError")
    except BaseException as error:
        detach()
        allocator.empty_cache()
        if not isinstance(error, Exception):
            raise
        kind = UncheckedTorchError if isinstance(error, UncheckedTorchError) else InstallError
        raise kind(
            f"the swap into torch.mps failed, so torch keeps its own allocator: {error}. "
            "`metalheap doctor` prints a report"
        ) from error
    _is_attached = True
    following.follow_tensors(adapter, allocator, "mps")
    return [allocator]


def detach() -> None:
    global _is_attached
    mps_lost_work.remove()
    _load()[0].metalheap_mps_detach()
    _is_attached = False


def rehearse_failure() -> None:
    """Have the next synchronize raise as if a command buffer had found no memory."""
    _load()[0].metalheap_mps_rehearse_failure()


@functools.cache
def _load() -> tuple[ctypes.CDLL, NativeAllocator]:
    adapter = load_adapter(build())
    adapter.metalheap_mps_attach.restype = ctypes.c_char_p
    adapter.metalheap_mps_attach.argtypes = [ctypes.c_void_p, ctypes.c_void_p]
    adapter.metalheap_mps_detach.restype = None
    adapter.metalheap_mps_commits_early.restype = ctypes.c_bool
    adapter.metalheap_mps_rehearse_failure.restype = None
    try:
        allocator = NativeAllocator("metal")
    except RuntimeError as error:
        raise InstallError(f"{error}. `metalheap doctor` prints a report") from error
    allocator.keep_for_ever()
    return adapter, allocator


def _swap(adapter: ctypes.CDLL, allocator: NativeAllocator) -> None:
    failure = adapter.metalheap_mps_attach(allocator.handle, threading.main_thread().ident)
    if failure is not None:
        raise UncheckedTorchError(failure.decode(errors="replace"))


def _say(text: str) -> None:
    """In one line: a warning that names no source file has no line of code under it."""
    warnings.warn_explicit(f"on mps, {text}", RuntimeWarning, "metalheap", 0)


def _why_not_listed() -> str:
    if sys.platform != "darwin":
        return (
            f"the mps device needs a Mac, and this system is {sys.platform}. "
            "Install on 'cpu' or 'cuda', or leave the device out"
        )
    return (
        "torch sees no MPS device. It needs Apple silicon, macOS 15 or later, and an arm64 Python. "
        "Until then, install on 'cpu'"
    )


@contextlib.contextmanager
def _derived_low_watermark() -> Iterator[None]:
    """Scalars still need torch's allocator, which cannot start with low above high."""
    try:
        high = float(os.environ[_HIGH])
    except (KeyError, ValueError):
        high = _DEFAULT_HIGH
    if _LOW in os.environ or not 0 < high < _DEFAULT_LOW:
        yield
        return
    os.environ[_LOW] = repr(high * _DEFAULT_LOW / _DEFAULT_HIGH)
    try:
        yield
    finally:
        del os.environ[_LOW]


def _try_a_tensor(allocator: NativeAllocator) -> None:
    import torch

    before = allocator.stats()["allocations"]
    values = [float(number) for number in range(1024)]
    tensor = torch.tensor(values, dtype=torch.float32, device="cpu").to("mps")
    result = (tensor + tensor).cpu().tolist()
    del tensor
    if allocator.stats()["allocations"] == before:
        raise RuntimeError("torch did not ask metalheap for a test tensor's memory")
    if result != [2 * value for value in values]:
        raise RuntimeError("a test tensor came back with the wrong values")
    allocator.empty_cache()
    allocator.reset_peak_stats()
