"""Figures and tables as text: Markdown, padded so that it also reads well in a terminal."""

import itertools
from collections.abc import Sequence

from tabulate import tabulate

from metalheap._text import WIDEST_TABLE, printable, shortened, width_of

_WIDEST_NAME = 44
# A column's rule, and the spaces around its cells.
_FRAME = 3


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header. All columns but the first are aligned right.

    Columns that would not fit a terminal go on in another table, which repeats the first.
    """
    names = _column([row[0] for row in rows], _WIDEST_NAME)
    room = WIDEST_TABLE - 1 - _width(names)
    tables = [[names]]
    for cells in list(itertools.zip_longest(*rows, fillvalue=""))[1:]:
        column = _column(cells, room - _FRAME)
        if len(tables[-1]) > 1 and sum(map(_width, [*tables[-1][1:], column])) > room:
            tables.append([names])
        tables[-1].append(column)
    return "\n\n".join(map(_as_markdown, tables))


def _column(cells: Sequence[str], width: int) -> list[str]:
    header, *body = (printable(" ".join(cell.split())).replace("|", r"\|") for cell in cells)
    # tabulate pads a header by two.
    return [shortened(header, width - 2), *(shortened(cell, width) for cell in body)]


def _width(column: list[str]) -> int:
    return max(width_of(column[0]) + 2, *map(width_of, column)) + _FRAME


def _as_markdown(columns: list[list[str]]) -> str:
    header, *body = zip(*columns, strict=True)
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
