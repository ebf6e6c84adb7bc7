"""Programs in which native code keeps a tensor's address."""

import ctypes
import tempfile

import torch
from harness import (
    DEVICE,
    LIBRARIES,
    SIDE,
    churn,
    extension,
    fill_at,
    read_at,
    square,
    stable_address,
    stable_call,
)
from torch import nn


def through_kept_addresses(pairs):
    """Each pair is a tensor and its address."""
    results = []
    for step in range(3):
        churn()
        for tensor, address in pairs:
            results += [read_at(address), tensor.sum()]
            fill_at(address, step + 1)
    churn()
    return results + [tensor for tensor, _ in pairs]


def taken_by(takers):
    tensors = [square() for _ in takers]
    churn()
    for tensor in tensors:  # Each now has a clean copy on the host.
        tensor.sum()
    pairs = [(tensor, take(tensor)) for take, tensor in zip(takers, tensors, strict=True)]
    return through_kept_addresses(pairs)


def python_keeps_addresses():
    return taken_by(
        [
            torch.Tensor.data_ptr,
            getattr(torch.Tensor, "const_data_ptr", torch.Tensor.data_ptr),
            torch._C._data_address,
            lambda tensor: tensor.untyped_storage().data_ptr(),
            lambda tensor: tensor.untyped_storage()[:4096].data_ptr(),
            lambda tensor: torch.from_dlpack(tensor).data_ptr(),
            stable_address,
        ]
    )


def a_plain_library_keeps_addresses():
    address = ctypes.CDLL(LIBRARIES["plain"]).address
    address.argtypes, address.restype = [ctypes.c_int, ctypes.c_void_p], ctypes.c_uint64
    return taken_by([lambda each, way=way: address(way, each._cdata) for way in range(5)])


def an_extension_keeps_addresses():
    address = extension("with_pybind").address
    return taken_by([lambda each, way=way: address(way, each) for way in range(6)])


def an_extension_keeps_the_addresses_of_its_own_tensors():
    doubled = extension("with_pybind").doubled
    return through_kept_addresses([doubled(way, square()) for way in range(6)])


def an_extension_runs_operators_in_parallel():
    tensors = [square() for _ in range(4)]
    for _ in range(2):
        extension("with_pybind").double_in_parallel(tensors)
        churn()
    return tensors


def a_pack_hook_keeps_addresses():
    """The hook runs inside an operator that is allowed the same address."""
    address = extension("with_pybind").address
    pairs = []
    for take in (stable_address, torch.Tensor.data_ptr, lambda each: address(1, each)):

        def pack(tensor, take=take):
            pairs.append((tensor.detach(), take(tensor)))

        hidden = square().requires_grad_() * 2
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda _: None):
            hidden.sin().exp()  # One saves its input, and the other its result.
    return through_kept_addresses(pairs)


def a_custom_operator_keeps_an_address():
    pairs = []

    @torch.library.custom_op("foresight::keep", mutates_args=())
    def keep(tensor: torch.Tensor) -> None:
        pairs.append((tensor, tensor.data_ptr()))

    keep(square())
    return through_kept_addresses(pairs)


def a_kernel_is_called_behind_the_dispatcher():
    left, right, output = square(), square(), square()
    churn()
    output.sum()
    stable_call(f"aoti_torch_{DEVICE}_mm_out", output, left, right)
    churn()
    return [output]


def a_model_compiled_ahead_of_time():
    layers = [part for _ in range(3) for part in (nn.Linear(SIDE, SIDE), nn.GELU())]
    model, inputs = nn.Sequential(*layers).to(DEVICE), [square() for _ in range(3)]
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        exported = torch.export.export(model, (inputs[0],))
        path = torch._inductor.aoti_compile_and_package(
            exported, package_path=f"{folder}/model.pt2"
        )
        compiled = torch._inductor.aoti_load_package(path)
        for _ in range(3):
            churn()
            inputs = [compiled(each) + each for each in inputs]
    return inputs


def a_library_that_cannot_be_followed():
    """It needs a process of its own, as nothing moves afterwards."""
    return taken_by([lambda each: extension("unpacking").address(each)] * 2)
