"""Records what an allocator does. The core queues events, and a thread here writes them out."""

import contextlib
import os
import threading
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

from metalheap import _install, _native
from metalheap._device_names import core_name
from metalheap._torch import Device
from metalheap._traces.schema import COLUMNS, FORMAT_VERSION, OP_NAMES
from metalheap._traces.trace_file import TraceFile

_SECONDS_BETWEEN_WRITES = 0.25


@contextlib.contextmanager
def record(path: str | os.PathLike[str], device: "Device | None" = None) -> Iterator[None]:
    """Writes a trace of the installed allocator to `path`, gzipped if the name ends in `.gz`.

    The trace begins with the blocks that are already live. If the disk fills, the program runs
    on, and the error is raised at the end of the `with` block.
    """
    recording = Recording(_install.allocator_for(device), Path(path))
    try:
        yield
    finally:
        recording.close()


class Recording:
    def __init__(self, allocator: _native.NativeAllocator, path: Path) -> None:
        self.path = path
        self._recorder = _native.Recorder(allocator, OP_NAMES)
        self._process = os.getpid()
        self._closing = threading.Event()
        self._error: OSError | None = None

        with contextlib.ExitStack() as undo:
            self._recorder.start()
            self._started = time.monotonic_ns()
            undo.callback(self._discard_events)
            self._file = TraceFile(path.expanduser())
            undo.callback(self._file.abandon)
            self._file.write(
                f"# metalheap trace version={FORMAT_VERSION} device={_device_of(allocator)}\n"
                f"{','.join(COLUMNS)}\n".encode()
            )
            self._writer = threading.Thread(target=self._run, name="metalheap-record", daemon=True)
            self._writer.start()
            undo.pop_all()

    def close(self) -> None:
        if os.getpid() != self._process or self._closing.is_set():
            return
        self._closing.set()
        self._writer.join()
        if self._error:
            raise self._error

    def _run(self) -> None:
        is_stopped = False
        try:
            while not is_stopped:
                if self._closing.wait(_SECONDS_BETWEEN_WRITES):
                    self._recorder.stop()
                    is_stopped = True
                for rows in self._backlog():
                    self._file.write(rows)
            self._file.write(b"end,,,,%d\n" % ((time.monotonic_ns() - self._started) // 1000))
            self._file.finish()
        except OSError as error:
            self._error = error
            self._discard_events(stop=not is_stopped)
            self._file.abandon()
            if not is_stopped:
                warnings.warn(f"metalheap stopped recording: {error}", RuntimeWarning, stacklevel=1)

    def _discard_events(self, *, stop: bool = True) -> None:
        if stop:
            self._recorder.stop()
        for _ in self._backlog():
            pass

    def _backlog(self) -> Iterator[bytes]:
        has_more = True
        while has_more:
            rows, has_more = self._recorder.read()
            if rows:
                yield rows


def _device_of(allocator: _native.NativeAllocator) -> str:
    (kind,) = (
        kind
        for kind, allocators in _install.installed_allocators().items()
        if allocator in allocators
    )
    return core_name(kind)
