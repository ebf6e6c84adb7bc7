"""What METALHEAP=1 does in each process: installs, records and sums up, as the variables say."""

import atexit
import contextlib
import multiprocessing
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from metalheap._errors import InstallError, UncheckedTorchError, say
from metalheap._explain import watching
from metalheap._install import allocator_for, install, installed_allocators
from metalheap._native import NativeAllocator, call_before_termination, stop_delaying_termination
from metalheap._output import is_special
from metalheap._settings import is_switched_on
from metalheap._summary import Summary
from metalheap._torch import default_device, parse_device, sees_nvidia_gpu
from metalheap._traces.recording import Recording

RECORD = "METALHEAP_RECORD"
SUMMARY = "METALHEAP_SUMMARY"
# Not settings: they pass from a process to its children.
MAIN_PROCESS = "_METALHEAP_MAIN_PROCESS"
_TAKEN_RANK = "_METALHEAP_TAKEN_RANK"
_HAS_WARNED = "_METALHEAP_HAS_WARNED"


def start() -> None:
    is_launched = MAIN_PROCESS in os.environ
    with _explaining_errors(is_launched):
        sums_up, device = is_switched_on(SUMMARY), default_device()
        process = _Process(sums_up) if sums_up or os.environ.get(RECORD) else None

        @_explaining_errors(is_launched)
        def begin() -> None:
            install(device)
            if process:
                process.start_recording()

        try:
            _when_torch_starts(device, begin)
        except UncheckedTorchError as error:
            # An upgrade of torch must not break every program that has the variable set.
            _warn_once(f"metalheap is off, and torch keeps its own allocator: {error}")
            return
        if process:
            atexit.register(stop_delaying_termination)
            atexit.register(process.finish)
            call_before_termination(process.finish)


def _warn_once(text: str) -> None:
    """Once for this process and all its workers."""
    if _HAS_WARNED not in os.environ:
        os.environ[_HAS_WARNED] = "1"
        warnings.warn_explicit(text, RuntimeWarning, "metalheap", 0)


def _when_torch_starts(device: str, action: Callable[[], None]) -> None:
    """Starting the CUDA driver now would ignore a later CUDA_VISIBLE_DEVICES, and break a fork."""
    import torch

    if parse_device(device)[0] == "cuda" and sees_nvidia_gpu():
        torch.cuda._lazy_call(action)  # type: ignore[no-untyped-call]
    else:
        action()


@contextlib.contextmanager
def _explaining_errors(is_launched: bool) -> Iterator[None]:
    try:
        yield
    except (InstallError, OSError, ValueError) as error:
        if is_launched and not isinstance(error, UncheckedTorchError):
            # torch would bury the cause under a traceback and an error of its own.
            sys.exit(f"metalheap: {error}")
        raise


class _Process:
    def __init__(self, sums_up: bool) -> None:
        self._sums_up = sums_up
        self._id = os.getpid()
        self._name = _claim_name()
        self._recording: Recording | None = None
        self._summary = Summary()
        self._finishing = threading.Lock()
        self._has_finished = False

    def start_recording(self) -> None:
        if trace := os.environ.get(RECORD):
            self._recording = Recording(_own_heap(), _trace_path(Path(trace), self._name))

    def finish(self) -> None:
        """At exit or on SIGTERM, which may come together."""
        if os.getpid() != self._id:
            return
        with self._finishing:
            if not self._has_finished:
                self._has_finished = True
                self._sum_up()

    def _sum_up(self) -> None:
        lines = self._summary.lines()
        # DataLoader and compile workers come and go by the dozen, and would drown the rest.
        is_helper = bool(self._name) and (not lines or multiprocessing.current_process().daemon)
        lines = lines or ["no tensors were allocated in this process"]
        if self._recording:
            try:
                self._recording.close()
            except OSError as error:
                self._say([f"the recording failed: {error}"])
            else:
                lines.append(f"recorded to {self._recording.path}")
                if is_helper and self._recording.path.is_file():
                    self._recording.path.unlink()
        if self._sums_up and not is_helper:
            self._say(lines, _explanations())

    def _say(self, lines: list[str], appendix: str = "") -> None:
        prefix = f"metalheap[{self._name}]" if self._name else "metalheap"
        say("\n".join(f"{prefix}: {line}" for line in lines) + appendix)


def _claim_name() -> str:
    """Empty for the main process, and otherwise its rank or its process id."""
    process, rank = str(os.getpid()), os.environ.get("RANK", "")
    main_process = os.environ.setdefault(MAIN_PROCESS, process)
    # A cluster may give RANK alone to the launcher, and a rank's own children inherit both.
    if rank.isdecimal() and "LOCAL_RANK" in os.environ and os.environ.get(_TAKEN_RANK) != rank:
        os.environ[_TAKEN_RANK] = rank
        return f"rank{rank}"
    return "" if process == main_process else f"pid{process}"


def _trace_path(path: Path, name: str) -> Path:
    """run.csv.gz becomes run.rank1.csv.gz."""
    if not name or is_special(path):
        return path
    stem, dot, suffixes = path.name.partition(".")
    return path.with_name(f"{stem}.{name}{dot}{suffixes}")


def _own_heap() -> NativeAllocator:
    """The program has not chosen its GPU yet, so a rank is taken to use the one of its number."""
    kind, index = parse_device(default_device())
    if index is None:
        rank = os.environ.get("LOCAL_RANK", "")
        index = int(rank) % len(installed_allocators()[kind]) if rank.isdecimal() else 0
    return allocator_for(f"{kind}:{index}")


def _explanations() -> str:
    if not watching.is_on():
        return ""
    from metalheap._explain.explanation import explain_allocator

    return "".join(
        f"\n\n{explain_allocator(allocator, at_exit=True)}"
        for allocators in installed_allocators().values()
        for allocator in allocators
        if watching.is_on(allocator) and allocator.stats()["allocations"]
    )
