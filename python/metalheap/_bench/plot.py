"""Time against peak memory: a panel for each workload, a point for each peer."""

import io
import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metalheap._bench.peers import METALHEAP, PEERS
from metalheap._bench.results import Results

# Okabe and Ito's colours, with shapes too, so that the plot also reads in grey.
_COLOURS = ("#000000", "#E69F00", "#0072B2", "#009E73", "#CC79A7", "#999999", "#D55E00")
_STYLES = dict(zip(PEERS, zip(_COLOURS, "os^vDP*", strict=True), strict=True))


def draw(results: Results, image_format: str) -> bytes:
    cases = results.cases(per_call=False)
    columns = 2 if len(cases) == 4 else min(3, len(cases))
    rows = math.ceil(len(cases) / columns)
    figure = Figure(figsize=(max(6, 4 * columns), 3 * rows + 0.8), layout="constrained")
    legend = {}
    for number, case in enumerate(cases, 1):
        axes = figure.add_subplot(rows, columns, number)
        _draw_case(axes, results, case)
        legend.update(
            {label: mark for mark, label in zip(*axes.get_legend_handles_labels(), strict=True)}
        )
    figure.suptitle("Lower left is better. Bars span the repeats.", fontsize="medium")
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=4, frameon=False)
    image = io.BytesIO()
    figure.savefig(image, format=image_format, dpi=120)
    return image.getvalue()


def _draw_case(axes: Axes, results: Results, case: str) -> None:
    for peer in results.peers:
        peak = results.median(case, peer, "peak_bytes")
        seconds = results.median(case, peer, "seconds")
        if peak is None or seconds is None:
            continue
        colour, marker = _STYLES.get(peer, ("#56B4E9", "X"))
        times = results.values(case, peer, "seconds")
        axes.vlines(peak / 2**20, min(times), max(times), colors=colour, linewidth=1)
        size = 220 if peer == METALHEAP else 45
        axes.scatter(peak / 2**20, seconds, size, colour, marker=marker, label=_plain(peer))
    axes.set(title=_plain(case), xlabel="Growth of peak memory (MiB)", ylabel="Seconds")
    axes.update_datalim([(0, 0)])
    axes.margins(0.08)
    axes.autoscale_view()
    axes.set_xlim(left=0)
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def _plain(text: str) -> str:
    return text.replace("$", r"\$")
