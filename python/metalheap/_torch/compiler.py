"""Compiles an adapter against the user's torch, which has no stable C++ ABI for allocators."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from metalheap import _native
from metalheap._errors import InstallError

PACKAGE = Path(_native.__file__).parent
LIBRARY = PACKAGE / ("libmetalheap.dylib" if sys.platform == "darwin" else "libmetalheap.so")


def build_adapter(name: str, flags: Sequence[str] = (), libraries: Sequence[str] = ()) -> Path:
    """Return the adapter built from `adapters/<name>`, compiling it unless it is cached."""
    import torch

    torch_folder = Path(torch.__file__).parent
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
    file_name = f"{name}-torch{torch.__version__}-{_fingerprint(abi, *flags, *libraries)}.so"
    adapter = _cache_folder() / file_name
    if adapter.exists():
        return adapter
    command = [
        *find_compiler(),
        *("-std=c++20", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", abi, *flags),
        *("-isystem", str(torch_folder / "include"), f"-I{PACKAGE / 'include'}"),
        str(PACKAGE / "adapters" / name / "adapter.cpp"),
        # The libraries are loaded before the adapter is, so it needs no path to them at run time.
        *(f"-L{torch_folder / 'lib'}", f"-L{PACKAGE}", "-lmetalheap"),
        *(f"-l{library}" for library in libraries),
    ]
    try:
        _compile(command, adapter)
    except OSError as error:
        raise InstallError(
            f"cannot build the adapter in {adapter.parent}: {error}. "
            "Set METALHEAP_CACHE_DIR to a folder that can be written"
        ) from error
    return adapter


def load_adapter(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise InstallError(
            f"cannot load the adapter: {error}. Delete {path} to rebuild it"
        ) from error


def _compile(command: list[str], adapter: Path) -> None:
    adapter.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    # Renamed into place, so that processes that build at once never load half a file.
    with tempfile.TemporaryDirectory(dir=adapter.parent) as scratch:
        output = Path(scratch) / adapter.name
        result = subprocess.run(
            [*command, "-o", str(output)], capture_output=True, text=True, errors="replace"
        )
        if result.returncode != 0 or not output.exists():
            raise InstallError(
                f"the adapter did not compile with {command[0]}. It needs a C++20 compiler, "
                f"which CXX can name.\n{shlex.join(command)}\n{result.stderr[-2000:]}"
            )
        output.replace(adapter)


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


def _cache_folder() -> Path:
    if chosen := os.environ.get("METALHEAP_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("metalheap").absolute()
