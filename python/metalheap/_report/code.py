"""The text of a line that a report names."""

import linecache
import os
import re

from metalheap._traces.events import Trace

_PLACE = re.compile(r"([^\0]+?\.py):(\d{1,9})(?: in .*)?")
_LONGEST_FILE = 8 << 20


def code_at(trace: Trace, place: str) -> str:
    """A recording carries it. For any other trace it is read here, if the file is older."""
    for number, code in trace.code.items():
        if trace.owner(number).place == place:
            return code
    if not (parts := _PLACE.fullmatch(place)):
        return ""
    file = trace.path.parent / parts[1]
    if not os.path.isfile(file):
        return ""
    status = file.stat()
    if status.st_size > _LONGEST_FILE or status.st_mtime > trace.path.stat().st_mtime:
        return ""
    return linecache.getline(str(file), int(parts[2])).strip()
