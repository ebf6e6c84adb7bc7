"""The report's Plotly figures. Plotly reads markup in labels, so a trace's names are escaped."""

import html
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from metalheap._report.analysis import Analysis
from metalheap._report.heap_map import STATES, HeapMap
from metalheap._report.holders import OTHERS
from metalheap._report.timeline import Timeline
from metalheap._sizes import format_size

Figure: TypeAlias = dict[str, Any]

MOST_HEAPS = 24

_MOST_NAMED_MARKS = 12
_LONGEST_LABEL = 48

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = {
    "live": "#0072b2",
    "in flight": "#e69f00",
    "cached": "#c9d6df",
    "spilled": "#d55e00",
    "adaptive": "#009e73",
    "mps": "#cc79a7",
    "recorded": "#333333",
}
_LINE_COLOURS = ("#d55e00", "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#f0e442")
# For each rising counter: its name, symbol, colour, and height as a share of the peak.
_MARKS = {
    "purges": ("purge", "triangle-down", "#009e73", 1.04),
    "flushes": ("flush", "diamond", "#e69f00", 1.08),
    "exceeding": ("paging began", "star", "#d55e00", 1.12),
    "ooms": ("out of memory", "x", "#c00000", 1.12),
}


class _Axes:
    """Time or the event's number across, and bytes in a unit that suits the peak up."""

    def __init__(self, analysis: Analysis, peak: int) -> None:
        self._has_time = analysis.timeline.peak("microseconds") > 0
        self._ends = analysis.timeline.points[[0, -1]]
        power = min(max(peak.bit_length() - 2, 0) // 10, 4)
        self._unit, self._unit_size = ("B", "KiB", "MiB", "GiB", "TiB")[power], 1024**power

    def across(self, points: NDArray[np.void]) -> Any:
        return (points["microseconds"] / 1e6 if self._has_time else points["event"] + 1).tolist()

    def up(self, sizes: NDArray[Any]) -> Any:
        return np.round(sizes / self._unit_size, 4).tolist()

    def line(self, name: str, timeline: Timeline, sizes: NDArray[Any], **line: Any) -> Figure:
        return {
            "type": "scatter",
            "mode": "lines",
            "name": name,
            "x": self.across(timeline.points),
            "y": self.up(sizes),
            "line": {"shape": "hv", "width": 1.5} | line,
            "hovertemplate": f"%{{y:,.2f}} {self._unit}",
        }

    def layers(
        self, timeline: Timeline, sizes: dict[str, NDArray[Any]], colours: dict[str, str]
    ) -> list[Figure]:
        """Stacked, which Plotly would do by merging the points that share a microsecond."""
        data = []
        top = np.zeros(len(timeline.points))
        for name, own in sizes.items():
            top = top + own
            layer = self.line(_label(name), timeline, top, width=0, color=colours[name])
            layer["hovertemplate"] = layer["hovertemplate"].replace("{y", "{customdata")
            fill = {"fill": "tonexty", "fillcolor": colours[name], "customdata": self.up(own)}
            data.append(layer | fill | {"hoverlabel": {"namelength": -1}})
        return data

    def signposts(self, analysis: Analysis, top: int) -> Figure:
        """The layout's rules at the peak and the marks, and at the limit if that is in sight."""
        points, circumstances = analysis.timeline.points, analysis.circumstances
        (at_peak,) = self.across(points[[points["live"].argmax()]])
        shapes, labels = [_upright(at_peak, "dot", "#333333")], []
        for number, moment in circumstances.marks[
            :: len(circumstances.marks) // _MOST_NAMED_MARKS + 1
        ]:
            x = max(moment.microseconds, 0) / 1e6 if self._has_time else moment.event + 1
            shapes.append(_upright(x, "solid", "#6b7885"))
            place = {"x": x, "y": 1, "yref": "paper", "xanchor": "left", "textangle": 90}
            labels.append(_annotation(analysis.trace.label(number)) | place)
        met = circumstances.failure or circumstances.first_paged
        limit = met.limit if met else circumstances.limit
        if limit and analysis.recorded and limit.bytes <= 2 * top:
            (y,) = self.up(np.array([limit.bytes]))
            level = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": y, "y1": y}
            shapes.append(level | {"line": {"dash": "dash", "width": 1.5, "color": "#c00000"}})
            place = {"x": 0, "xref": "paper", "y": y, "xanchor": "left", "yanchor": "bottom"}
            labels.append(_annotation("limit") | place)
        return {"shapes": shapes, "annotations": labels}

    def layout(self, height: int) -> Figure:
        return _layout(height) | {
            "hovermode": "x unified",
            "xaxis": {
                "title": {"text": "seconds" if self._has_time else "event"},
                "range": self.across(self._ends),
            },
            "yaxis": {"title": {"text": self._unit}, "rangemode": "tozero"},
        }


def _layout(height: int) -> Figure:
    return {
        "height": height,
        "margin": {"l": 60, "r": 10, "t": 36, "b": 46},
        "font": {"family": "system-ui, sans-serif", "size": 13},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
    }


def _label(name: str) -> str:
    short = name if len(name) <= _LONGEST_LABEL else "\u2026" + name[1 - _LONGEST_LABEL :]
    return html.escape(short, quote=False)


def _annotation(name: str) -> Figure:
    return {"text": _label(name), "showarrow": False, "yanchor": "top", "font": {"size": 12}}


def _upright(x: float, dash: str, colour: str) -> Figure:
    rule = {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1}
    return rule | {"line": {"dash": dash, "width": 1, "color": colour}}


def memory_by_line(analysis: Analysis) -> Figure:
    peak = analysis.timeline.peak("live")
    axes = _Axes(analysis, peak)
    colours = dict(zip(analysis.lines_over_time, _LINE_COLOURS, strict=False))
    colours[OTHERS] = _COLOURS["cached"]
    data = axes.layers(analysis.timeline, analysis.lines_over_time, colours)
    layout = axes.layout(420) | axes.signposts(analysis, peak) | {"showlegend": True}
    return {"data": data, "layout": layout}


def memory_over_time(analysis: Analysis) -> Figure:
    timeline = analysis.timeline
    points = timeline.points
    peak = timeline.peak("held")
    axes = _Axes(analysis, peak)

    # A recording sets its counters one event at a time, so they can lag `live` for a moment.
    not_live = np.maximum(points["held"] - points["live"], 0)
    in_flight = np.minimum(points["in_flight"], not_live)
    layers = {"live": points["live"], "in flight": in_flight, "cached": not_live - in_flight}
    data = axes.layers(timeline, layers, _COLOURS)
    spilled = axes.line("spilled", timeline, points["spilled"], color=_COLOURS["spilled"], width=2)
    data.append(spilled | {"visible": timeline.peak("spilled") > 0 or "legendonly"})

    for counter, (name, symbol, colour, height) in _MARKS.items():
        marked = points[np.diff(points[counter], prepend=0) > 0]
        data.append(
            {
                "type": "scatter",
                "mode": "markers",
                "name": name,
                "x": axes.across(marked),
                "y": axes.up(np.full(len(marked), peak * height)),
                "marker": {"symbol": symbol, "color": colour, "size": 9},
                "hoverinfo": "name",
                "cliponaxis": False,
            }
        )
    return {"data": data, "layout": axes.layout(440) | axes.signposts(analysis, peak)}


def held_by_policy(analysis: Analysis) -> Figure:
    timelines = {name: run.timeline for name, run in analysis.runs.items()}
    if analysis.recorded:
        timelines["recorded"] = analysis.recorded
    axes = _Axes(analysis, max(timeline.peak("held") for timeline in timelines.values()))
    live = axes.line("live", analysis.timeline, analysis.timeline.points["live"], width=0)
    data = [live | {"fill": "tozeroy", "fillcolor": "#b3d4e8"}]
    for name, timeline in timelines.items():
        data.append(axes.line(name, timeline, timeline.points["held"], color=_COLOURS[name]))
    return {"data": data, "layout": axes.layout(340)}


def heaps_at_peak(analysis: Analysis) -> Figure:
    heaps = analysis.heaps[:MOST_HEAPS]
    data = []
    for state in STATES:
        bars = [(row, heap, bar) for row, heap in enumerate(heaps) for bar in heap.bars[state]]
        # An outline would hide a narrow bar.
        outlines = [int(bar.size * 100 > heap.span) for _, heap, bar in bars]
        data.append(
            {
                "type": "bar",
                "orientation": "h",
                "name": state,
                "y": [row for row, _, _ in bars],
                "base": [round(bar.offset / heap.span, 6) for _, heap, bar in bars],
                "x": [round(bar.size / heap.span, 6) for _, heap, bar in bars],
                "customdata": [[format_size(bar.size), bar.ranges] for _, _, bar in bars],
                "hovertemplate": "%{customdata[0]} in %{customdata[1]} range(s)",
                "marker": {"color": _COLOURS[state], "line": {"width": outlines, "color": "white"}},
                "width": 0.8,
            }
        )
    rows = {
        "tickvals": list(range(len(heaps))),
        "ticktext": [_heap_label(heap) for heap in heaps],
        "range": [len(heaps) - 0.5, -0.5],
        "automargin": True,
        "fixedrange": True,
        "zeroline": False,
    }
    across = {"tickformat": ".0%", "range": [0, 1], "title": {"text": "place in the heap"}}
    layout = {"barmode": "overlay", "showlegend": True, "xaxis": across, "yaxis": rows}
    return {"data": data, "layout": _layout(90 + 30 * max(len(heaps), 2)) | layout}


def _heap_label(heap: HeapMap) -> str:
    return f"{format_size(heap.held)} {'spilled' if heap.is_spilled else 'held'} "
