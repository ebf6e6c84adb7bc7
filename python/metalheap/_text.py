"""Names from a user's program or file, made safe and short enough for a terminal."""

import itertools
import unicodedata

WIDEST_TABLE = 100
_ELLIPSIS = "..."


def printable(text: str) -> str:
    """Without the characters that a terminal would obey."""
    return "".join(each if each.isprintable() else "?" for each in text)


def width_of(text: str) -> int:
    """In a terminal's columns."""
    return sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in text)


def shortened(text: str, width: int, keep: float = 1 / 2) -> str:
    """Without its middle, if it is wider. `keep` is the share of the room that its start gets."""
    if width_of(text) <= width:
        return text
    room = width - len(_ELLIPSIS)
    start = _fitting(text, int(room * keep))
    return start + _ELLIPSIS + _fitting(text[::-1], room - width_of(start))[::-1]


def _fitting(text: str, width: int) -> str:
    ends = itertools.accumulate(map(width_of, text[:width]))
    return text[: sum(end <= width for end in ends)]
