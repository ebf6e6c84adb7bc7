"""Wraps `Module.__setstate__`, since torch has no hook for a module that is copied or unpickled."""

import functools
import warnings
from collections.abc import Callable

from torch.nn import Module


@functools.cache
def listeners() -> list[Callable[[Module], None]]:
    """Return the list of what to tell of each such module. The first call applies the patch."""
    told: list[Callable[[Module], None]] = []
    set_state = vars(Module).get("__setstate__")
    if not callable(set_state):
        warnings.warn(
            "metalheap cannot name the modules of a copied model, because this torch has no "
            "Module.__setstate__.",
            RuntimeWarning,
            stacklevel=1,
        )
        return told

    @functools.wraps(set_state)
    def telling(module: Module, state: object) -> None:
        set_state(module, state)
        for listener in told:
            listener(module)

    setattr(Module, "__setstate__", telling)  # noqa: B010
    return told
