"""Results as tables, with remarks on whether to trust them."""

from collections.abc import Callable, Iterator

from metalheap._bench.formatting import (
    format_mebibytes,
    format_ratio,
    format_seconds,
    markdown_table,
)
from metalheap._bench.peers import FLOOR, METALHEAP, OWN_BUILDS, STOCK
from metalheap._bench.results import Metric, Results, geometric_mean
from metalheap._text import printable

# Gives the sections for what a suite measures beside the time and peak of a run or a call.
MoreTables = Callable[[Results], Iterator[str]]


def other_figures(results: Results) -> Iterator[str]:
    """Lists them plainly, so that any saved file opens. The suite that saved it compares them."""
    rows = []
    for run in results.measurements:
        figures = {name: f"{value:,}" for name, value in run.notes.items() if value}
        if run.part and run.seconds:
            figures["time"] = format_seconds(run.seconds)
        if run.outcome:
            figures["outcome"] = run.outcome
        rows += [[run.case, run.peer, f"{run.part} {name}", text] for name, text in figures.items()]
    if rows:
        table = markdown_table([["Workload", "Peer", "Figure", "Value"], *rows])
        yield f"Other figures:\n\n{table}"


def render(results: Results, more_tables: MoreTables = other_figures) -> str:
    totals, per_call = results.cases(per_call=False), results.cases(per_call=True)
    sections = ["\n".join(printable(f"- {name}: {value}") for name, value in results.setup.items())]
    if totals:
        leanest = FLOOR if FLOOR in results.peers else STOCK
        sections += [
            "Median time, and the speed-up over stock:",
            _comparison(results, totals, "seconds", format_seconds, STOCK),
            _over_peers(results, totals),
            f"Median growth of peak resident memory in MiB, and its ratio to {leanest}:",
            _comparison(results, totals, "peak_bytes", format_mebibytes, leanest),
            "Median page faults:",
            _comparison(results, totals, "page_faults", "{:,.0f}".format, None),
        ]
    if per_call:
        sections += [
            "Median time of one call, and the speed-up over stock:",
            _comparison(results, per_call, "seconds", format_seconds, STOCK),
            _over_peers(results, per_call),
        ]
    sections += more_tables(results)
    remarks = [*_agreement(results, results.hashed_cases()), *_spread(results, totals + per_call)]
    remarks += [f"{f.workload} failed on {f.peer}: {f.reason}" for f in results.failures]
    remarks += [f"{peer} is missing: {why}." for peer, why in results.missing_peers.items()]
    sections.append("\n".join(printable(f"- {remark}") for remark in dict.fromkeys(remarks)))
    return "\n\n".join(filter(None, sections))


def _comparison(
    results: Results,
    cases: list[str],
    metric: Metric,
    show: Callable[[float], str],
    reference: str | None,
) -> str:
    def ratio(case: str, peer: str) -> float | None:
        if reference is None:
            return None
        pair = (reference, peer) if metric == "seconds" else (peer, reference)
        return results.ratio(case, *pair, metric)

    def cell(case: str, peer: str) -> str:
        median, relative = results.median(case, peer, metric), ratio(case, peer)
        if median is None:
            return "-"
        return show(median) + (f" ({_times(relative)})" if relative and peer != reference else "")

    rows = [["Workload", *results.peers]]
    rows += [[case, *(cell(case, peer) for peer in results.peers)] for case in cases]
    if reference in results.peers and len(cases) > 1:
        means = (geometric_mean(ratio(case, peer) for case in cases) for peer in results.peers)
        rows.append(["geometric mean", *map(_times, means)])
        if metric == "peak_bytes":
            worst = (_worst([ratio(case, peer) for case in cases]) for peer in results.peers)
            rows.append(["worst workload", *map(format_ratio, worst)])
    return markdown_table(rows)


def _over_peers(results: Results, cases: list[str]) -> str:
    columns = {
        peer: [results.ratio(case, METALHEAP, peer, "seconds") for case in cases]
        for peer in results.peers
        if peer != METALHEAP
    }
    if METALHEAP not in results.peers or not columns:
        return ""
    if rivals := [column for peer, column in columns.items() if peer not in OWN_BUILDS]:
        rows = zip(*rivals, strict=True)
        columns["fastest peer"] = [max(filter(None, row), default=None) for row in rows]
    names = ["Workload", *cases, "geometric mean", "worst workload"]
    cells = (
        [peer, *map(format_ratio, [*column, geometric_mean(column), _worst(column)])]
        for peer, column in columns.items()
    )
    table = markdown_table(list(zip(names, *cells, strict=True)))
    return f"metalheap's time over each peer's, where less is better:\n\n{table}"


def _worst(ratios: list[float | None]) -> float | None:
    return max(filter(None, ratios)) if all(ratios) else None


def _times(ratio: float | None) -> str:
    return f"{ratio:,.2f}x" if ratio else "-"


def _agreement(results: Results, cases: list[str]) -> list[str]:
    remarks = [
        f"{case} gave a DIFFERENT RESULT on {peer} than on stock."
        for case, peer in results.differing_from_stock()
    ]
    for case in cases:
        if (count := len(results.digests(case, results.stock))) != 1:
            why = "stock's own results vary" if count else "stock gave no result"
            remarks.append(f"{case} was not compared, because {why}.")
    if cases and not remarks and len(results.peers) > 1:
        return ["Every result is identical to stock's, bit for bit."]
    return remarks


def _spread(results: Results, cases: list[str]) -> list[str]:
    spreads = sorted(
        (max(times) / min(times) - 1, case, peer)
        for case in cases
        for peer in results.peers
        if len(times := results.values(case, peer, "seconds")) > 1 and min(times) > 0
    )
    if not spreads:
        return []
    typical, (worst, case, peer) = spreads[len(spreads) // 2][0], spreads[-1]
    return [
        f"The slowest repeat took {typical:.0%} longer than the fastest in the median cell, "
        f"and {worst:.0%} at most ({case} on {peer})."
    ]
