"""The settings that `install()` and `Allocator` share, from arguments and the environment."""

from __future__ import annotations

import dataclasses
import math
import os
import re
from collections import ChainMap
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from metalheap._sizes import parse_size

if TYPE_CHECKING:
    from metalheap._native import NativeAllocator

Size = int | float | str
Folder = str | os.PathLike[str]

POLICIES = ("adaptive", "mps")
FORESIGHT = "METALHEAP_FORESIGHT"
RECOMPUTE = "METALHEAP_RECOMPUTE"
TRUST = "METALHEAP_TRUST"

_TRUE = ("1", "true", "yes", "on")
_FALSE = ("0", "false", "no", "off")


@dataclasses.dataclass(frozen=True)
class Settings:
    """Checked settings. Sizes stay as given, because a percentage depends on the device."""

    policy: str = "adaptive"
    memory_limit: Size | None = None
    permit_exceeding_system_ram: bool = True
    spill_dir: str | None = None
    spill_limit: Size | None = None
    max_buffer_length: Size | None = None
    poison: bool = False
    idle_seconds: float = 3.0
    named: frozenset[str] | None = None
    """Those that `apply_to` sets, leaving the allocator's others as they are. None is all."""

    @classmethod
    def resolve(cls, **given: object) -> Settings:
        """Take each setting from `given`, or else its METALHEAP_ variable, or else its default."""
        inherited = {
            name: check(text, variable)
            for name, check in _CHECKS.items()
            if given.get(name) is None
            and (text := os.environ.get(variable := f"METALHEAP_{name.upper()}", "").strip())
        }
        return cls(**inherited | _checked(given))

    @classmethod
    def only(cls, **given: object) -> Settings:
        """Return a change of just those of `given` that are not None."""
        changes = _checked(given)
        return cls(**changes, named=frozenset(changes))

    @classmethod
    def only_limit(cls, limit: Size | None) -> Settings:
        return cls(memory_limit=limit, named=frozenset({"memory_limit"}))

    def names(self, name: str) -> bool:
        return self.named is None or name in self.named

    def apply_to(self, allocator: NativeAllocator) -> None:
        """Set all of these on the allocator, or raise and set none."""
        total = allocator.stats()["device_size"]

        def in_bytes(name: str) -> int:
            size = getattr(self, name)
            return 0 if size is None else parse_size(size, total, name=name)

        never = self.idle_seconds * 1000 >= 2**31
        fields: dict[str, dict[str, Any]] = {
            "policy": {"policy": self.policy},
            "memory_limit": {"memory_limit": in_bytes("memory_limit")},
            "permit_exceeding_system_ram": {"forbid_paging": not self.permit_exceeding_system_ram},
            "spill_dir": {"spill_dir": self.spill_dir or ""},
            "spill_limit": {"spill_limit": in_bytes("spill_limit")},
            "max_buffer_length": {"max_buffer_length": in_bytes("max_buffer_length")},
            "poison": {"poison": self.poison},
            "idle_seconds": {
                "idle_milliseconds": -1 if never else math.ceil(self.idle_seconds * 1000)
            },
        }
        allocator.configure(
            **ChainMap(*(each for name, each in fields.items() if self.names(name)))
        )


def _checked(given: dict[str, object]) -> dict[str, Any]:
    return {name: _CHECKS[name](value, name) for name, value in given.items() if value is not None}


def parse_flag(value: object, name: str) -> bool:
    """Read True or False, or the usual words for them."""
    word = str(value).strip().lower()
    if word not in _TRUE + _FALSE:
        raise ValueError(f"{name} must be true or false (or 1 or 0), not {value!r}")
    return word in _TRUE


def is_switched_on(variable: str, by_default: bool = False) -> bool:
    return parse_flag(os.environ.get(variable) or by_default, variable)


def parse_names(value: object, name: str) -> frozenset[str]:
    """Read a list of libraries, or one text with commas or spaces between them."""
    texts = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(each, str) for each in texts):
        raise TypeError(f"{name} must be a list of libraries' names, not {value!r}")
    return frozenset(re.findall(r"[^\s,;]+", " ".join(map(str, texts)).replace("-", "_")))


def _policy(value: object, name: str) -> str:
    policy = str(value).strip().lower()
    if policy not in POLICIES:
        raise ValueError(f"{name} must be 'adaptive' or 'mps', not {value!r}")
    return policy


def _size(value: Any, name: str) -> Any:
    # Any total will do to check the form.
    parse_size(value, 1 << 30, name=name)
    return value


def _folder(value: object, name: str) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise TypeError(f"{name} must be a path, not {value!r}")
    path = os.fsdecode(value)
    if not path or not path.isprintable():
        raise ValueError(f"{name} must be a folder's path in printable UTF-8, not {path!r}")
    return os.path.abspath(os.path.expanduser(path))


def parse_seconds(value: Any, name: str) -> float:
    try:
        seconds = float(value)
    except (TypeError, ValueError):
        seconds = math.nan
    if not seconds > 0:
        raise ValueError(f"{name} must be a positive number, or inf for never, not {value!r}")
    return seconds


_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "policy": _policy,
    "memory_limit": _size,
    "permit_exceeding_system_ram": parse_flag,
    "spill_dir": _folder,
    "spill_limit": _size,
    "max_buffer_length": _size,
    "poison": parse_flag,
    "idle_seconds": parse_seconds,
}
