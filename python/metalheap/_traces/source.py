"""A trace file's bytes and text: decompressed, decoded and within the size limit."""

import codecs
import gzip
import io
import json
import stat
import zlib
from collections.abc import Iterator
from pathlib import Path

import filetype  # type: ignore[import-untyped]

from metalheap._sizes import format_size
from metalheap._traces.events import TraceError

DEFAULT_MAX_SIZE = 1 << 30

_CHUNK = 1 << 18
_GREATEST_GZIP_RATIO = 1032
# Only these are refused: a title above the header can begin as some other kinds of file do.
_OTHER_ARCHIVES = ("zip", "xlsx", "xls", "ods", "xz", "zst", "bz2", "7z", "rar")


class Source:
    def __init__(self, path: Path, max_size: int) -> None:
        self.path = path
        self.is_cut_short = False
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise TraceError(path, "this is not a regular file")
        kind = filetype.guess_extension(path)
        if kind in _OTHER_ARCHIVES:
            cause = f"this is an archive or a workbook (.{kind}); save it as CSV, plain or gzipped"
            raise TraceError(path, cause)
        self._is_gzip = kind == "gz"
        if self._exceeds(max_size, status.st_size):
            verb = "expands past" if self._is_gzip else "is larger than"
            raise TraceError(
                path, f"the file {verb} the limit of {format_size(max_size)}; --max-size raises it"
            )
        self.start = next(self.chunks(4))

    def chunks(self, size: int = _CHUNK) -> Iterator[bytes]:
        """Yields as much as can be read, and sets `is_cut_short` if the gzip stream has no end."""
        chunk = bytearray()
        with gzip.open(self.path) if self._is_gzip else self.path.open("rb") as file:
            try:
                # Unlike read, read1 loses nothing when the stream ends early.
                while piece := file.read1(size):
                    chunk += piece
                    if len(chunk) >= size:
                        yield bytes(chunk)
                        chunk.clear()
            except EOFError:
                self.is_cut_short = True
            except (gzip.BadGzipFile, zlib.error) as error:
                raise TraceError(self.path, f"the gzip data is damaged ({error})") from None
        yield bytes(chunk)

    def text(self) -> Iterator[str]:
        """Yields the text in pieces, with every kind of line end as a newline."""
        # All that matters is ASCII, as in JSON, so UTF-8 serves for the legacy code pages too.
        characters = codecs.getincrementaldecoder(json.detect_encoding(self.start))("replace")
        decoder = io.IncrementalNewlineDecoder(characters, translate=True)
        yield from map(decoder.decode, self.chunks())
        yield decoder.decode(b"", final=True)

    def _exceeds(self, limit: int, stored: int) -> bool:
        if not self._is_gzip or stored > limit:
            return stored > limit
        if stored * _GREATEST_GZIP_RATIO <= limit:
            return False
        # Measuring first is far quicker than finding out in the middle of a replay.
        size = 0
        for chunk in self.chunks():
            size += len(chunk)
            if size > limit:
                return True
        return False
