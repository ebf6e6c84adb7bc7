"""torch.mps, served by the Metal device. docs/metal.md explains the swap."""

import contextlib
import ctypes
import functools
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from metalheap._errors import InstallError, UncheckedTorchError
from metalheap._native import NativeAllocator
from metalheap._settings import Settings
from metalheap._torch.compiler import build_adapter, load_adapter
from metalheap._torch.foresight import Moves
from metalheap._torch.mps_versions import CHECKED_VERSIONS, FLAGS, unchecked_headers

OUT_OF_MEMORY = "MPS backend out of memory"
_HIGH, _LOW = "PYTORCH_MPS_HIGH_WATERMARK_RATIO", "PYTORCH_MPS_LOW_WATERMARK_RATIO"
_DEFAULT_HIGH, _DEFAULT_LOW = 1.7, 1.4

_is_attached = False


def build() -> Path:
    import torch

    if not (torch.backends.mps.is_built() or torch.backends.mps.is_available()):
        raise InstallError(_why_unavailable())
    if unchecked := unchecked_headers(Path(torch.__file__).parent / "include"):
        raise UncheckedTorchError(
            f"the MPS swap depends on torch's internals, and torch {torch.__version__} has headers "
            f"that have not been checked: {', '.join(unchecked)}. "
            f"Install one of {', '.join(CHECKED_VERSIONS)}, or a newer metalheap"
        )
    return _compile()


def _compile() -> Path:
    return build_adapter("mps", FLAGS, libraries=["torch_cpu", "c10"])


def set_foresight(is_wanted: bool) -> None:
    """Memory is unified here, so there is nothing to move."""


def moves(index: int) -> Moves:
    return Moves()


def attach(settings: Settings) -> list[NativeAllocator]:
    global _is_attached
    import torch

    if not torch.backends.mps.is_available():
        raise InstallError(_why_unavailable())
    adapter, allocator = _load()
    settings.apply_to(allocator)
    if _is_attached:
        return [allocator]
    try:
        with _derived_low_watermark():
            failure = adapter.metalheap_mps_attach(allocator.handle, threading.main_thread().ident)
        if failure is not None:
            raise RuntimeError(failure.decode(errors="replace"))
        _try_a_tensor(allocator)
        if not has_fences():
            warnings.warn(
                "metalheap cannot tell when a Metal command buffer ends or fails, so it keeps "
                "torch's cap on memory. `metalheap doctor` prints a report",
                RuntimeWarning,
                stacklevel=1,
            )
    except BaseException as error:
        detach()
        allocator.empty_cache()
        if not isinstance(error, Exception):
            raise
        raise InstallError(
            f"the swap into torch.mps failed, so torch keeps its own allocator: {error}. "
            "`metalheap doctor` prints a report"
        ) from error
    _wrap_synchronize()
    _is_attached = True
    return [allocator]


def detach() -> None:
    global _is_attached
    _load()[0].metalheap_mps_detach()
    _is_attached = False


def has_fences() -> bool:
    """Whether the latest attach() saw a completion handler run, and read a status there."""
    return bool(_load()[0].metalheap_mps_has_fences())


def rehearse_failure() -> None:
    """Have the open command buffer report that it failed."""
    _load()[0].metalheap_mps_rehearse_failure()


@functools.cache
def _load() -> tuple[ctypes.CDLL, NativeAllocator]:
    adapter = load_adapter(build())
    adapter.metalheap_mps_attach.restype = ctypes.c_char_p
    adapter.metalheap_mps_attach.argtypes = [ctypes.c_void_p, ctypes.c_void_p]
    adapter.metalheap_mps_detach.restype = None
    adapter.metalheap_mps_has_fences.restype = ctypes.c_bool
    adapter.metalheap_mps_rehearse_failure.restype = None
    try:
        allocator = NativeAllocator("metal")
    except RuntimeError as error:
        raise InstallError(f"{error}. `metalheap doctor` prints a report") from error
    allocator.keep_for_ever()
    return adapter, allocator


@functools.cache
def _wrap_synchronize() -> None:
    """torch raises a failure that the adapter has posted as AcceleratorError, whatever it was."""
    import torch

    def wrap(synchronize: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(synchronize)
        def raising_out_of_memory(*arguments: object) -> None:
            try:
                synchronize(*arguments)
            except torch.AcceleratorError as error:
                if str(error).startswith(OUT_OF_MEMORY):
                    raise torch.OutOfMemoryError(str(error)) from None
                raise

        return raising_out_of_memory

    for name in ("_mps_deviceSynchronize", "_accelerator_synchronizeDevice"):
        setattr(torch._C, name, wrap(getattr(torch._C, name)))


def _why_unavailable() -> str:
    if sys.platform != "darwin":
        return (
            f"the mps device needs a Mac, and this system is {sys.platform}. "
            "Install on 'cpu' or 'cuda', or leave the device out"
        )
    return (
        "torch sees no MPS device. It needs Apple silicon, macOS 14 or later, and an arm64 Python. "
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
