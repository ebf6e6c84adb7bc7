"""Learns from torch's hooks what modules are called, and what their blocks are for."""

from __future__ import annotations

import dataclasses
import gc
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import Module
from torch.nn.modules import module as module_hooks
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from metalheap import _native
from metalheap._torch.patches import module_copies


@dataclasses.dataclass
class _Named:
    module: weakref.ref[Module]
    name: str
    """The class of its outermost module, and the attributes that lead from there."""


@dataclasses.dataclass
class _Stepping:
    optimizer: weakref.ref[Optimizer]
    steps: int = 0
    states: int = 0


class Roles:
    """Its tables are by id(), as a module may define equality. No hook runs for a forward pass."""

    def __init__(self, block_of: Callable[[int], int], end_step: Callable[[], None]) -> None:
        self._block_of = block_of
        self._end_step = end_step
        self._modules: dict[int, _Named] = {}
        self._optimizers: dict[int, _Stepping] = {}
        self._marks = 0
        self._hooks = [
            module_hooks.register_module_module_registration_hook(self._adding_module),
            module_hooks.register_module_parameter_registration_hook(self._adding_parameter),
            register_optimizer_step_pre_hook(self._before_step),
            register_optimizer_step_post_hook(self._after_step),
        ]
        module_copies.listeners()[:] = [self._name_tree]
        self._find_existing()

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()
        module_copies.listeners().clear()
        for identity in list(self._modules):
            self._forget(identity)

    def note_mark(self) -> None:
        self._marks += 1
        if _is_due(self._marks):
            self.assign_all()

    def assign_all(self) -> None:
        """Give each block of a known module or optimiser its role, and its module's name."""
        homes: dict[int, str] = {}
        # A subclass or a mode must not see these reads, and cannot then refuse them.
        with torch._C.DisableTorchFunction():
            for named in list(self._modules.values()):
                attributes = getattr(named.module(), "__dict__", {})
                for buffer in list(attributes.get("_buffers", {}).values()):
                    # One that is joined to again and again is a leak, and must stay in sight.
                    self._assign(buffer, "weight", named.name, unless_joined=True)
                for parameter in list(attributes.get("_parameters", {}).values()):
                    if id(parameter) not in homes:
                        homes[id(parameter)] = named.name
                        self._assign_parameter(parameter, named.name)
            for stepping in list(self._optimizers.values()):
                if (optimizer := stepping.optimizer()) is not None:
                    self._assign_optimizer(optimizer, homes)

    def _assign_optimizer(self, optimizer: Optimizer, homes: dict[int, str]) -> None:
        for group in getattr(optimizer, "param_groups", ()):
            for parameter in group["params"]:
                if id(parameter) not in homes:
                    self._assign_parameter(parameter, "")
        for parameter, state in list(getattr(optimizer, "state", {}).items()):
            for value in list(state.values()) if isinstance(state, dict) else [state]:
                for tensor in list(value) if isinstance(value, list | tuple) else [value]:
                    self._assign(tensor, "optimiser state", homes.get(id(parameter), ""))

    def _assign_parameter(self, parameter: object, module: str) -> None:
        if isinstance(parameter, torch.Tensor) and parameter.is_leaf:
            self._assign(parameter, "weight", module)
            self._assign(parameter.grad, "gradient", module)

    def _assign(self, tensor: object, role: str, module: str, unless_joined: bool = False) -> None:
        if isinstance(tensor, torch.Tensor):
            _native.assign_block(self._block_of(tensor._cdata), role, module, unless_joined)

    def _adding_module(self, parent: Module, attribute: str, child: Module | None) -> None:
        # A module keeps its first home: a slice of a Sequential adopts its layers too.
        if not torch.compiler.is_compiling() and child is not None and self._is_outermost(child):
            self._name_tree(child, f"{self._name_of(parent)}.{attribute}")

    def _adding_parameter(self, module: Module, _attribute: str, parameter: object) -> None:
        if not torch.compiler.is_compiling():
            with torch._C.DisableTorchFunction():
                self._assign(parameter, "weight", self._name_of(module))

    def _before_step(self, optimizer: Optimizer, *_arguments: object) -> None:
        if not torch.compiler.is_compiling() and id(optimizer) not in self._optimizers:
            self._keep(optimizer)

    def _after_step(self, optimizer: Optimizer, *_arguments: object) -> None:
        if torch.compiler.is_compiling() or not (stepping := self._optimizers.get(id(optimizer))):
            return
        self._end_step()
        stepping.steps += 1
        states = len(getattr(optimizer, "state", ()))
        if _is_due(stepping.steps) or states != stepping.states:
            stepping.states = states
            self.assign_all()

    def _find_existing(self) -> None:
        # Not isinstance(), which would run the code of proxies.
        found = [each for each in gc.get_objects() if issubclass(type(each), Module | Optimizer)]
        modules = [each for each in found if isinstance(each, Module)]
        inner = {id(child) for each in modules for child in _children(each).values()}
        for each in found:
            if isinstance(each, Optimizer):
                self._keep(each)
            elif id(each) not in inner:
                self._name_tree(each)

    def _keep(self, optimizer: Optimizer) -> None:
        identity = id(optimizer)
        reference = weakref.ref(optimizer, lambda _: self._optimizers.pop(identity, None))
        self._optimizers[identity] = _Stepping(reference)

    def _is_outermost(self, module: Module) -> bool:
        return id(module) not in self._modules or "." not in self._modules[id(module)].name

    def _name_of(self, module: Module) -> str:
        if id(module) not in self._modules:
            self._name(module, type(module).__name__)
        return self._modules[id(module)].name

    def _name_tree(self, root: Module, name: str | None = None) -> None:
        waiting, seen = [(root, name or type(root).__name__)], set()
        while waiting:
            module, path = waiting.pop()
            if isinstance(module, Module) and id(module) not in seen:
                seen.add(id(module))
                self._name(module, path)
                children = reversed(_children(module).items())
                waiting += [(child, f"{path}.{attribute}") for attribute, child in children]

    def _name(self, module: Module, name: str) -> None:
        identity = id(module)
        self._modules[identity] = _Named(
            weakref.ref(module, lambda _: self._forget(identity)), name
        )
        _native.name_module(identity, name)

    def _forget(self, identity: int) -> None:
        self._modules.pop(identity, None)
        _native.name_module(identity, "")


def _children(module: Module) -> dict[str, Any]:
    """Unlike named_children(), this works on a module that is half made."""
    return dict(vars(module).get("_modules", {}).items())


def _is_due(count: int) -> bool:
    """Roles settle early, so they are looked at ever less often: at each power of two."""
    return count & (count - 1) == 0
