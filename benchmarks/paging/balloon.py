"""A process that holds RAM, so that the file cache cannot hide the disk from a job that pages."""

import ctypes
import mmap
import signal
from pathlib import Path

CHUNK = 32 << 20
_PR_SET_PDEATHSIG = 1
_MCL_FUTURE = 2

_chunks: list[mmap.mmap] = []


def meminfo_bytes(name: str) -> int:
    sizes = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    return int(sizes[f"{name}:"]) * 1024


def prepare() -> None:
    """Makes this the first process that the kernel would kill, and ends it with its parent."""
    Path("/proc/self/oom_score_adj").write_text("1000")
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL)) != 0:
        raise OSError(ctypes.get_errno(), "prctl failed")
    if meminfo_bytes("SwapTotal") and libc.mlockall(_MCL_FUTURE) != 0:
        raise OSError(ctypes.get_errno(), "the RAM cannot be kept out of swap: raise `ulimit -l`")


def leave(available: int) -> None:
    """Grows or shrinks until the machine has that much RAM available."""
    while _chunks and meminfo_bytes("MemAvailable") < available:
        _chunks.pop().close()
    while meminfo_bytes("MemAvailable") > available + CHUNK // 2:
        chunk = mmap.mmap(-1, CHUNK, flags=mmap.MAP_PRIVATE)
        chunk.madvise(mmap.MADV_HUGEPAGE)
        chunk[:: mmap.PAGESIZE] = b"\1" * (CHUNK // mmap.PAGESIZE)
        _chunks.append(chunk)


def held() -> int:
    return len(_chunks) * CHUNK
