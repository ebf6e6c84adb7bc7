"""Runs a program on the CPU without its arithmetic, so that recording it needs no GPU."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

# Below this many elements, values may steer the program, and are quick to compute.
_LARGE = 1 << 18


class DryRun(TorchDispatchMode):
    """An operator on large tensors only makes its outputs. Its workspace is missed."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._outputs: dict[str, Any] = {}

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        schema = func._schema
        if tensors and max(each.numel() for each in tensors) >= _LARGE:
            if torch.Tag.inplace in func.tags and torch.Tag.inplace_view not in func.tags:
                return args[0] if schema.returns else None
            makes_outputs = not any(each.alias_info for each in schema.returns)
            if makes_outputs and (outputs := self._meta_outputs(func, args, kwargs)) is not None:
                return tree_map_only(torch.Tensor, _filled_like, outputs)
        elif torch.Tag.nondeterministic_seeded in func.tags and not tensors:
            outputs = func(*args, **kwargs | {"device": "meta"})
            if outputs.is_floating_point() and outputs.numel() >= _LARGE:
                return _filled_like(outputs)
        return func(*args, **kwargs)

    def _meta_outputs(self, func: Any, args: Sequence[Any], kwargs: Any) -> Any:
        """None where the shapes depend on the values, or the outputs share an input's memory."""
        if func is torch.ops.aten._unsafe_view.default or "split" in func.name():
            return None
        key = repr((func, tree_map_only(torch.Tensor, _layout, (args, kwargs))))
        if key not in self._outputs:
            args, kwargs = tree_map_only(torch.Tensor, _meta_like, (args, kwargs))
            if "device" in kwargs:
                kwargs["device"] = "meta"
            try:
                self._outputs[key] = func(*args, **kwargs)
            except (NotImplementedError, RuntimeError):
                self._outputs[key] = None
        return self._outputs[key]


def _layout(tensor: torch.Tensor) -> str:
    return f"{tensor.shape}{tensor.stride()}{tensor.dtype}"


def _meta_like(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _filled_like(meta: torch.Tensor) -> torch.Tensor:
    """Integers may be used as indices, and small tensors may choose a branch."""
    tensor = torch.empty_strided(meta.shape, meta.stride(), dtype=meta.dtype, device="cpu")
    if not tensor.is_floating_point():
        return tensor.zero_()
    return tensor.normal_() if tensor.numel() < _LARGE else tensor
