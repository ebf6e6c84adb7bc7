"""A few sentences and tables, for a terminal or a notebook. Whatever a cell holds stays text."""

from __future__ import annotations

import dataclasses
import html
import itertools
import shutil
import textwrap

from metalheap._text import WIDEST_TABLE, printable, shortened, width_of

_GAP = "  "
_NARROWEST_TABLE = 72


@dataclasses.dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    figures: int
    """How many columns after the first hold figures."""
    code: list[str] = dataclasses.field(default_factory=list)
    """The line of code under each of the first rows, if any."""

    @property
    def sides(self) -> list[str]:
        return ["right" if 0 < each <= self.figures else "left" for each in range(len(self.header))]


def as_text(lead: list[str], tables: list[Table]) -> str:
    columns = shutil.get_terminal_size((WIDEST_TABLE, 0)).columns
    width = min(max(columns, _NARROWEST_TABLE), WIDEST_TABLE)
    sentences = "\n".join(textwrap.fill(printable(sentence), width) for sentence in lead)
    return "\n\n".join([sentences, *(_table_as_text(table, width) for table in tables)])


def _table_as_text(table: Table, width: int) -> str:
    rows = [[printable(cell) for cell in row] for row in [table.header, *table.rows]]
    widths = [min(max(map(width_of, column)), width) for column in zip(*rows, strict=True)]
    while sum(widths) + len(_GAP) * (len(widths) - 1) > width:
        widths[widths.index(max(widths))] -= 1
    header, *body = (_GAP.join(map(_padded, row, widths, table.sides)).rstrip() for row in rows)
    lines = [table.title, header, _GAP.join("-" * each for each in widths)]
    for row, code in itertools.zip_longest(body, table.code):
        lines.append(row)
        if code:
            lines.append(f"    {shortened(printable(code), width - 4)}")
    return "\n".join(lines)


def _padded(cell: str, width: int, side: str) -> str:
    # The end of a file's or a module's name tells most.
    text = shortened(cell, width, keep=0)
    padding = " " * (width - width_of(text))
    return padding + text if side == "right" else text + padding


def as_html(lead: list[str], tables: list[Table]) -> str:
    parts = [f"<p>{'<br>'.join(map(_escaped, lead))}</p>"]
    for table in tables:
        header = _html_row("th", table.header, table.sides, "Code" * bool(table.code))
        rows = zip(table.rows, itertools.chain(table.code, itertools.repeat("")), strict=False)
        body = "".join(_html_row("td", row, table.sides, code) for row, code in rows)
        parts.append(f"<p><b>{_escaped(table.title)}</b></p>")
        parts.append(f"<table><thead>{header}</thead><tbody>{body}</tbody></table>")
    # The classes keep MathJax from reading dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _html_row(tag: str, cells: list[str], sides: list[str], code: str) -> str:
    parts = (
        f'<{tag} style="text-align:{side}">{_escaped(cell)}</{tag}>'
        for cell, side in zip([*cells, code], [*sides, "left"], strict=True)
    )
    return f"<tr>{''.join(parts)}</tr>"


def _escaped(text: str) -> str:
    return html.escape(printable(text))
