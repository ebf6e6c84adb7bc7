"""Builds the stand-ins in build/metal-stand-in, and keeps each until its inputs change."""

import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import ROOT, WERROR

BUILD = ROOT / "build" / "metal-stand-in"
SOURCES = ROOT / "tests" / "metal" / "stand_in"


def build_all():
    """Returns the environments in which metalheap has a Metal device, and torch an MPS one too."""
    # Swift's toolchain supplies clang, libdispatch and the runtime for blocks.
    swift = Path(shutil.which("swiftc")).resolve().parent.parent
    for_adapter = {
        "METALHEAP_CACHE_DIR": str(BUILD / "adapters"),
        "CXX": " ".join([f"{swift}/bin/clang++ -Wall -Wextra -isystem {swift}/lib/swift", *WERROR]),
    }
    BUILD.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(2) as pool:
        library = pool.submit(_build_library)
        backend = pool.submit(_build_backend, swift)
        pool.submit(_build_adapter, for_adapter).result()
    metal = {"LD_PRELOAD": str(library.result())}
    loading = {"METAL_STAND_IN_BACKEND": str(backend.result()), "PYTHONPATH": str(SOURCES)}
    return metal, {**metal, **for_adapter, **loading}


def _build_library():
    """libmetalheap, with the imitation of Metal inside."""
    folders = ["cmake", "cpp/include", "swift/Sources", "swift/Tests/MetalStandIn"]
    inputs = [file for folder in folders for file in (ROOT / folder).rglob("*.*")]
    settings = ("METAL_STAND_IN=ON", "PYTHON=OFF", f"WERROR={bool(WERROR)}")
    options = [f"-DMETALHEAP_{each}" for each in settings]
    return _make(
        BUILD / "libmetalheap.so",
        [*inputs, ROOT / "CMakeLists.txt", SOURCES / "GPU.swift"],
        ["cmake", "-GNinja", "-S", ROOT, "-B", BUILD, "-DCMAKE_BUILD_TYPE=Release", *options],
        ["cmake", "--build", BUILD],
    )


def _build_backend(swift):
    torch = Path(importlib.util.find_spec("torch").origin).parent
    # The real backend is a part of that library, whose kernels alone may take addresses.
    backend, sources = BUILD / "libtorch_cpu.mps_stand_in.so", sorted(SOURCES.glob("*.cpp"))
    # As one unit, so that torch's headers are read once.
    (BUILD / "unit.cpp").write_text("".join(f'#include "{source}"\n' for source in sources))
    folders = [torch / "lib", swift / "lib/swift/linux"]
    command = [
        *(swift / "bin/clang++", "-std=c++20", "-fblocks", "-shared", "-fPIC", "-Wall", *WERROR),
        *("-isystem", torch / "include", "-isystem", swift / "lib/swift", BUILD / "unit.cpp"),
        *("-o", backend, "-ltorch_cpu", "-lc10", "-ldispatch", "-lBlocksRuntime"),
        *(flag for folder in folders for flag in (f"-L{folder}", f"-Wl,-rpath,{folder}")),
    ]
    return _make(backend, [*sources, SOURCES / "gpu.h", torch / "version.py"], command)


def _build_adapter(environment):
    """Now, while the library builds. The package keeps it by content."""
    _call([sys.executable, "-c", "import metalheap._torch.mps as mps; mps._compile()"], environment)


def _make(product, inputs, *commands):
    digest = hashlib.sha256(repr(commands).encode())
    for file in sorted(inputs):
        digest.update(bytes(file) + file.read_bytes())
    stamp = product.with_suffix(".inputs")
    if not (product.exists() and stamp.exists() and stamp.read_text() == digest.hexdigest()):
        stamp.unlink(missing_ok=True)
        for command in commands:
            _call(command)
        stamp.write_text(digest.hexdigest())
    return product


def _call(command, environment=None):
    # This interpreter's own cmake and ninja come first.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    result = subprocess.run(
        list(map(str, command)),
        env={**os.environ, "PATH": path, **(environment or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.returncode == 0, result.stdout
