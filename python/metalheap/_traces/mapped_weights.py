"""Watches for checkpoints that the process has mapped, whose weights no allocator hears of."""

import contextlib
import re
import time
from pathlib import Path

_MAPS = Path("/proc/self/maps")
# The addresses, the permissions, and the device and inode, of a private mapping of a file. Devices
# are left out, and so are files that never had a name, as spill files.
_MAPPING = re.compile(
    rb"\n(\w+)-(\w+) (rw-|..x)p \w+ (\S+ [1-9]\d*) +/(?!dev/(?!shm/)|.*#\d+ \(deleted\))"
)
_SHARE_OF_TIME = 0.01


class MappedWeights:
    """torch.load(mmap=True) and safetensors map a file privately, and so that it can be written.
    So does the loader, but it also maps the same file as code."""

    def __init__(self) -> None:
        # Imported late, because it imports torch.
        from metalheap._torch.patches import file_mappings

        self._now = self._most = 0
        self._next_look = 0.0
        self._add(0)
        self._listeners = file_mappings.listeners()
        self._listeners.append(self._add)

    @staticmethod
    def can_be_seen() -> bool:
        return _MAPS.exists()

    def close(self) -> None:
        self._listeners.remove(self._add)

    def take_most(self) -> int:
        """The most bytes that were mapped since the last call."""
        self._add(0)
        most, self._most = self._most, self._now
        return most

    def _add(self, size: int) -> None:
        """Only the kernel knows what has been unmapped, and asking it takes milliseconds."""
        self._now += size
        if time.monotonic() >= self._next_look:
            # This may be the program's own thread, which must not fail for want of a descriptor.
            with contextlib.suppress(OSError):
                self._look()
        self._most = max(self._most, self._now)

    def _look(self) -> None:
        start, used = time.monotonic(), time.thread_time()
        mappings = _MAPPING.findall(b"\n" + _MAPS.read_bytes())
        libraries = {file for _, _, access, file in mappings if access.endswith(b"x")}
        self._now = sum(
            int(end, 16) - int(begin, 16)
            for begin, end, _, file in mappings
            if file not in libraries
        )
        self._next_look = start + (time.thread_time() - used) / _SHARE_OF_TIME
