"""One block from an `Allocator`."""

from __future__ import annotations

from concurrent.futures import Future
from typing import Any

from metalheap._cuda_streams import is_other_stream, wait_for_default_stream
from metalheap._native import DLPACK_CPU, DLPACK_CUDA, Memory, Viewable
from metalheap._queue import FutureQueue


class Buffer(Viewable):
    """Bytes to view through the buffer protocol or DLPack. A view keeps its memory alive.

    It is freed by `free()`, at the end of a `with` block, or when nothing refers to it.
    """

    __module__ = "metalheap"

    def __init__(self, memory: Memory, size: int, queue: FutureQueue, gpu: int | None) -> None:
        super().__init__()
        # A list, so that of two threads that free at once exactly one gets the memory.
        self._memory = [memory]
        self._pinned: Memory | None = None
        self._size = size
        self._queue = queue
        self._gpu = gpu

    @property
    def nbytes(self) -> int:
        return self._size

    @property
    def address(self) -> int:
        """The pointer, or on Metal the `id<MTLBuffer>`. It is 0 for an empty buffer."""
        return self._lend().address

    def free(self, after: Future[Any] | None = None) -> None:
        """Give the memory back, once its views are gone and the future `after` is done."""
        if after is not None and not isinstance(after, Future):
            raise TypeError(f"after must be a concurrent.futures.Future, not {after!r}")
        try:
            memory = self._memory.pop()
        except IndexError:
            raise ValueError("double free: this buffer was already freed") from None
        if after is not None:
            memory.put_in_flight()
            self._queue.hold(memory, after)

    def __len__(self) -> int:
        return self._size

    def __enter__(self) -> Buffer:
        return self

    def __exit__(self, *exception: object) -> None:
        self._memory.clear()

    def __repr__(self) -> str:
        return f"<metalheap.Buffer of {self._size} bytes{'' if self._memory else ', freed'}>"

    def __reduce_ex__(self, protocol: object) -> Any:
        raise TypeError("a Buffer cannot be copied or pickled: use bytes(buffer)")

    def __dlpack_device__(self) -> tuple[int, int]:
        return (DLPACK_CPU, 0) if self._gpu is None else (DLPACK_CUDA, self._gpu)

    def __dlpack__(self, **options: Any) -> Any:
        if self._gpu is None:
            import numpy

            return numpy.frombuffer(memoryview(self), numpy.uint8).__dlpack__(**options)
        device = self.__dlpack_device__()
        if options.get("copy") or options.get("dl_device") not in (None, device):
            raise BufferError("a CUDA buffer can only be viewed where it is")
        memory = self._lend()
        stream: Any = options.get("stream")
        if is_other_stream(stream) and self._size:
            wait_for_default_stream(stream, self._gpu)
            # Not the stream itself, which its owner may destroy before the buffer goes.
            memory.record_every_stream()
        return memory.to_dlpack(*device)

    def _lend(self, pin: bool = False) -> Memory:
        """Return the memory for a view. With `pin`, it lives as long as this object does."""
        try:
            memory = self._memory[0]
        except IndexError:
            raise ValueError("this buffer was freed") from None
        if pin:
            self._pinned = memory
        return memory
