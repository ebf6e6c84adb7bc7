"""Wraps `torch.OutOfMemoryError.__init__`, so that the error can name a kept traceback.

The allocator cannot look for one: it fails without Python's lock, and maybe under one of torch's.
"""

import contextlib
import functools
import re
import warnings

import torch

from metalheap._explain.tracebacks import describe_kept_traceback

# The core takes what a traceback holds for part of the step, and so advises a smaller one.
_ADVICE_TO_SHRINK = re.compile(r"(?<=\. )[A-Z](?:(?!\. ).)*\bsmaller\b.*?\.(?: |$)", re.MULTILINE)


@functools.cache
def apply() -> None:
    try:
        initialise = torch.OutOfMemoryError.__init__

        def naming_tracebacks(error: torch.OutOfMemoryError, *arguments: object) -> None:
            # The error matters more than anything that could go wrong in explaining it.
            with contextlib.suppress(Exception):
                match arguments:
                    case [str(message)] if "metalheap" in message:
                        arguments = (_amended(message),)
            initialise(error, *arguments)

        setattr(torch.OutOfMemoryError, "__init__", naming_tracebacks)  # noqa: B010
    except (AttributeError, TypeError) as error:
        warnings.warn(
            "metalheap's out-of-memory errors will not name a traceback that holds tensors, "
            f"because this torch's OutOfMemoryError cannot be changed ({error}).",
            RuntimeWarning,
            stacklevel=1,
        )


def _amended(message: str) -> str:
    # A copy of the error, such as a DataLoader makes of a worker's, has been amended already.
    if "traceback of" in message or not (cause := describe_kept_traceback()):
        return message
    return f"{_ADVICE_TO_SHRINK.sub('', message).rstrip()}\n{cause}"
