"""Builds and loads the CUDA adapter, and swaps it in."""

import atexit
import ctypes
import functools
import os
import shutil
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from metalheap._errors import InstallError
from metalheap._native import NativeAllocator
from metalheap._settings import Settings
from metalheap._torch import foresight
from metalheap._torch.compiler import Adapter, load_adapter
from metalheap._torch.finders import is_finder_running

ADAPTER = Adapter(
    "cuda",
    foresight.FLAGS,
    [*foresight.LIBRARIES, "c10_cuda"],
    lambda torch: header_flags(str(torch.cuda).partition(".")[0]),
)

# A shared tensor may arrive on any thread.
_lock = threading.RLock()
_ask_about_finders = ctypes.CFUNCTYPE(ctypes.c_bool)(is_finder_running)


def build() -> Path:
    _require_cuda_build()
    return ADAPTER.build()


def attach(settings: Settings) -> list[NativeAllocator]:
    with _lock:
        allocators = _allocators()
        adapter = load()
        for allocator in allocators:
            settings.apply_to(allocator)
        _swap_in(adapter.metalheap_cuda_attach, allocators, "install on cuda")
        return allocators


def stand_by() -> None:
    """Swap in only to open shared tensors, and leave new ones to torch's own allocator."""
    with _lock:
        allocators = _allocators()
        _swap_in(load().metalheap_cuda_stand_by, allocators, "receive a CUDA tensor")


def header_flags(major: str) -> list[str]:
    """Find the CUDA runtime's headers, which torch's own wheels bring only a part of."""
    in_wheels = [f"nvidia/cu{major}", "nvidia/cuda_runtime", "nvidia/cuda_nvcc"]
    nvcc = shutil.which("nvcc")
    toolkits = [os.environ.get("CUDA_HOME"), nvcc and Path(nvcc).resolve().parents[1]]
    roots = [Path(entry, name) for name in in_wheels for entry in sys.path]
    roots += [Path(toolkit) for toolkit in [*toolkits, sys.prefix, "/usr/local/cuda"] if toolkit]
    roots += [Path(entry, "triton/backends/nvidia") for entry in sys.path]
    flags = ["-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE"]
    for header in ("cuda_runtime_api.h", "crt/host_defines.h"):
        folders = [root / "include" for root in roots if (root / "include" / header).is_file()]
        if not folders:
            wheels = "nvidia-cuda-runtime nvidia-cuda-crt"
            if major == "12":
                wheels = "nvidia-cuda-runtime-cu12 nvidia-cuda-nvcc-cu12"
            raise InstallError(
                f"the CUDA adapter needs the header {header}: "
                f"run `pip install {wheels}`, or set CUDA_HOME to a CUDA toolkit"
            )
        flags += ["-isystem", str(folders[0])]
    return flags


def _swap_in(
    entry: Callable[..., bytes | None], allocators: list[NativeAllocator], purpose: str
) -> None:
    handles = (ctypes.c_void_p * len(allocators))(*(allocator.handle for allocator in allocators))
    if failure := entry(handles, ctypes.c_size_t(len(allocators))):
        raise InstallError(f"cannot {purpose}: {failure.decode(errors='replace')}")
    for allocator in allocators:
        allocator.keep_for_ever()


def _require_cuda_build() -> None:
    import torch

    if torch.version.cuda is None:
        raise InstallError(
            f"torch {torch.__version__} was built without CUDA: install a CUDA build of torch, "
            'or use metalheap.install("cpu")'
        )


@functools.cache
def _allocators() -> list[NativeAllocator]:
    import torch

    try:
        first = NativeAllocator("cuda")
        _require_cuda_build()
        return [
            first,
            *(
                NativeAllocator("cuda", index)
                for index in range(1, torch._C._cuda_getDeviceCount())
            ),
        ]
    except InstallError:
        raise
    except RuntimeError as error:
        raise InstallError(f"cannot install on cuda: {error}") from None


@functools.cache
def load() -> ctypes.CDLL:
    adapter = load_adapter(build())
    adapter.metalheap_cuda_attach.restype = ctypes.c_char_p
    adapter.metalheap_cuda_stand_by.restype = ctypes.c_char_p
    adapter.metalheap_cuda_ask_about_finders(_ask_about_finders)
    atexit.register(adapter.metalheap_cuda_ask_about_finders, None)
    return adapter


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)
