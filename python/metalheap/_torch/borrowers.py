"""The libraries that use a tensor's address only until their call returns.

docs/foresight.md explains it. Read a version's source before it goes in the table, and run
tests/cuda/paging on the newest.
"""

import ctypes
import functools
import importlib.util
import os
import re
from collections.abc import Collection, Sequence
from types import ModuleType

import torch

from metalheap._torch.patches import launches
from metalheap._torch.patches.imports import on_import

_INDUCTOR = "torch._inductor"
_CHECKED_VERSIONS = {
    "bitsandbytes": ("0.48", "0.49", "0.50", "0.51"),
    "torchao": ("0.16", "0.17", "0.18"),
    "triton": ("3.6", "3.7", "3.8", "3.9"),
    _INDUCTOR: ("2.11", "2.12", "2.13", "2.14", "2.15", "2.16"),
}
# Code that Triton and Inductor generate for each kernel.
_GENERATED = ("<string>:dynamic_func", "<string>:launcher")
_ANYWHERE = ""
# Collectives go on after they have returned. The rest only clutter a list of libraries.
_TORCHS_NAMESPACES = re.compile(
    "_|aten|c10d|coor|debug|export|flex_|fsdp|inductor|mkl|onednn|prepacked|prims|profiler"
    "|quantiz|rngprims|sparse|static_runtime|symm_mem"
)


def check_names(names: Collection[str]) -> None:
    """Raise unless each is a package, or the namespace of some operators."""
    namespaces = {name.partition("::")[0] for name in torch._C._dispatch_get_all_op_names()}
    for name in names:
        is_refused = name in ("aten", "torch", "symm_mem") or "c10d" in name
        if is_refused or not (name in _CHECKED_VERSIONS or name in namespaces or _places_of(name)):
            loaded = sorted(each for each in namespaces if not _TORCHS_NAMESPACES.match(each))
            cause = "is torch's own" if is_refused else "is no package, and has no operators"
            raise ValueError(
                f"trust names {name!r}, which {cause}. "
                f"Libraries whose operators are loaded: {', '.join(loaded) or 'none'}"
            )


class Borrowers:
    """Keeps an adapter told of who may borrow, as libraries are imported."""

    def __init__(self, adapter: ctypes.CDLL, *, has_kernels: bool) -> None:
        self._adapter = adapter
        self._known = list(_CHECKED_VERSIONS) if has_kernels else ["bitsandbytes", "torchao"]
        self._vouched: frozenset[str] = frozenset()
        self._patched: set[str] = set()
        if has_kernels:
            # Inductor itself is imported only when something is compiled.
            self._trust("torch.empty", [])
            launches.follow_inductors_buffers(adapter, "torch.empty")

    def vouch_for(self, names: Collection[str]) -> None:
        """These take the place of any earlier ones."""
        for name in self._vouched.difference(names):
            self._adapter.metalheap_distrust(name.encode(), None)
        self._vouched = frozenset(names)
        others = self._vouched.difference(_CHECKED_VERSIONS)
        # One library's operators may have their kernels in another.
        places = [place for name in others for place in _places_of(name) or [_ANYWHERE]]
        for name in others:
            self._trust(name, places)
            on_import(name, functools.partial(self._meet_vouched, name))
        for name in self._known:
            on_import(name, functools.partial(self._meet_known, name))

    def _meet_vouched(self, name: str, module: ModuleType) -> None:
        if name in self._vouched and self._is_first_patch(module):
            launches.lend_to_extension(self._adapter, name, module)

    def _meet_known(self, name: str, module: ModuleType) -> None:
        is_inductor = name == _INDUCTOR
        if module.__name__ != (f"{name}.runtime.triton_heuristics" if is_inductor else name):
            return
        version = str(getattr(torch if is_inductor else module, "__version__", "?"))
        is_checked = ".".join(version.split(".")[:2]) in _CHECKED_VERSIONS[name]
        # No real operator has a dot in its namespace.
        namespace = "triton.jit" if name == "triton" else name
        if not is_checked and name not in self._vouched:
            reason = f"used by {name} {version}, which metalheap has not checked"
            self._adapter.metalheap_distrust(namespace.encode(), reason.encode())
        elif name == "bitsandbytes":
            self._trust(name, _places_of(name), keeps_to_schemas=is_checked)
        elif name == "torchao":
            # Its own Python needs no address. Some that it calls on may cache them.
            self._trust(name, [], keeps_to_schemas=is_checked)
        else:
            places = [os.path.dirname(module.__file__ or "?") + os.sep, *_places_of("triton")]
            self._trust(namespace, [*places, *_GENERATED], keeps_to_schemas=True)
            if self._is_first_patch(module):
                lend = launches.lend_to_inductor if is_inductor else launches.lend_to_triton
                lend(self._adapter, namespace, module)

    def _is_first_patch(self, module: ModuleType) -> bool:
        is_first = module.__name__ not in self._patched
        self._patched.add(module.__name__)
        return is_first

    def _trust(self, namespace: str, places: Sequence[str], keeps_to_schemas: bool = False) -> None:
        texts = (ctypes.c_char_p * len(places))(*map(os.fsencode, places))
        self._adapter.metalheap_trust(
            namespace.encode(), texts, ctypes.c_size_t(len(places)), ctypes.c_bool(keeps_to_schemas)
        )


def _places_of(name: str) -> list[str]:
    """How the files of a package or module begin. It is not imported."""
    spec = importlib.util.find_spec(name) if name.isidentifier() and name != "__main__" else None
    if spec and spec.submodule_search_locations:
        return [os.path.join(folder, "") for folder in spec.submodule_search_locations]
    return [f"{spec.origin}:"] if spec and spec.has_location else []
