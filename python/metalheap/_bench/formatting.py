"""Figures and tables as text: Markdown, padded so that it also reads well in a terminal."""

from collections.abc import Sequence

from tabulate import tabulate


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header. All columns but the first are aligned right."""
    header, *body = ([" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows)
    alignment = ["left", *["right"] * (len(header) - 1)]
    return tabulate(body, header, "pipe", disable_numparse=True, colalign=alignment)


def format_seconds(seconds: float) -> str:
    units = ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"))
    size, unit = next((pair for pair in units if seconds >= pair[0]), (1e-9, "ns"))
    figure = seconds / size
    return f"{figure:.{2 if figure < 10 else 1 if figure < 100 else 0}f} {unit}"


def format_mebibytes(size: float) -> str:
    return f"{size / 2**20:,.0f}"


def format_ratio(figure: float | None, reference: float | None = 1) -> str:
    return f"{figure / reference:,.3f}" if figure and reference else "-"
