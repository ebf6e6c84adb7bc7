"""The file that a recording goes to. It can be read at any moment, so a crash loses little."""

import io
import tempfile
import zlib
from pathlib import Path

from metalheap._descriptors import KeptFile
from metalheap._output import errors_naming, is_special

_GZIP_FRAMING = 16 + zlib.MAX_WBITS


class TraceFile:
    """Writes at `path` from the start. A file that was there waits beside it until `finish`.

    If one is waiting already, the last recording never ended, and `path` has only its part.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._target = path.resolve()
        self._previous: Path | None = None
        self._partial = Path(f"{self._target}.partial")
        self._gzip = zlib.compressobj(1, wbits=_GZIP_FRAMING) if path.suffix == ".gz" else None
        with errors_naming(path):
            previous = Path(f"{self._target}.previous")
            if self._target.is_file():
                self._target.replace(self._partial if previous.is_file() else previous)
            if previous.is_file() and not is_special(self._target):
                self._previous = previous
            try:
                # With no buffer, a forked child has nothing to write a second time.
                with io.FileIO(path, "w") as file:
                    self._file = KeptFile(file.fileno())
            except OSError:
                if self._previous:
                    self._previous.replace(self._target)
                raise

    def make_scratch(self) -> KeptFile:
        """A file with no name. It is on the trace's disk, as the usual folder may be in RAM."""
        folder = self._target.parent if self._path.is_file() else None
        with errors_naming(self._path), tempfile.TemporaryFile(dir=folder) as file:
            return KeptFile(file.fileno())

    def write(self, data: bytes) -> None:
        if self._gzip:
            data = self._gzip.compress(data) + self._gzip.flush(zlib.Z_SYNC_FLUSH)
        with errors_naming(self._path):
            self._file.write(data)

    def finish(self) -> None:
        with errors_naming(self._path):
            if self._gzip:
                self._file.write(self._gzip.flush())
            self._file.close()
        if self._previous:
            self._previous.unlink(missing_ok=True)

    def abandon(self) -> None:
        """Puts the earlier file back, and keeps what was written beside it."""
        self._file.close()
        previous, self._previous = self._previous, None
        if previous:
            if self._target.stat().st_size:
                self._target.replace(self._partial)
            previous.replace(self._target)
