"""Sets `replay --machine`, on one recording of each model, beside real runs in a cgroup."""

import contextlib
import tempfile
from pathlib import Path

import metalheap
from benchmarks.explaining import run_model
from benchmarks.models import MODELS
from metalheap._bench.formatting import format_mebibytes
from metalheap._bench.peers import METALHEAP, PEERS
from metalheap._bench.process import Process, ready
from metalheap._install import allocator_for
from metalheap._outside import by_kind
from metalheap._traces.formats import open_trace
from metalheap._traces.replay import Setup
from metalheap._traces.verdict import judge

# Of what the process needs. The reserve is a quarter of so small a machine.
_MACHINE_SHARES = (2.0, 1.1)


def table(cgroup: Path) -> list[list[str]]:
    rows = [["Workload", "Machine", "Verdict", "Real run", "Peak", "Real", "Paged", "Real"]]
    with tempfile.TemporaryDirectory() as folder:
        for name in MODELS:
            path = Path(folder, f"{name}.csv")
            need, _ = _in_new_process(name, trace=str(path))
            for machine in (int(share * need) for share in _MACHINE_SHARES):
                verdict, result = judge(open_trace(path), Setup(), machine)
                peak, spilled = _in_new_process(name, _capped(cgroup, machine))
                sizes = (result.peak_held + verdict.outside, peak, result.peak_spilled, spilled)
                outcomes = [verdict.outcome, "pages" if spilled else "fits"]
                rows.append(
                    [name, format_mebibytes(machine), *outcomes, *map(format_mebibytes, sizes)]
                )
    return rows


def measure(name: str, trace: str | None) -> tuple[int, int]:
    """Returns the peak held plus the process's other memory but for files, and the peak spilled."""
    metalheap.install("cpu")
    with metalheap.record(trace) if trace else contextlib.nullcontext():
        run_model(name)
    stats = metalheap.stats()
    outside = stats.outside - by_kind(allocator_for())["files"]
    return stats.peak_held + outside, stats.peak_spilled


def _capped(cgroup: Path, size: int) -> tuple[str, ...]:
    """Returns what goes before a command for it to run there."""
    is_version_2 = (cgroup / "memory.max").exists()
    (cgroup / ("memory.max" if is_version_2 else "memory.limit_in_bytes")).write_text(str(size))
    return "sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', str(cgroup)


def _in_new_process(
    name: str, launcher: tuple[str, ...] = (), trace: str | None = None
) -> tuple[int, int]:
    with ready([Process(PEERS[METALHEAP], launcher=launcher)]) as (process,):
        peak, spilled = process.ask(f"{__name__}:measure", name=name, trace=trace)
    return peak, spilled
