"""The exceptions of the public interface, and the other ways of telling the user."""

import contextlib
import importlib
import sys
import warnings


class OutOfMemoryError(MemoryError):
    """Purging, flushing and paging could not make room. The message says what fills it."""

    __module__ = "metalheap"


class BufferTooLargeError(ValueError):
    """The request is longer than one buffer can be on this device."""

    __module__ = "metalheap"


class InstallError(RuntimeError):
    """The allocator cannot be swapped into torch, or has not been. Nothing was changed."""

    __module__ = "metalheap"


class UncheckedTorchError(InstallError):
    """The swap depends on internals that this torch has changed."""


def say(text: str) -> None:
    """In one write, so that the lines of several processes do not mix. A daemon has no stderr."""
    if sys.stderr:
        with contextlib.suppress(OSError, ValueError):
            sys.stderr.write(f"{text}\n")
            sys.stderr.flush()


def warn_of_missing_patch(target: str, effect: str) -> None:
    version = importlib.import_module("torch").__version__
    text = f"metalheap cannot follow {target} in torch {version}, so {effect}"
    warnings.warn(text, RuntimeWarning, stacklevel=1)
