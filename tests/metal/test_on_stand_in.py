"""Runs the tests that need Metal on Linux: the real device and adapter, on imitations of the rest.

The builds stay in build/metal-stand-in, and only what has changed is rebuilt.
"""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, run_pytest

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="the Metal stand-in is for Linux"),
    pytest.mark.skipif(not shutil.which("swiftc"), reason="the Metal stand-in needs Swift"),
    pytest.mark.timeout(900),
]

BUILD = ROOT / "build" / "metal-stand-in"
SOURCES = ROOT / "tests" / "metal" / "stand_in"


def call(*command, env=None):
    # This interpreter's own cmake and ninja come first.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    result = subprocess.run(
        list(map(str, command)),
        env={**os.environ, "PATH": path, **(env or {})},
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


@pytest.fixture(scope="module")
def metal():
    """The environment in which metalheap loads the library that has the stand-in inside."""
    options = ["METAL_STAND_IN=ON", "PYTHON=OFF", "WERROR=ON"]
    configure = ["cmake", "-GNinja", "-S", ROOT, "-B", BUILD, "-DCMAKE_BUILD_TYPE=Release"]
    call(*configure, *(f"-DMETALHEAP_{option}" for option in options))
    call("cmake", "--build", BUILD)
    return {"LD_PRELOAD": str(BUILD / "libmetalheap.so")}


@pytest.fixture(scope="module")
def mps(metal):
    """The same, and torch has an "mps" device. Swift's toolchain supplies clang and libdispatch."""
    swift = Path(shutil.which("swiftc")).resolve().parent.parent
    torch = Path(importlib.util.find_spec("torch").origin).parent
    backend, sources = BUILD / "libmps_stand_in.so", sorted(SOURCES.glob("*.cpp"))
    inputs = [*sources, SOURCES / "gpu.h", torch / "version.py"]
    if not backend.exists() or backend.stat().st_mtime < max(f.stat().st_mtime for f in inputs):
        # As one unit, so that torch's headers are read once.
        (BUILD / "unit.cpp").write_text("".join(f'#include "{source}"\n' for source in sources))
        folders = [torch / "lib", swift / "lib/swift/linux"]
        call(
            *(swift / "bin/clang++", "-std=c++20", "-shared", "-fPIC", "-Wall", "-Werror"),
            *("-isystem", torch / "include", "-isystem", swift / "lib/swift"),
            *(BUILD / "unit.cpp", "-o", backend, "-ltorch_cpu", "-lc10", "-ldispatch"),
            *(flag for folder in folders for flag in (f"-L{folder}", f"-Wl,-rpath,{folder}")),
        )
    return {
        **metal,
        "METAL_STAND_IN_BACKEND": str(backend),
        "PYTHONPATH": str(SOURCES),
        "METALHEAP_CACHE_DIR": str(BUILD / "adapters"),
        "CXX": f"{swift / 'bin/clang++'} -Wall -Wextra -Werror -isystem {swift / 'lib/swift'}",
    }


@pytest.mark.parametrize("gpu", ["Apple M1", "Apple Paravirtual device"])
def test_the_contract_suite_passes(metal, gpu):
    named = {**metal, "METAL_STAND_IN_NAME": gpu}
    run_pytest("tests/contract", "-k", "metal and not virtual", env=named, at_least=42)


def test_paging_past_ram_scaled_down(metal):
    small_mac = {**metal, "METAL_STAND_IN_RAM": str(256 << 20)}
    run_pytest("tests/metal/test_paging.py", "-m", "beyond_ram", env=small_mac, at_least=2)


def test_the_doctor_skips_torch_where_it_lacks_the_device(metal):
    report = call(sys.executable, "-m", "metalheap", "doctor", "--device", "metal", env=metal)
    assert report.endswith("5 passed, 0 failed, 3 skipped.\n")


def test_the_adapter_passes(mps):
    files = ["test_device.py", "test_mps.py", "test_mps_interface.py", "test_mps_swap.py"]
    run_pytest(*(f"tests/metal/{file}" for file in files), env=mps, at_least=44)
