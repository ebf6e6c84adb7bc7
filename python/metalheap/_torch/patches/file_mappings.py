"""Wraps `UntypedStorage.from_file`, through which torch.load and safetensors map a checkpoint."""

import functools
import os
import warnings
from collections.abc import Callable

import torch


@functools.cache
def listeners() -> list[Callable[[int], None]]:
    """Return the list of what to tell the size of each new private mapping, once it is made.

    The first call applies the patch.
    """
    told: list[Callable[[int], None]] = []
    from_file = getattr(torch.UntypedStorage, "from_file", None)
    if not callable(from_file):
        warnings.warn(
            "metalheap's trace may miss a checkpoint that is mapped only briefly, because this "
            "torch has no UntypedStorage.from_file.",
            RuntimeWarning,
            stacklevel=1,
        )
        return told

    @functools.wraps(from_file)
    def telling(*arguments: object, **options: object) -> torch.UntypedStorage:
        storage: torch.UntypedStorage = from_file(*arguments, **options)
        is_shared = arguments[1] if len(arguments) > 1 else options.get("shared")
        for listener in () if is_shared else list(told):
            listener(storage.nbytes())
        return storage

    setattr(torch.UntypedStorage, "from_file", staticmethod(telling))  # noqa: B010
    # A forked child records nothing.
    os.register_at_fork(after_in_child=told.clear)
    return told
