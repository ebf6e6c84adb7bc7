"""Reads the columns of a CSV file as integers, however a spreadsheet has saved it."""

import csv
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

from metalheap._native import CellKind, CsvScanner
from metalheap._traces.events import TraceError
from metalheap._traces.schema import OP_NAMES
from metalheap._traces.source import Source

LARGEST_NUMBER = 2**63 - 1

_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 100
_LONGEST_ROW = 1 << 16

# pandas and some number formats add decimals, though three zeros could be thousands instead.
_NUMBER = re.compile(r"\d+([.,]00?)?|\d([.,]\d+)?[eE]\+?\d\d?", re.ASCII)


@dataclass(frozen=True)
class Header:
    names: list[str]
    separator: str
    above: list[str]
    """The lines before it."""


def find_header(source: Source, layouts: Sequence[Sequence[str]]) -> Header:
    """Finds the first line that names all the columns of one layout."""
    lines = next(source.text()).split("\n", _LINES_ABOVE_HEADER)[:_LINES_ABOVE_HEADER]
    near_miss = None
    for index, line in enumerate(lines):
        for separator in _SEPARATORS:
            names = _names_in(line[:_LONGEST_ROW], separator)
            for layout in layouts:
                absent = [name for name in layout if name not in names]
                if not absent:
                    return Header(names, separator, lines[:index])
                if len(absent) == 1 and near_miss is None:
                    cause = f"the header has no column named {absent[0]!r}"
                    near_miss = TraceError(source.path, cause, index + 1)
    if not any(line.strip() for line in lines):
        raise TraceError(source.path, "the file is empty", 1)
    expected = " or ".join(repr(",".join(layout)) for layout in layouts)
    cause = (
        f"expected a PyTorch memory snapshot or profiler trace, or CSV with the header {expected}"
    )
    raise near_miss or TraceError(source.path, cause, 1)


def _names_in(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line.replace("\0", "")], delimiter=separator, skipinitialspace=True))
    names = [cell.strip().casefold() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def read_rows(
    source: Source,
    header: Header,
    columns: Mapping[str, CellKind | None],
    last_row: str | None = None,
    index_text: Callable[[str], int] | None = None,
) -> Iterator[NDArray[np.int64]]:
    """Yields rows of the line number and then `columns`, of which one with no kind is left unread.

    A last line with no line end may have lost digits. It is dropped where the compressed stream
    is cut short, or where a whole file would end with `last_row` and this one does not.
    """
    header_line = len(header.above) + 1
    names = list(columns)
    for name in names:
        if columns[name] is not None and header.names.count(name) > 1:
            raise TraceError(source.path, f"two columns are named {name!r}", header_line)

    def read_unusual(line: int, column: int, cell: str) -> int:
        name = names[column]
        if index_text and columns[name] == CellKind.TEXT:
            return index_text(cell)
        try:
            if columns[name] == CellKind.WORD:
                raise ValueError(f"is not one of {', '.join(OP_NAMES)}")
            return _number(cell)
        except ValueError as error:
            raise TraceError(source.path, f"{name} {cell[:40]!r} {error}", line) from None

    positions = {name: position for position, name in enumerate(header.names)}
    scanner = CsvScanner(
        separator=header.separator,
        width=len(header.names),
        columns=[
            (-1, CellKind.NUMBER) if kind is None else (positions.get(name, -1), kind)
            for name, kind in columns.items()
        ],
        words=OP_NAMES,
        read_unusual=read_unusual,
        line=header_line + 1,
    )
    try:
        rest = ""
        for text in _after_lines(source.text(), header_line):
            rows, rest = scanner.scan(rest + text)
            yield rows
            if len(rest) > _LONGEST_ROW:
                break
        else:
            if source.is_cut_short or (last_row and last_row not in rest.casefold()):
                return
            rows, rest = scanner.scan(rest + "\n")
            yield rows
    except LookupError as error:
        raise TraceError(source.path, error.args[1], error.args[0]) from None
    if rest:
        cause = "a quote is never closed" if "\n" in rest else "the row is longer than 64 KiB"
        raise TraceError(source.path, cause, scanner.line)


def _after_lines(pieces: Iterator[str], count: int) -> Iterator[str]:
    yield from next(pieces).split("\n", count)[count:]
    yield from pieces


def _number(cell: str) -> int:
    if re.match(r"-\d", cell):
        raise ValueError("is negative")
    if not _NUMBER.fullmatch(cell):
        raise ValueError("is not a number in plain digits, with no thousands marks or fraction")
    number = Decimal(cell.replace(",", "."))
    if number > LARGEST_NUMBER:
        raise ValueError("is too large")
    if number != int(number) or int(number.as_tuple().exponent) > 0:
        raise ValueError("may have been rounded; save it as plain digits")
    return int(number)
