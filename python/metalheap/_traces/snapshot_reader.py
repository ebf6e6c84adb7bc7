"""The process that reads a snapshot: `python -m ...snapshot_reader SIZE [GPU] < PICKLE`.

One wrong byte can make the unpickler clear 64 GiB or overflow its stack. Here that harms nothing
else. It writes a pickle of its own: `cause` and `entry`, or what `_follow` returns.
It needs only the standard library, and so starts quickly.
"""

import gc
import os
import pickle
import resource
import sys
from typing import Any, NoReturn

from metalheap._traces.snapshot_history import History, Record

_GREATEST_EXPANSION = 32
_SPARE_MEMORY = 256 << 20
_WRONG_SHAPE = (KeyError, IndexError, TypeError, AttributeError, ValueError, OverflowError)


class _Refusal(Exception):
    def __init__(self, cause: str, entry: int | None = None) -> None:
        self.answer: Record = {"cause": cause, "entry": entry}


class _DataUnpickler(pickle.Unpickler):
    """With no globals to call, a pickle can build nothing but plain data."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it refers to {f'{module}.{name}'!r}, and code is refused")


def main(size: int, gpu: int | None = None) -> NoReturn:
    # All that is loaded stays in use, so searching it for garbage would only take time.
    gc.disable()
    _bound_memory(_GREATEST_EXPANSION * size + _SPARE_MEMORY)
    try:
        snapshot = _load()
        answer = _follow(snapshot, gpu)
    except MemoryError:
        answer = _Refusal("this pickle is damaged, or too large for memory").answer
    except _Refusal as refusal:
        answer = refusal.answer
    with open(sys.stdout.fileno(), "wb") as output:
        pickle.dump(answer, output, pickle.HIGHEST_PROTOCOL)
    # So would freeing it, object by object.
    os._exit(0)


def _bound_memory(room: int) -> None:
    """Only Linux enforces such a bound."""
    if sys.platform == "linux":
        with open("/proc/self/statm") as sizes:
            bound = int(sizes.read().split()[0]) * resource.getpagesize() + room
        soft, hard = resource.getrlimit(resource.RLIMIT_AS)
        if soft == resource.RLIM_INFINITY or bound < soft:
            resource.setrlimit(resource.RLIMIT_AS, (bound, hard))


def _load() -> Any:
    try:
        return _DataUnpickler(sys.stdin.buffer).load()
    except MemoryError:
        raise
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise _Refusal(f"cannot load this pickle: {str(error) or type(error).__name__}") from None


def _follow(snapshot: Any, gpu: int | None) -> Record:
    history = History()
    try:
        segments, entries, notes = _choose_gpu(snapshot, gpu)
        history.follow(segments, entries)
    except _WRONG_SHAPE as error:
        fault = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        cause = f"this is not laid out as a PyTorch memory snapshot ({fault})"
        raise _Refusal(cause, history.entry or None) from None
    ours = snapshot if isinstance(snapshot, dict) else {}
    device, peak = ours.get("metalheap_device"), ours.get("metalheap_peak")
    return {
        "events": pickle.PickleBuffer(history.values),
        "notes": notes,
        "places": history.places,
        "has_history": bool(entries),
        "has_lost_start": history.has_lost_start,
        "has_lost_frees": history.has_lost_frees,
        "live_at_start": history.live_at_start,
        "peak": history.peak,
        "true_peak": peak if isinstance(peak, int) and 0 <= peak < 1 << 63 else None,
        "our_device": device if device in ("host", "cuda", "metal") else None,
    }


def _choose_gpu(snapshot: Any, gpu: int | None) -> tuple[list[Record], list[Record], list[str]]:
    if isinstance(snapshot, list):  # What torch.cuda.memory_snapshot() returns.
        snapshot = {"segments": snapshot}
    segments: dict[int, list[Record]] = {}
    for segment in snapshot["segments"]:
        segments.setdefault(segment.get("device", 0), []).append(segment)
    entries = {index: log for index, log in enumerate(snapshot.get("device_traces", [])) if log}

    used = sorted(segments.keys() | entries.keys())
    listed = ", ".join(map(str, used)) or "none"
    notes = []
    if gpu is None:
        gpu = max(
            used,
            key=lambda index: (len(entries.get(index, [])), len(segments.get(index, []))),
            default=0,
        )
        if len(used) > 1:
            notes.append(f"Of the GPUs {listed}, this is the busiest: {gpu}. --gpu picks another.")
    elif gpu not in used:
        raise _Refusal(f"the snapshot has nothing on GPU {gpu}; it has {listed}")
    return segments.get(gpu, []), entries.get(gpu, []), notes


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
