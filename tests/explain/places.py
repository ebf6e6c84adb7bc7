import inspect
from pathlib import Path


def here():
    """The caller's line, as an owner's place is written."""
    frame = inspect.currentframe().f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


def blamed_line(program):
    lines, first = inspect.getsourcelines(program)
    (offset,) = (index for index, line in enumerate(lines) if line.endswith("# Leaks.\n"))
    return f"{Path(inspect.getsourcefile(program)).name}:{first + offset}"
