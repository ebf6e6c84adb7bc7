import inspect
from pathlib import Path


def here():
    """The caller's line, as an owner's place is written."""
    frame = inspect.currentframe().f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
