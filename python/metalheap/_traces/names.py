"""How a name from the user's program is written in a cell, and read back.

A spreadsheet takes it for text, never for a formula, a number or a date, whichever separator it
splits the rows at.
"""

import re
import urllib.parse

_LONGEST = 2000
_UNSAFE = re.compile(r'[%";|\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]|\s\Z')


def to_cell(name: str) -> str:
    text = "'" + _UNSAFE.sub(_escaped, name[:_LONGEST])
    return f'"{text}"' if "," in text else text


def from_cell(cell: str) -> str:
    """Takes the cell without its quotes."""
    return urllib.parse.unquote(cell.removeprefix("'"))


def _escaped(match: re.Match[str]) -> str:
    return urllib.parse.quote(match[0], errors="replace")
