"""Puts the data of NumPy's arrays in the host allocator, in every thread."""

from metalheap import _native


def attach(allocator: _native.NativeAllocator) -> None:
    """New arrays come from `allocator`, which must be the same host one each time."""
    allocator.keep_for_ever()
    _native.attach_numpy(allocator.handle)


def detach() -> None:
    """New arrays come from NumPy's own allocator again. Existing ones stay valid."""
    _native.detach_numpy()
