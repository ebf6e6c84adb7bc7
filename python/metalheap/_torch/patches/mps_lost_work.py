"""A command buffer that Metal finds no memory for does not run, and leaves its outputs unwritten.

torch raises that as `OutOfMemoryError`, from whichever call next waits for the GPU. A search for a
batch size would catch it, and go on with weights that may be wrong. The one place that all those
calls share is the making of the exception, so there it becomes an `AcceleratorError`.
"""

import contextlib

TORCHS_WORDS = "MPS command buffer execution failed"
# It has none of the words by which libraries know an error that they can retry.
MESSAGE = (
    "an MPS command buffer did not run, because Metal could not keep all that it uses in RAM. "
    "Tensors written since the last synchronize, weights included, may hold wrong values. "
    "Start again from a checkpoint, with a smaller batch or model"
)
_METALS_CODE = 8


def apply() -> bool:
    """Return whether it took effect."""
    import torch

    def initialize(error: BaseException, *arguments: object) -> None:
        if arguments and isinstance(arguments[0], str) and arguments[0].startswith(TORCHS_WORDS):
            error.__class__, arguments = torch.AcceleratorError, (MESSAGE,)
            vars(error)["error_code"] = _METALS_CODE
        RuntimeError.__init__(error, *arguments)

    with contextlib.suppress(TypeError):
        torch.OutOfMemoryError.__init__ = initialize  # type: ignore[assignment,method-assign]
        if not isinstance(torch.OutOfMemoryError(TORCHS_WORDS), torch.OutOfMemoryError):
            return True
    remove()
    return False


def remove() -> None:
    import torch

    with contextlib.suppress(AttributeError, TypeError):
        del torch.OutOfMemoryError.__init__
