"""Recognises batch-size finders, which must run out of memory where paging would begin."""

import sys
from types import FrameType

# Each finder's module, and its variable that holds the size on trial.
_FINDERS = {
    "accelerate.utils.memory": "batch_size",
    "lightning.pytorch.tuner.batch_size_scaling": "new_size",
    "pytorch_lightning.tuner.batch_size_scaling": "new_size",
}


def is_finder_running() -> bool:
    """Whether one is running that can still try a smaller batch. A batch of one has to page."""
    # Every thread counts, since a backward pass allocates on one of torch's own.
    return any(_size_on_trial(frame) > 1 for frame in sys._current_frames().values())


def _size_on_trial(frame: FrameType | None) -> int:
    while frame is not None:
        variable = _FINDERS.get(frame.f_globals.get("__name__", ""))
        if variable and isinstance(size := frame.f_locals.get(variable), int):
            return size
        frame = frame.f_back
    return 0
