"""The build says which compiler is missing, and what to install."""

import subprocess
from pathlib import Path

import cmake
import pytest

from support import ROOT


@pytest.mark.parametrize(
    ("present", "variables", "message"),
    [
        (["c++"], {}, "needs Swift 6.0 or later"),
        (["swiftc"], {}, "needs a C++20 compiler"),
        (["swiftc", "clang++"], {"CXX": "g++ -pthread"}, "found no g++. Install"),
        (["swiftc", "g++"], {"CXX": "g++ -pthread"}, None),
        (["swiftc", "clang++"], {}, None),
    ],
)
def test_the_check_for_compilers(tmp_path, present, variables, message):
    for name in present:
        (tmp_path / name).touch(mode=0o755)
    command = [Path(cmake.CMAKE_BIN_DIR, "cmake"), "-P", ROOT / "cmake/RequireCompilers.cmake"]
    environment = {"PATH": str(tmp_path), **variables}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert (done.returncode != 0) == bool(message), done.stderr
    assert (message or "") in " ".join(done.stderr.split())
