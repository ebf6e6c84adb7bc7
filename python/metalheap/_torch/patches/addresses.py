"""Tells an adapter of the ways to an address that do not go through a tensor's accessors."""

import ctypes
import functools
import importlib.machinery
from collections.abc import Callable
from types import MethodDescriptorType
from typing import Any

import torch

from metalheap import _native

# They reach a storage's bytes only through operators. Any other counts as taking its address.
_HARMLESS_METHODS = (
    *("copy_", "element_size", "fill_", "is_shared", "nbytes", "new", "resizable"),
    *("_fix_weakref", "_get_filename", "_weak_ref"),
)
_Body = ctypes.CFUNCTYPE(None)


def follow_addresses(adapter: ctypes.CDLL) -> bool:
    """False if this torch has a way to an address that would go unheard.

    Call it once for an adapter, which then takes any other's place.
    """
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        tensor = torch.empty(1, device="cpu")
        if not _hook_storage_methods(adapter, tensor.untyped_storage()):
            return False
        adapter.metalheap_follow_python(ctypes.c_void_p(_native.FIND_PYTHON_FRAME))
        _hook_file_transfers()
        _hook_metal_kernels()
        _hook_imports(adapter)
        _show_harmless_calls(adapter, tensor)
        return _hears_every_way(adapter, tensor)


def _hook_storage_methods(adapter: ctypes.CDLL, example: torch.UntypedStorage) -> bool:
    members = vars(torch._C.StorageBase)
    methods = [
        member
        for name, member in members.items()
        if isinstance(member, MethodDescriptorType) and name not in _HARMLESS_METHODS
    ]
    listener = ctypes.cast(adapter.metalheap_note_storage_method, ctypes.c_void_p).value or 0
    return _native.hook_storage_methods(listener, example, methods, members.get("__getitem__"))


@functools.cache
def _hook_file_transfers() -> None:
    """GPUDirect Storage's functions take storages, and not tensors."""

    def announcing(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*arguments: object) -> Any:
            for argument in arguments:
                if torch.is_storage(argument):
                    argument.data_ptr()
            return function(*arguments)

        return call

    for name in [name for name in vars(torch._C) if name.startswith("_gds_")]:
        setattr(torch._C, name, announcing(getattr(torch._C, name)))


@functools.cache
def _hook_metal_kernels() -> None:
    """A compiled shader takes its addresses in a dispatch queue, where no operator can run."""
    if not (kernel := getattr(torch._C, "_mps_MetalKernel", None)):
        return
    launch = kernel.__call__

    def announce_and_launch(self: object, *arguments: object, **options: object) -> Any:
        for argument in arguments:
            for each in argument if isinstance(argument, list | tuple) else [argument]:
                if isinstance(each, torch.Tensor):
                    each.data_ptr()
        return launch(self, *arguments, **options)

    kernel.__call__ = announce_and_launch


def _hook_imports(adapter: ctypes.CDLL) -> None:
    """An extension's arguments must be followed from its first call."""
    loader = importlib.machinery.ExtensionFileLoader
    create = loader.create_module

    @functools.wraps(create)
    def create_and_follow(self: Any, spec: Any) -> Any:
        module = create(self, spec)
        adapter.metalheap_follow_new_extensions()
        return module

    loader.create_module = create_and_follow  # type: ignore[method-assign]
    adapter.metalheap_follow_new_extensions()


def _show_harmless_calls(adapter: ctypes.CDLL, tensor: torch.Tensor) -> None:
    """Or torch.save, copy.deepcopy and torch.compile would pin every tensor that they look at."""
    storage = ctypes.c_void_p(tensor.untyped_storage()._cdata)
    guards: Any = torch._C._dynamo.guards
    bodies: list[Callable[[], object]] = [
        tensor.untyped_storage,
        lambda: torch._C._has_storage(tensor),
        lambda: guards._reinterpret_tensor(tensor, (1,), (1,), 0),
        lambda: guards.assert_alignment(tensor, 16),
    ]
    if hasattr(guards, "copy_if_misaligned"):
        bodies.append(lambda: guards.copy_if_misaligned(tensor))
    for body in bodies:
        adapter.metalheap_learn_harmless(storage, _Body(body))


def _hears_every_way(adapter: ctypes.CDLL, tensor: torch.Tensor) -> bool:
    storage = tensor.untyped_storage()
    ways: list[Callable[[], object]] = [
        tensor.data_ptr,
        tensor.__dlpack__,
        storage.data_ptr,
        lambda: storage[:1],
    ]
    hears = adapter.metalheap_hears_access
    hears.restype = ctypes.c_bool
    return all(hears(ctypes.c_void_p(storage._cdata), _Body(way)) for way in ways)
