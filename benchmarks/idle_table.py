"""Peak and idle memory beside stock's, for runs that ended with an idle spell."""

from collections.abc import Iterator
from statistics import median

from metalheap._bench.formatting import format_mebibytes, markdown_table
from metalheap._bench.peers import OWN_BUILDS, STOCK
from metalheap._bench.results import Results

NOTE = "idle_bytes"
# What is no worse than stock: so many times its memory, and so many bytes more.
_TIMES, _MORE = 1.1, 64 << 20


def render(results: Results) -> Iterator[str]:
    runs: dict[str, dict[str, list[tuple[float, float]]]] = {}
    for run in results.measurements:
        if isinstance(idle := run.notes.get(NOTE), int | float):
            figures = (run.peak_bytes or 0, idle)
            runs.setdefault(run.case, {}).setdefault(run.peer, []).append(figures)
    if not runs:
        return
    medians = {
        case: {peer: [*map(median, zip(*each, strict=True))] for peer, each in row.items()}
        for case, row in runs.items()
    }
    rows = [
        [case, *(format_mebibytes(row[peer][1]) if peer in row else "-" for peer in results.peers)]
        for case, row in medians.items()
    ]
    table = markdown_table([["Workload", *results.peers], *rows])
    yield f"Median growth of resident memory in MiB, after a last idle spell:\n\n{table}"

    for peer in OWN_BUILDS:
        compared = {case: row for case, row in medians.items() if peer in row and STOCK in row}
        for index, kind in enumerate(("peak", "idle") if compared else ()):
            over = [
                case
                for case, row in compared.items()
                if row[peer][index] > _TIMES * row[STOCK][index] + _MORE
            ]
            yield (
                f"{peer}'s {kind} memory is at most {_TIMES} times stock's plus {_MORE >> 20} MiB "
                f"on {len(compared) - len(over)} of {len(compared)}."
                + (f" The rest: {', '.join(over)}." if over else "")
            )
