"""The torch headers that the MPS swap was checked against. See docs/internals/metal.md."""

import hashlib
from pathlib import Path

# Earlier ones let a command buffer fail unseen, and may go on for ever without committing.
CHECKED_VERSIONS = ("2.16.0",)

# Completion handlers are blocks. torch's wheels have NDEBUG, which changes RecordFunction's layout.
FLAGS = ("-fblocks", "-DNDEBUG")

# The start of each one's SHA-256. Any torch with these headers is accepted, whatever its version.
_CHECKED_HEADERS = {
    "ATen/mps/MPSAllocatorInterface.h": {"a4172e766ca4417b"},
    "ATen/mps/MPSStream.h": {"868564013843ff65"},
    "c10/core/Allocator.h": {"44591bd055a1a424"},
}


def unchecked_headers(include: Path) -> list[str]:
    """Name each header in torch's include folder that is missing or unknown, with its hash."""
    found = {name: _hash(include / name) for name in _CHECKED_HEADERS}
    return [
        f"{name} ({hash})" for name, hash in found.items() if hash not in _CHECKED_HEADERS[name]
    ]


def _hash(header: Path) -> str:
    return hashlib.sha256(header.read_bytes()).hexdigest()[:16] if header.is_file() else "missing"
