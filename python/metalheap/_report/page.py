"""Fills page.html with the analysis. Everything but Plotly's own script is escaped."""

from collections.abc import Mapping
from pathlib import Path

from metalheap._explain.module_names import patterns_of
from metalheap._report import charts
from metalheap._report.analysis import Analysis
from metalheap._report.answer import answer, main_finding
from metalheap._report.code import code_at
from metalheap._report.holders import NOTHING, UNKNOWN, Share, added_up, main_details, name_of
from metalheap._sizes import format_size
from metalheap._traces.events import TraceError

try:
    import jinja2
    import plotly.offline  # type: ignore[import-untyped]
except ModuleNotFoundError as error:
    raise ImportError(
        "the report is drawn with Plotly and Jinja2: pip install plotly jinja2 "
        "(the extra metalheap[report])"
    ) from error

_MOST_ROWS = 15


def render(analysis: Analysis) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"size": format_size, "commas": "{:,}".format, "largest": _largest}
    environment.tests["error"] = lambda outcome: isinstance(outcome, TraceError)
    return environment.get_template("page.html").render(
        trace=analysis.trace,
        setup=analysis.setup,
        timeline=analysis.timeline,
        recorded=analysis.recorded,
        requests=analysis.requests,
        runs=analysis.runs,
        sizes=_by_size(analysis.sizes),
        answer=answer(analysis),
        finding=main_finding(analysis),
        code_at=lambda place: code_at(analysis.trace, place),
        circumstances=analysis.circumstances,
        owners=analysis.owners,
        growing_owners=analysis.growing_owners,
        growing_sizes=_by_size(analysis.growing_sizes),
        by_line=lambda shares: added_up(shares, name_of),
        by_field=lambda field: _by_field(analysis, field),
        main_details=main_details,
        heap_count=len(analysis.heaps),
        most_heaps=charts.MOST_HEAPS,
        plotly=plotly.offline.get_plotlyjs(),
        figures=_figures(analysis),
    )


def _by_size(shares: Mapping[int, Share]) -> dict[str, Share]:
    return {f"{format_size(size)} ({size:,})": share for size, share in shares.items()}


def _by_field(analysis: Analysis, field: str) -> dict[str, Share]:
    """Nothing, if no owner at the peak has it."""
    shares = added_up(analysis.owners, lambda owner: str(getattr(owner, field) or UNKNOWN))
    if field == "module" and len(shares) > _MOST_ROWS:
        shares = added_up(shares, patterns_of(shares).__getitem__)
    return {} if shares.keys() == {UNKNOWN} else shares


def _figures(analysis: Analysis) -> dict[str, charts.Figure]:
    by_line = {"lines": charts.memory_by_line(analysis)} if analysis.lines_over_time else {}
    return by_line | {
        "memory": charts.memory_over_time(analysis),
        "heaps": charts.heaps_at_peak(analysis),
        "policies": charts.held_by_policy(analysis),
    }


def _largest(shares: Mapping[str, Share]) -> list[tuple[str, Share]]:
    """The largest first, with all that do not fit the table summed in its last row."""
    ranked = sorted(shares.items(), key=lambda item: (-item[1].bytes, item[0]))
    if rest := [share for _, share in ranked[_MOST_ROWS:]]:
        ranked[_MOST_ROWS:] = [(f"{len(rest):,} more", sum(rest, NOTHING))]
    return ranked
