"""What the adapters share for paging with foresight. docs/foresight.md explains it."""

import ctypes
import dataclasses
import warnings

from metalheap import _native

FLAGS = ("-DNDEBUG",)
LIBRARIES = ("torch_cpu", "c10")


@dataclasses.dataclass(frozen=True)
class Moves:
    """The fields of mh_pager_stats, since the process began."""

    fetched: int = 0
    written: int = 0
    reached_away: int = 0
    adopted: int = 0
    waited_nanoseconds: int = 0
    period: int = 0

    @classmethod
    def read(cls, adapter: ctypes.CDLL, index: int) -> "Moves":
        numbers = (ctypes.c_uint64 * len(dataclasses.fields(cls)))()
        adapter.metalheap_get_moves(index, numbers)
        return cls(*numbers)


def hook_addresses(listener: int) -> bool:
    """Have the listener told before Python gets an address. Without that, nothing may move."""
    import torch

    owners = {
        torch._C.TensorBase: ("data_ptr", "const_data_ptr"),
        torch._C.StorageBase: ("data_ptr", "resize_", "_write_file", "_set_from_file"),
        torch._C: ("_to_dlpack", "_to_dlpack_versioned"),
    }
    functions = [
        vars(owner)[name]
        for owner, names in owners.items()
        for name in names
        if name in vars(owner)
    ]
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        tensor = torch.empty(0, device="cpu")
        is_hooked = _native.hook_addresses(listener, tensor, tensor.untyped_storage(), functions)
    if not is_hooked:
        warnings.warn(
            f"metalheap cannot follow the addresses of torch {torch.__version__}'s tensors, "
            "so it will page without foresight",
            RuntimeWarning,
            stacklevel=1,
        )
    return is_hooked
