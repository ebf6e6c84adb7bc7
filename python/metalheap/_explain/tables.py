"""A few sentences and tables, for a terminal or a notebook. Whatever a cell holds stays text."""

from __future__ import annotations

import dataclasses
import html

from tabulate import tabulate


@dataclasses.dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    figures: int
    """How many columns after the first hold figures."""

    @property
    def sides(self) -> list[str]:
        return ["right" if 0 < each <= self.figures else "left" for each in range(len(self.header))]


def as_text(lead: list[str], tables: list[Table]) -> str:
    parts = ["\n".join(map(_printable, lead))]
    for table in tables:
        header, *rows = ([_printable(cell) for cell in row] for row in [table.header, *table.rows])
        body = tabulate(rows, header, colalign=table.sides, disable_numparse=True)
        parts.append(f"{table.title}\n{body}")
    return "\n\n".join(parts)


def as_html(lead: list[str], tables: list[Table]) -> str:
    parts = [f"<p>{'<br>'.join(map(_escaped, lead))}</p>"]
    for table in tables:
        header = _html_row("th", table.header, table.sides)
        body = "".join(_html_row("td", row, table.sides) for row in table.rows)
        parts.append(f"<p><b>{_escaped(table.title)}</b></p>")
        parts.append(f"<table><thead>{header}</thead><tbody>{body}</tbody></table>")
    # The classes keep MathJax from reading dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _html_row(tag: str, cells: list[str], sides: list[str]) -> str:
    parts = (
        f'<{tag} style="text-align:{side}">{_escaped(cell)}</{tag}>'
        for cell, side in zip(cells, sides, strict=True)
    )
    return f"<tr>{''.join(parts)}</tr>"


def _escaped(text: str) -> str:
    return html.escape(_printable(text))


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else "?" for each in text)
