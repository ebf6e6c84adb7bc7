"""The exceptions of the public interface."""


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
