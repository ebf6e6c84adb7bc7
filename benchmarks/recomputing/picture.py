"""Draws time against share of memory, with a panel for each job."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, NullLocator, PercentFormatter, ScalarFormatter

from benchmarks.recomputing.runs import CHECKPOINTING, COMPILED, METALHEAP, PAGING, Point

STYLES = {
    METALHEAP: ("o-", "#0b6bcb"),
    PAGING: ("s", "#8a8a8a"),
    CHECKPOINTING: ("D", "#d9730d"),
    COMPILED: ("^", "#2f9e44"),
}


def draw(points: Sequence[Point], titles: Mapping[str, str], path: Path) -> None:
    jobs = list(dict.fromkeys(point.run.plan.job for point in points))
    figure = Figure(figsize=(max(5, 2.5 * len(jobs)), 3.4), layout="constrained")
    panels = figure.subplots(1, len(jobs), sharey=True, squeeze=False)[0]
    lines = {}
    for job, panel in zip(jobs, panels, strict=True):
        panel.axhline(1, color="#cccccc", linewidth=1)
        for way, (marks, colour) in STYLES.items():
            places = sorted(
                (point.share, point.ratio)
                for point in points
                if (point.run.plan.job, point.run.plan.way) == (job, way)
                and not point.run.plan.varies
            )
            if places:
                lines[way] = panel.plot(*zip(*places, strict=True), marks, color=colour)[0]
        panel.set(title=titles[job], xlim=(1.05, 0.1), yscale="log")
        panel.xaxis.set_major_formatter(PercentFormatter(1))
        panel.yaxis.set_major_locator(FixedLocator([0.75, 1, 1.25, 1.5, 2, 3, 5, 10]))
        panel.yaxis.set_major_formatter(ScalarFormatter())
        panel.yaxis.set_minor_locator(NullLocator())
        panel.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Memory, as a share of stock's peak")
    figure.supylabel("A step's time over stock's")
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=110)
