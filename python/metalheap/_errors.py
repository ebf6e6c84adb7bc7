"""The exceptions of the public interface."""

import importlib
import warnings


class OutOfMemoryError(MemoryError):
    """Purging, flushing and paging could not make room. The message itemises what is held."""

    __module__ = "metalheap"


class BufferTooLargeError(ValueError):
    """The request is longer than one buffer can be on this device."""

    __module__ = "metalheap"


class InstallError(RuntimeError):
    """The allocator cannot be swapped into torch, or has not been. Nothing was changed."""

    __module__ = "metalheap"


class UncheckedTorchError(InstallError):
    """The swap depends on internals that this torch has changed."""


def warn_of_missing_patch(target: str, effect: str) -> None:
    version = importlib.import_module("torch").__version__
    text = f"metalheap cannot follow {target} in torch {version}, so {effect}"
    warnings.warn(text, RuntimeWarning, stacklevel=1)
