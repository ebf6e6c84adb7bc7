"""Compiles an adapter against the user's torch, which has no stable C++ ABI for allocators."""

import contextlib
import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from metalheap import _native
from metalheap._errors import InstallError
from metalheap._torch.adapter_cache import AdapterCache

PACKAGE = Path(_native.__file__).parent
LIBRARY = PACKAGE / ("libmetalheap.dylib" if sys.platform == "darwin" else "libmetalheap.so")


def build_adapter(name: str, flags: Sequence[str] = (), libraries: Sequence[str] = ()) -> Path:
    """Return the adapter built from `adapters/<name>`, compiling it unless a sound one is kept."""
    import torch

    torch_folder = Path(torch.__file__).parent
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
    cache = AdapterCache(f"{name}-torch{torch.__version__}-{_fingerprint(abi, *flags, *libraries)}")
    if adapter := cache.find():
        return adapter
    try:
        command = [
            *find_compiler(),
            *("-std=c++20", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", abi, *flags),
            *("-isystem", str(torch_folder / "include"), f"-I{PACKAGE / 'include'}"),
            str(PACKAGE / "adapters" / name / "adapter.cpp"),
            # The libraries are loaded before the adapter is, so it needs no path to them later.
            *(f"-L{torch_folder / 'lib'}", f"-L{PACKAGE}", "-lmetalheap"),
            *(f"-l{library}" for library in libraries),
        ]
        with cache.scratch_file() as output:
            why = f", because {cache.fault}" if cache.fault else ", which is needed only once"
            _say(f"metalheap: compiling the {name} adapter for torch {torch.__version__}{why}.")
            _compile(command, output)
            return cache.keep(output)
    except InstallError as error:
        if not cache.fault:
            raise
        raise InstallError(f"{cache.fault}, and it cannot be made again: {error}") from error


def load_adapter(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise InstallError(
            f"cannot load the adapter: {error}. Delete {path} to rebuild it"
        ) from error


def _say(line: str) -> None:
    """A daemon may have no stderr."""
    if sys.stderr:
        with contextlib.suppress(OSError, ValueError):
            print(line, file=sys.stderr, flush=True)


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
        f"the first install() for a torch version needs a C++ compiler, and {missing}. "
        "Install g++ or clang++ (on a Mac: xcode-select --install), or run "
        "`metalheap build-adapter` where there is one and share METALHEAP_CACHE_DIR"
    )


def _fingerprint(*options: str) -> str:
    import torch

    digest = hashlib.sha256(
        repr((torch.version.git_version, sys.platform, platform.machine(), options)).encode()
    )
    for source in sorted([*PACKAGE.glob("include/*.h"), *PACKAGE.glob("adapters/**/*.*")]):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]
