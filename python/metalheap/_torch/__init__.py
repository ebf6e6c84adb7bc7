"""One backend for each of torch's device types, and the choice between them."""

from __future__ import annotations

import importlib
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeAlias, cast

from metalheap._device_names import torch_name

if TYPE_CHECKING:
    import torch

    from metalheap._native import NativeAllocator
    from metalheap._settings import Settings

Device: TypeAlias = "str | torch.device"


class Backend(Protocol):
    """What each module here provides."""

    def attach(self, settings: Settings) -> list[NativeAllocator]:
        """Swap in, with one allocator for each device. On failure, raise and change nothing."""

    def detach(self) -> None:
        """Pass new requests to torch's own allocator."""

    def set_foresight(self, is_wanted: bool) -> None:
        """Say whether live blocks may move. It has been attached."""

    def set_recompute(self, is_wanted: bool) -> None:
        """Say whether tensors may be dropped, and made again. It has been attached."""

    def build(self) -> Path:
        """Compile the adapter, if it is not cached."""


def load_backend(kind: str) -> Backend:
    return cast(Backend, importlib.import_module(f"{__name__}.{kind}"))


def parse_device(device: Device) -> tuple[str, int | None]:
    """Return torch's name for the device's type, and its index if it has one."""
    match = re.fullmatch(r"(cpu|host|mps|metal|cuda)(?::([0-9]{1,4}))?", str(device))
    if match is None:
        raise ValueError(f"the device must be 'cpu', 'mps' or 'cuda', not {device!r}")
    return torch_name(match[1]), None if match[2] is None else int(match[2])


def default_device() -> str:
    """Return METALHEAP_DEVICE, or the accelerator that torch sees, or the CPU."""
    import torch

    if chosen := os.environ.get("METALHEAP_DEVICE", "").strip():
        return chosen
    if torch.backends.mps.is_available() and _can_use_mps():
        return "mps"
    return "cuda" if sees_nvidia_gpu() else "cpu"


def _can_use_mps() -> bool:
    return importlib.import_module(f"{__name__}.mps").why_unavailable() is None


def sees_nvidia_gpu() -> bool:
    """Unlike is_available(), this does not start the driver, which would break a later fork."""
    import torch

    # torch can count the instances of a divided GPU only by starting it.
    is_divided = os.environ.get("CUDA_VISIBLE_DEVICES", "").startswith("MIG-")
    return torch.version.cuda is not None and (is_divided or torch.cuda.device_count() > 0)
