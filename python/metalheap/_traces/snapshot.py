"""PyTorch's memory snapshots, as `torch.cuda.memory._dump_snapshot` writes them."""

import pickle
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from metalheap._sizes import format_size
from metalheap._traces.events import EVENT, Trace, TraceError, in_batches
from metalheap._traces.schema import Owner
from metalheap._traces.source import Source

_NO_HISTORY = (
    "The snapshot has no history, only the blocks that were live when it was taken, so it shows no "
    "peak. To get one, call torch.cuda.memory._record_memory_history() or "
    "metalheap.install(explain=True) before the run, or use `metalheap run --record`."
)


def open_snapshot(source: Source, gpu: int | None) -> Trace:
    answer = pickle.loads(_run_reader(source, gpu))
    if "cause" in answer:
        raise TraceError(source.path, answer["cause"], answer["entry"], "entry")
    events = np.frombuffer(answer["events"], EVENT)
    gap = _gap(answer) if answer["has_history"] else ""
    if not answer["has_history"]:
        answer["notes"].append(_NO_HISTORY)
    elif answer["live_at_start"] and answer["true_peak"] is None and not gap:
        answer["notes"].append(
            f"The history begins with {format_size(answer['live_at_start'])} already live, so it "
            "would not show an earlier peak."
        )
    return Trace(
        source.path,
        lambda: in_batches(events),
        answer["notes"],
        unit="entry",
        device=answer["our_device"] or "cuda",
        recorded_by=None if answer["our_device"] else "torch",
        has_history=answer["has_history"],
        gap=gap,
        owners={number: Owner(place) for place, number in answer["places"].items()},
    )


def _gap(answer: dict[str, Any]) -> str:
    if (peak := answer["true_peak"]) is not None:
        lost = f"the history was cut short, and has lost the peak of {format_size(peak)}"
        return lost if answer["peak"] < peak else ""
    if answer["has_lost_start"]:
        return "the history was cut short, and has lost its oldest entries (see max_entries)"
    return "the history misses the frees of some blocks" * bool(answer["has_lost_frees"])


def _run_reader(source: Source, gpu: int | None) -> bytes:
    data = b"".join(source.chunks())
    command = [sys.executable, "-S", "-m", "metalheap._traces.snapshot_reader", str(len(data))]
    reader = subprocess.run(
        command if gpu is None else [*command, str(gpu)],
        input=data,
        capture_output=True,
        # Python imports from there first: this very package, and nothing beside the user's trace.
        cwd=Path(__file__).parents[2],
    )
    if reader.returncode < 0:
        fate = signal.strsignal(-reader.returncode)
        raise TraceError(source.path, f"this pickle is damaged, or too large for memory ({fate})")
    if reader.returncode:
        last_line = reader.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise TraceError(source.path, f"cannot load this pickle: {last_line}")
    return reader.stdout
