"""Finds or compiles an adapter for one build of torch, which has no stable C++ ABI."""

import ctypes
import dataclasses
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from metalheap import _native
from metalheap._errors import InstallError, say
from metalheap._torch.adapter_cache import AdapterCache, prebuilt_versions
from metalheap._torch.builds import TorchBuild

PACKAGE = Path(_native.__file__).parent
LIBRARY = PACKAGE / ("libmetalheap.dylib" if sys.platform == "darwin" else "libmetalheap.so")

# Every supported torch has the C++11 ABI.
_FLAGS = (
    *("-std=c++20", "-O2", "-shared", "-fPIC", "-fvisibility=hidden"),
    "-D_GLIBCXX_USE_CXX11_ABI=1",
)


@dataclasses.dataclass(frozen=True)
class Adapter:
    """How `adapters/<name>/adapter.cpp` is built."""

    name: str
    flags: Sequence[str]
    libraries: Sequence[str]
    find_headers: Callable[[TorchBuild], Sequence[str]] = lambda _: ()
    """Flags for headers that are not torch's. Only a compile asks for them."""

    def build(self, torch: TorchBuild | None = None) -> Path:
        """Return it for that torch, or the imported one. It compiles unless a sound one is kept."""
        torch = torch or TorchBuild.imported()
        cache = AdapterCache(f"{self.name}-torch{torch.version}-{self._fingerprint(torch)}")
        if adapter := cache.find():
            return adapter
        try:
            command = self._command(torch)
            with cache.scratch_file() as output:
                why = f", because {cache.fault}" if cache.fault else ", which is needed only once"
                say(f"metalheap: compiling the {self.name} adapter for torch {torch.version}{why}.")
                _compile(command, output)
                return cache.keep(output)
        except InstallError as error:
            if cache.fault:
                raise InstallError(f"{cache.fault}, and cannot be made again: {error}") from error
            raise InstallError(f"{_why_compile(self.name, torch)}: {error}") from error

    def _command(self, torch: TorchBuild) -> list[str]:
        return [
            *(*find_compiler(), *_FLAGS, *self.flags, *self.find_headers(torch)),
            *("-isystem", str(torch.folder / "include"), f"-I{PACKAGE / 'include'}"),
            str(PACKAGE / "adapters" / self.name / "adapter.cpp"),
            # The libraries are loaded before the adapter is, so it needs no path to them later.
            *(f"-L{torch.folder / 'lib'}", f"-L{PACKAGE}", "-lmetalheap"),
            *(f"-l{library}" for library in self.libraries),
        ]

    def _fingerprint(self, torch: TorchBuild) -> str:
        options = (*_FLAGS, *self.flags, *self.libraries)
        digest = hashlib.sha256(
            repr((torch.identity, sys.platform, platform.machine(), options)).encode()
        )
        for source in sorted([*PACKAGE.glob("include/*.h"), *PACKAGE.glob("adapters/**/*.*")]):
            digest.update(source.read_bytes())
        return digest.hexdigest()[:16]


def load_adapter(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise InstallError(
            f"cannot load the adapter: {error}. Delete {path} to rebuild it"
        ) from error


def _why_compile(name: str, torch: TorchBuild) -> str:
    versions = prebuilt_versions(name)
    others = f" (it comes with one for {', '.join(versions)})" if versions else ""
    return f"metalheap must compile its {name} adapter for this torch {torch.version}{others}"


def _compile(command: list[str], output: Path) -> None:
    result = subprocess.run(
        [*command, "-o", str(output)], capture_output=True, text=True, errors="replace"
    )
    if result.returncode != 0 or not output.exists():
        raise InstallError(
            f"the adapter did not compile with {command[0]}. It needs a C++20 compiler, "
            f"which CXX can name.\n{shlex.join(command)}\n{result.stderr[-2000:]}"
        )


def find_compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    missing = f"CXX names {chosen[0]}, which is missing" if chosen else "there is none on the PATH"
    raise InstallError(
        f"that needs a C++ compiler, and {missing}. "
        "Install g++ or clang++ (on a Mac: xcode-select --install)"
    )
