"""A table for each part of a benchmark that measures more than a whole run's time and peak."""

from collections.abc import Callable, Iterator
from statistics import fmean, median, stdev

from metalheap._bench.formatting import (
    format_mebibytes,
    format_ratio,
    format_seconds,
    markdown_table,
)
from metalheap._bench.peers import BASELINE, METALHEAP, OWN_BUILDS
from metalheap._bench.results import Measurement, Results

# One case's runs, by peer.
Row = dict[str, list[Measurement]]


def render(results: Results) -> Iterator[str]:
    for part, (title, cell, summary) in _TABLES.items():
        if not (rows := results.part(part)):
            continue
        peers = [peer for peer in results.peers if any(peer in row for row in rows.values())]
        cells = {
            case: {peer: cell(runs) for peer, runs in row.items()} | summary(row)
            for case, row in rows.items()
        }
        columns = dict.fromkeys([*peers, *(name for row in cells.values() for name in row)])
        body = [[case, *(row.get(name, "-") for name in columns)] for case, row in cells.items()]
        yield f"{title}:\n\n{markdown_table([['Workload', *columns], *body])}"


def _steps(runs: list[Measurement]) -> list[float]:
    return [seconds for run in runs for seconds in run.steps]


def _paired(row: Row) -> dict[str, str]:
    """metalheap's time over another's, with the standard error of the steps' differences."""
    ours = _steps(row.get(METALHEAP, []))
    peers = (_steps(runs) for peer, runs in row.items() if peer not in OWN_BUILDS)
    rivals = {
        "over fastest peer": min(peers, key=fmean, default=[]),
        "over baseline": _steps(row.get(BASELINE, [])),
    }
    cells = {}
    for name, theirs in rivals.items():
        if len(ours) == len(theirs) > 1 and any(theirs):
            gaps = [one - other for one, other in zip(ours, theirs, strict=True)]
            error = stdev(gaps) / len(gaps) ** 0.5 / fmean(theirs)
            cells[name] = f"{fmean(ours) / fmean(theirs):.3f} ± {error:.3f}"
    return cells


def _held(runs: list[Measurement]) -> str:
    held, driver, live = (runs[0].notes[name] for name in ("held", "driver", "live"))
    return f"{format_ratio(held, live)} ({format_ratio(driver, live)})"


def _live(row: Row) -> dict[str, str]:
    runs = row.get(METALHEAP) or next(iter(row.values()))
    return {"live MiB": format_mebibytes(runs[0].notes["live"])}


def _paged(runs: list[Measurement]) -> str:
    means = [fmean(run.steps[len(run.steps) // 2 :]) for run in runs]
    if len(runs) < 2:
        return format_seconds(means[0])
    first = ", ".join(map(format_seconds, runs[1].steps[:4]))
    return f"{_pair(*means[:2])}, after first steps of {first}"


def _overflow(runs: list[Measurement]) -> str:
    sizes = (format_mebibytes(runs[0].notes[name]) for name in ("written", "card", "spilled"))
    text = "{} MiB on a card of {}, with {} on the host".format(*sizes)
    return f"{text}, in {format_seconds(runs[0].seconds)}: {runs[0].outcome}"


def _scaling(runs: list[Measurement]) -> str:
    return _pair(*(median(run.steps[index] for run in runs) for index in (0, -1)))


def _pair(before: float, after: float) -> str:
    return f"{format_seconds(before)}, {format_seconds(after)} ({format_ratio(after, before)})"


_TABLES: dict[str, tuple[str, Callable[[list[Measurement]], str], Callable[[Row], dict[str, str]]]]
_TABLES = {
    "speed": ("Mean time of a step", lambda runs: format_seconds(fmean(_steps(runs))), _paired),
    "memory": ("Peak held over peak live (by the driver's figure)", _held, _live),
    "tight": (
        "Under a limit of 1.03 times peak live, with paging off",
        lambda runs: runs[0].outcome,
        lambda row: {},
    ),
    "paging": (
        "A settled step with no limit and in 75% of peak live (and their ratio)",
        _paged,
        _live,
    ),
    "overflow": ("Writing more than the card holds", _overflow, lambda row: {}),
    "scaling": (
        "Median time of a request among N blocks and among ten times as many (and their ratio)",
        _scaling,
        lambda row: {},
    ),
}
