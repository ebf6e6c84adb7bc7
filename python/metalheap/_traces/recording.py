"""Records what an allocator does. The core queues events, and a thread here has them written."""

import contextlib
import os
import threading
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

from metalheap import _install, _native
from metalheap._device_names import core_name
from metalheap._output import errors_naming
from metalheap._torch import Device
from metalheap._traces.schema import COLUMNS, FORMAT_VERSION, LIMIT_NAMES, MISSING, OP_NAMES, Op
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
        self._recorder = _native.Recorder(allocator, OP_NAMES, LIMIT_NAMES)
        self._process = os.getpid()
        # Not the thread's `join`: once interrupted, that takes the thread to have ended.
        self._closing, self._closed = threading.Event(), threading.Event()
        self._error: Exception | None = None

        with contextlib.ExitStack() as undo:
            undo.callback(self._recorder.stop)
            self._recorder.start()
            self._started = time.monotonic_ns()
            self._file = TraceFile(path.expanduser())
            undo.callback(self._file.abandon)
            self._file.write(
                f"# metalheap trace version={FORMAT_VERSION} device={_device_of(allocator)}\n"
                f"{','.join(COLUMNS)}\n".encode()
            )
            self._scratch = self._file.make_scratch()
            self._recorder.overflow_into(self._scratch.fileno())
            undo.callback(self._closing.set)
            threading.Thread(target=self._run, name="metalheap-record", daemon=True).start()
            undo.pop_all()

    def close(self) -> None:
        if os.getpid() != self._process or self._closing.is_set():
            return
        try:
            self._wait_for_writer()
        except KeyboardInterrupt:
            # Little is left to write. Only a second interrupt gives that up.
            self._wait_for_writer()
            raise
        if self._error:
            raise self._error

    def _wait_for_writer(self) -> None:
        self._closing.set()
        self._closed.wait()

    def _run(self) -> None:
        try:
            with errors_naming(self.path):
                self._write_to_the_end()
        except Exception as error:
            self._error = error
            self._recorder.stop()
            self._file.abandon()
            if not self._closing.is_set():
                warnings.warn(f"metalheap stopped recording: {error}", RuntimeWarning, stacklevel=1)
        finally:
            self._scratch.close()
            self._closed.set()

    def _write_to_the_end(self) -> None:
        has_more = True
        while not self._closing.wait(0 if has_more else _SECONDS_BETWEEN_WRITES):
            has_more = self._write_some()
        self._recorder.stop()
        ended = self._now()
        while self._write_some():
            pass
        self._recorder.add_rows([(Op.END, MISSING, ended, MISSING, "")])
        self._write_some()
        self._file.finish()

    def _write_some(self) -> bool:
        """Returns whether more is waiting."""
        text, has_more = self._recorder.read()
        if text:
            self._file.write(text)
        return has_more

    def _now(self) -> int:
        return (time.monotonic_ns() - self._started) // 1000


def _device_of(allocator: _native.NativeAllocator) -> str:
    (kind,) = (
        kind
        for kind, allocators in _install.installed_allocators().items()
        if allocator in allocators
    )
    return core_name(kind)
