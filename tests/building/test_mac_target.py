"""What CMake tells swiftc on a Mac."""

import subprocess
from pathlib import Path

import cmake
import pytest

from support import ROOT


@pytest.fixture
def configure(tmp_path):
    script = tmp_path / "show.cmake"
    script.write_text(f"""
        set(CMAKE_HOST_APPLE ON)
        include("{ROOT}/cmake/MacTarget.cmake")
        message("${{CMAKE_OSX_SYSROOT}} for ${{CMAKE_Swift_COMPILER_TARGET}}")
    """)

    def run(*options, **variables):
        program = Path(cmake.CMAKE_BIN_DIR, "cmake")
        command = [program, "-DCMAKE_OSX_ARCHITECTURES=arm64", *options, "-P", script]
        environment = {"PATH": str(tmp_path), **variables}
        return subprocess.run(command, env=environment, capture_output=True, text=True).stderr

    return run


@pytest.mark.parametrize("options", [[], ["-DCMAKE_OSX_SYSROOT="]])
def test_it_names_the_sdk_and_macos_14(configure, fake, tmp_path, options):
    fake("xcrun", f'[ "$*" = "--sdk macosx --show-sdk-path" ] && echo "{tmp_path}"')
    assert configure(*options) == f"{tmp_path} for arm64-apple-macosx14.0\n"


def test_the_users_choices_stand(configure):
    assert configure("-DCMAKE_OSX_SYSROOT=/mine") == "/mine for arm64-apple-macosx14.0\n"
    # CMake reads SDKROOT itself, if nothing else has been chosen.
    chosen = configure(SDKROOT="/mine", MACOSX_DEPLOYMENT_TARGET="15.2")
    assert chosen == " for arm64-apple-macosx15.2\n"


def test_a_missing_sdk_is_named_with_its_cure(configure, fake):
    fake("xcrun", "exit 1")
    assert "xcode-select --install" in " ".join(configure().split())
