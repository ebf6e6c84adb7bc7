"""Records what an allocator does. The core queues events, and a thread here has them written."""

import contextlib
import os
import threading
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

from metalheap import _install, _native, _outside
from metalheap._explain import marks, owners, watching
from metalheap._output import errors_naming
from metalheap._torch import Device
from metalheap._torch.recompute import replays_of
from metalheap._traces.mapped_weights import MappedWeights
from metalheap._traces.names import to_cell
from metalheap._traces.schema import (
    COLUMNS,
    DROPPED,
    FORMAT_VERSION,
    LIMIT_NAMES,
    MAPPED_WEIGHTS,
    MISSING,
    OP_NAMES,
    OWNER_FIELDS,
    SHARED_GROWTH,
    Op,
)
from metalheap._traces.trace_file import TraceFile

_SECONDS_BETWEEN_WRITES = 0.25
# Measuring the rest of the process reads page tables, so it gets only this share of the time.
_SHARE_FOR_OUTSIDE = 0.01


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
        self._allocator = allocator
        self._next_outside = 0.0
        self._recorder = _native.Recorder(allocator, OP_NAMES, LIMIT_NAMES)
        self._process = os.getpid()
        # Not the thread's `join`: once interrupted, that takes the thread to have ended.
        self._closing, self._closed = threading.Event(), threading.Event()
        self._error: Exception | None = None
        device = _install.device_of(allocator)
        self._mapped: MappedWeights | None = None
        self._shared_has_grown = False
        self._earlier_replays = replays_of(allocator).count

        with contextlib.ExitStack() as undo:
            self._labels = marks.Labels()
            undo.callback(self._stop_listening)
            if device == "host" and MappedWeights.can_be_seen():
                self._mapped = MappedWeights()
            undo.callback(self._recorder.stop)
            watching.assign_roles()
            self._recorder.start()
            self._started = time.monotonic_ns()
            self._file = TraceFile(path.expanduser())
            undo.callback(self._file.abandon)
            self._file.write(
                f"# metalheap trace version={FORMAT_VERSION} device={device}\n"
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
            watching.assign_roles()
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
            self._stop_listening()
            self._scratch.close()
            self._closed.set()

    def _write_to_the_end(self) -> None:
        has_more = True
        while not self._closing.wait(0 if has_more else _SECONDS_BETWEEN_WRITES):
            has_more = self._write_some()
            if not has_more:
                self._add_mapped(self._now())
            if not has_more and time.monotonic() >= self._next_outside:
                self._add_outside(self._now())
        self._recorder.stop()
        # No label may follow the last row.
        self._labels.close()
        ended = self._now()
        while self._write_some():
            pass
        self._add_mapped(ended)
        self._add_outside(ended)
        # The owners in those rows must be named before the end.
        while self._write_some():
            pass
        self._recorder.add_rows([(Op.END, MISSING, ended, MISSING, "")])
        while self._write_some():
            pass
        self._file.finish()

    def _stop_listening(self) -> None:
        self._labels.close()
        if self._mapped:
            self._mapped.close()

    def _write_some(self) -> bool:
        """Returns whether more is waiting."""
        self._recorder.add_rows(
            [(Op.LABEL, mark, 0, MISSING, to_cell(name)) for mark, name in self._labels.take()]
        )
        text, has_more = self._recorder.read()
        if text:
            self._file.write(text)
        names = [row for number in self._recorder.take_unnamed() for row in _names_of(number)]
        self._recorder.add_rows(names)
        return has_more or bool(names)

    def _add_mapped(self, microseconds: int) -> None:
        if self._mapped:
            row = (Op.OUTSIDE, self._mapped.take_most(), microseconds, MISSING, MAPPED_WEIGHTS)
            self._recorder.add_rows([row])

    def _add_outside(self, microseconds: int) -> None:
        start, used = time.monotonic(), time.thread_time()
        kinds = _outside.by_kind(self._allocator).items()
        self._recorder.add_rows(
            [(Op.OUTSIDE, size, microseconds, MISSING, kind) for kind, size in kinds if size]
        )
        replays = replays_of(self._allocator)
        if replays.count > self._earlier_replays or replays.dropped_bytes:
            row = (Op.OUTSIDE, replays.peak_dropped_bytes, microseconds, MISSING, DROPPED)
            self._recorder.add_rows([row])
        growing = [
            (h["growth"] or h["recent_growth"], h["owner"]) for h in watching.shared_holders()
        ]
        size, owner = max(growing, default=(0, MISSING))
        if size or self._shared_has_grown:
            self._recorder.add_rows([(Op.OUTSIDE, size, microseconds, owner, SHARED_GROWTH)])
        self._shared_has_grown = bool(size)
        self._next_outside = start + (time.thread_time() - used) / _SHARE_FOR_OUTSIDE

    def _now(self) -> int:
        return (time.monotonic_ns() - self._started) // 1000


def _names_of(number: int) -> Iterator[tuple[int, int, int, int, str]]:
    owner = owners.describe(number)
    for op, field in OWNER_FIELDS.items():
        if name := getattr(owner, field):
            yield op, owner.is_in_pass if op == Op.ROLE else MISSING, 0, number, to_cell(name)
    if code := owner.code:
        yield Op.LABEL, 0, 0, number, to_cell(code)
