"""Makes loans of the calls that take tensors without torch's dispatcher."""

import ctypes
import importlib.machinery
from collections.abc import Callable, Container
from types import BuiltinFunctionType, ModuleType
from typing import Any

import torch

from metalheap import _native
from metalheap._torch.triton_kernels import may_store_addresses, only_read


def lending(
    adapter: ctypes.CDLL,
    name: str,
    function: Callable[..., Any],
    reads: Callable[[Any], Container[int | str]] | None = None,
    keeps: Callable[[Any, Any], bool] | None = None,
) -> Callable[..., Any]:
    """The adapter hears of each call as an operator of that name. Only a method has `reads`."""
    adapter.metalheap_loan_schema.restype = ctypes.c_void_p
    schema = adapter.metalheap_loan_schema(name.encode())
    lend = ctypes.cast(adapter.metalheap_lend, ctypes.c_void_p).value or 0
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        return _native.lending(lend, schema, torch.empty(0, device="cpu"), function, reads, keeps)


def lend_to_triton(adapter: ctypes.CDLL, namespace: str, triton: ModuleType) -> None:
    kernel = triton.JITFunction
    kernel.run = lending(
        adapter,
        f"{namespace}::launch",
        kernel.run,
        lambda self: only_read(self.src),
        lambda _, compiled: may_store_addresses(compiled),
    )


def lend_to_inductor(adapter: ctypes.CDLL, namespace: str, heuristics: ModuleType) -> None:
    """A program's own kernels are `custom_kernel`. Some of their arguments may be left out."""

    def reads(tuner: Any) -> Container[int | str]:
        return () if tuner.custom_kernel or tuner.triton_interpret else only_read(tuner.fn.src)

    def keeps(tuner: Any, _: object) -> bool:
        if not tuner.custom_kernel:
            return False
        kernels = [each.kernel for each in tuner.compile_results]
        return not kernels or any(map(may_store_addresses, kernels))

    kind = heuristics.CachingAutotuner
    kind.run = lending(adapter, f"{namespace}::launch", kind.run, reads, keeps)


def follow_inductors_buffers(adapter: ctypes.CDLL, namespace: str) -> None:
    """Or no operator would be seen making them."""
    guards: Any = torch._C._dynamo.guards
    guards._empty_strided_cuda = lending(adapter, f"{namespace}::empty", guards._empty_strided_cuda)


def lend_to_extension(adapter: ctypes.CDLL, namespace: str, module: ModuleType) -> None:
    if not isinstance(getattr(module, "__loader__", None), importlib.machinery.ExtensionFileLoader):
        return
    for name, member in list(vars(module).items()):
        if isinstance(member, BuiltinFunctionType):
            setattr(module, name, lending(adapter, f"{namespace}::{name}", member))
