"""Files that stay open beside the user's program, which may close or replace any descriptor."""

import contextlib
import errno
import fcntl
import os
import resource

# Clear of the standard streams, and of the low numbers that programs open and assign.
_LOWEST_NUMBER = 512


class KeptFile:
    """Its number is used, and closed, only while it is still this file's."""

    def __init__(self, opened: int) -> None:
        """Keeps a copy of the descriptor. The caller closes its own."""
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        lowest = _LOWEST_NUMBER if limit < 0 else min(_LOWEST_NUMBER, max(3, limit // 2))
        self._status = os.fstat(opened)
        self._number: int | None = fcntl.fcntl(opened, fcntl.F_DUPFD_CLOEXEC, lowest)

    def fileno(self) -> int:
        with contextlib.suppress(OSError):
            if self._number is not None and os.path.samestat(os.fstat(self._number), self._status):
                return self._number
        self._number = None
        raise OSError(errno.EBADF, "the program has closed the file")

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self.fileno(), rest) :]

    def close(self) -> None:
        try:
            number = self.fileno()
        except OSError:
            return
        self._number = None
        os.close(number)
