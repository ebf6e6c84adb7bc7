"""Sizes as people type and read them."""

import operator
import re
from fractions import Fraction

LARGEST = 1 << 60

_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)(?:e\+?(\d{1,2}))?\s*(%|(?:([kmgtp])(i)?)?(b|bytes?)?)", re.A)


def parse_size(size: int | float | str, total: int | None = None, *, name: str = "a size") -> int:
    """Return the positive number of bytes that `size` means. A percentage is of `total`.

    `GiB`, `Gi` and a bare `G` are powers of 1,024, and `GB` is a power of 1,000.
    """
    if isinstance(size, str):
        count = _parse_text(size, total, name)
    elif isinstance(size, float):
        if not size.is_integer():
            raise ValueError(f"{name} must be whole bytes or text such as '80%', not {size!r}")
        count = int(size)
    elif isinstance(size, bool) or not hasattr(size, "__index__"):
        raise TypeError(f"{name} must be bytes or text such as '6GiB', not {size!r}")
    else:
        count = operator.index(size)
    return _checked(count, size, name)


def parse_machine_size(size: str) -> int:
    """Return the bytes of a machine's memory, which its maker sells as 8 GB when it is 8 GiB."""
    return _checked(_parse_text(size, None, "--machine", is_binary=True), size, "--machine")


def format_size(count: float) -> str:
    """Return text such as `1.50 GiB`."""
    if abs(count) < 1024:
        return f"{count:.0f} B"
    scale = min((int(abs(count)).bit_length() - 1) // 10, 6)
    return f"{count / 1024**scale:.2f} {'KMGTPE'[scale - 1]}iB"


def _checked(count: int, size: object, name: str) -> int:
    if count <= 0:
        raise ValueError(f"{name} must be at least 1 byte, not {size!r}")
    if count > LARGEST:
        raise ValueError(f"{name} is too large: {size!r} is more than {format_size(LARGEST)}")
    return count


def _parse_text(text: str, total: int | None, name: str, is_binary: bool = False) -> int:
    match = _SIZE.fullmatch(text.strip().lower().replace("_", "")) if len(text) < 64 else None
    if match is None:
        raise ValueError(f"{name} must look like 6GiB, 512MB, 1.5G or 80%, not {text!r}")
    digits, exponent, unit, prefix, binary, spelt = match.groups()
    number = Fraction(digits) * Fraction(10) ** int(exponent or 0)
    if unit == "%":
        if total is None:
            raise ValueError(f"{name} cannot be a percentage here: {text!r}")
        return int(number * total / 100)
    base = 1000 if spelt and not (binary or is_binary) else 1024
    return int(number * base ** ("kmgtp".index(prefix) + 1 if prefix else 0))
