"""One build of torch, known from its files, so that it need not be imported or even installed."""

from __future__ import annotations

import dataclasses
import hashlib
import runpy
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class TorchBuild:
    folder: Path
    version: str
    cuda: str | None
    identity: str
    """Differs between any two builds, even of one commit."""

    @staticmethod
    def in_folder(folder: Path) -> TorchBuild:
        facts = runpy.run_path(str(folder / "version.py"))
        digest = hashlib.sha256((folder / "version.py").read_bytes())
        for library in sorted(folder.glob("lib/libc10.*")):
            digest.update(library.read_bytes())
        return TorchBuild(folder, facts["__version__"], facts["cuda"], digest.hexdigest())

    @staticmethod
    def imported() -> TorchBuild:
        import torch

        return TorchBuild.in_folder(Path(torch.__file__).parent)
