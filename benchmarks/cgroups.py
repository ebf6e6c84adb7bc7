"""Memory cgroups below this process's own, which stand for a container."""

import contextlib
import functools
import os
import signal
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path


@functools.cache
def why_absent() -> str | None:
    """Why none can be made here, or None if one can."""
    try:
        with memory_cgroup(1 << 30):
            return None
    except OSError as error:
        return f"it needs a memory cgroup of its own, and none can be made: {error}"


@contextlib.contextmanager
def memory_cgroup(limit: int) -> Iterator[Path]:
    """Yields an empty one with no swap. What has joined it and is still running is then ended."""
    folder = Path(tempfile.mkdtemp(prefix="metalheap-", dir=_own_folder()))
    try:
        if (folder / "memory.limit_in_bytes").exists():
            (folder / "memory.limit_in_bytes").write_text(str(limit))
            (folder / "memory.swappiness").write_text("0")
        else:
            (folder / "memory.max").write_text(str(limit))
            with contextlib.suppress(OSError):
                (folder / "memory.swap.max").write_text("0")
        yield folder
    finally:
        while members := (folder / "cgroup.procs").read_text().split():
            for member in members:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(member), signal.SIGKILL)
            time.sleep(0.02)
        folder.rmdir()


def join(folder: str | Path) -> None:
    """Moves this process there. The memory that it has already is not counted."""
    Path(folder, "cgroup.procs").write_text(str(os.getpid()))


def launcher(folder: Path) -> list[str]:
    """What goes before a command, so that all of its memory is counted there."""
    return ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(folder / "cgroup.procs")]


def peak_bytes(folder: Path) -> int:
    """With the cache of files."""
    old = folder / "memory.max_usage_in_bytes"
    return int((old if old.exists() else folder / "memory.peak").read_text())


def _own_folder() -> str:
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    paths = {controllers: path for _, controllers, path in lines}
    if "memory" in paths:
        # A container's mount starts at its own cgroup.
        nested = f"/sys/fs/cgroup/memory{paths['memory']}"
        return nested if os.path.isdir(nested) else "/sys/fs/cgroup/memory"
    return f"/sys/fs/cgroup{paths.get('', '')}"
