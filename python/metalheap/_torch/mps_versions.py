"""The torch headers that the MPS swap was checked against. docs/metal.md says how to add more."""

import hashlib
from pathlib import Path

CHECKED_VERSIONS = ("2.13.0", "2.14.0", "2.14.1", "2.15.0", "2.16.0")

# Completion handlers are blocks. torch's wheels have NDEBUG, which changes RecordFunction's layout.
FLAGS = ("-fblocks", "-DNDEBUG")

# The start of each one's SHA-256. Any torch with these headers is accepted, whatever its version.
_CHECKED_HEADERS = {
    "ATen/mps/MPSAllocatorInterface.h": {
        "134210c90846db6c",  # from 2.13.0
        "a4172e766ca4417b",  # from 2.14.0
    },
    "ATen/mps/MPSStream.h": {
        "92f3ae424299f951",  # from 2.13.0
        "29272555d741ef53",  # from 2.14.0
        "f908016e68add150",  # from 2.15.0
        "868564013843ff65",  # from 2.16.0
    },
    "c10/core/Allocator.h": {
        "aa8cbf419b1be8a1",  # from 2.13.0
        "d08a356af5fcf4a9",  # from 2.14.0
        "44591bd055a1a424",  # from 2.16.0
    },
}


def unchecked_headers(include: Path) -> list[str]:
    """Name each header in torch's include folder that is missing or unknown, with its hash."""
    found = {name: _hash(include / name) for name in _CHECKED_HEADERS}
    return [
        f"{name} ({hash})" for name, hash in found.items() if hash not in _CHECKED_HEADERS[name]
    ]


def _hash(header: Path) -> str:
    return hashlib.sha256(header.read_bytes()).hexdigest()[:16] if header.is_file() else "missing"
