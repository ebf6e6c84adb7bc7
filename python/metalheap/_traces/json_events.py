"""Reads the events of a trace in Chrome's JSON format one by one, since all would not fit."""

import json
import re
from collections.abc import Iterator
from typing import Any

from metalheap._traces.events import TraceError
from metalheap._traces.source import Source

_IS_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*\{)')
_LIST_START = re.compile(r'"traceEvents"\s*:\s*\[')
_GAP = re.compile(r"[\s,]*")
_LONGEST_EVENT = 16 << 20
_LONGEST_TOKEN = 256


def is_json(source: Source) -> bool:
    return bool(_IS_JSON.match(next(source.text())))


def read_events(source: Source) -> Iterator[Any]:
    """Sets `source.is_cut_short` if the list has no end."""
    # Kineto leaves control characters in names as they are.
    decode = json.JSONDecoder(strict=False).raw_decode
    pieces = source.text()
    text, place, count = _after_list_start(source, pieces), 0, 0
    while True:
        place = _GAP.match(text, place).end()  # type: ignore[union-attr]
        if text.startswith("]", place):
            return
        try:
            event, place = decode(text, place)
        except json.JSONDecodeError as error:
            may_go_on = error.msg.startswith("Unterminated") or error.pos > len(text) - 16
            if not may_go_on or len(text) - place > _LONGEST_EVENT:
                cause = "it is longer than 16 MiB" if may_go_on else error.msg
                raise _damaged(source, cause, count) from None
            if (piece := next(pieces, None)) is None:
                source.is_cut_short = True
                return
            text, place = text[place:] + piece, 0
        except (RecursionError, ValueError):
            raise _damaged(source, "a value is too deep or too long", count) from None
        else:
            count += 1
            yield event


def _damaged(source: Source, cause: str, events_before: int) -> TraceError:
    return TraceError(source.path, f"the JSON is damaged ({cause})", events_before + 1, "event")


def _after_list_start(source: Source, pieces: Iterator[str]) -> str:
    text = next(pieces).lstrip()
    if text.startswith("["):
        return text[1:]
    while not (found := _LIST_START.search(text)):
        if (piece := next(pieces, None)) is None:
            cause = "this JSON has no traceEvents, so it is not from export_chrome_trace()"
            raise TraceError(source.path, cause)
        text = text[-_LONGEST_TOKEN:] + piece
    return text[found.end() :]
