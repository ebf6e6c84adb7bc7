"""Compiles and links the MPS adapter for arm64 macOS, against torch's real macOS wheels.

Runs on any system, and needs the `ziglang` package. Wheels are kept in the user's cache.

    python tools/cross_compile_mps.py            # every supported torch version
    python tools/cross_compile_mps.py 2.16.0
"""

import argparse
import os
import re
import runpy
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "metalheap-macos-torch"
LIBRARIES = ("torch_cpu", "c10")
ZIG = (sys.executable, "-m", "ziglang")
TARGET = ("-target", "aarch64-macos.14.0")
# By path, so that this works before the package is built.
CHECKED = runpy.run_path(str(ROOT / "python/metalheap/_torch/mps_versions.py"))
LOST_WORK = runpy.run_path(str(ROOT / "python/metalheap/_torch/patches/mps_lost_work.py"))


def download(version: str) -> Path:
    pattern = f"torch-{version}-*.whl"
    if not any(CACHE.glob(pattern)):
        pip = [
            sys.executable,
            "-m",
            "pip",
            "download",
            "--quiet",
            "--no-deps",
            "--dest",
            str(CACHE),
        ]
        platform = ["--platform", "macosx_14_0_arm64", "--python-version", "3.12"]
        subprocess.run([*pip, *platform, "--only-binary=:all:", f"torch=={version}"], check=True)
    return next(CACHE.glob(pattern))


def unpack(wheel: Path, folder: Path) -> Path:
    wanted = ("torch/include/", *(f"torch/lib/lib{name}.dylib" for name in LIBRARIES))
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder, [name for name in archive.namelist() if name.startswith(wanted)])
    return folder / "torch"


def link_stub_of_libmetalheap(folder: Path) -> None:
    """The real library needs Apple's Swift, but linking needs only the names in the headers."""
    header = "".join(path.read_text() for path in (ROOT / "cpp/include").glob("*.h"))
    names = sorted(set(re.findall(r"^\S.*\b(mh_\w+)\(", header, re.MULTILINE)))
    source = folder / "stub.c"
    source.write_text("".join(f"void {name}(void) {{}}\n" for name in names))
    output = folder / "libmetalheap.dylib"
    subprocess.run([*ZIG, "cc", *TARGET, "-shared", source, "-o", output], check=True)


def link_adapter(torch: Path, folder: Path) -> None:
    # In one step, or zig leaves undefined symbols unchecked.
    command = [
        *(*ZIG, "c++", *TARGET, "-std=c++20", *CHECKED["FLAGS"], "-shared", "-fvisibility=hidden"),
        *("-Wall", "-Wextra", "-Werror", f"-I{ROOT / 'cpp/include'}"),
        *("-isystem", str(torch / "include")),
        *(str(ROOT / "cpp/torch/mps/adapter.cpp"), "-o", str(folder / "mps.dylib")),
        *(f"-L{torch / 'lib'}", f"-L{folder}", *(f"-l{name}" for name in LIBRARIES), "-lmetalheap"),
    ]
    subprocess.run(command, check=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "versions", nargs="*", metavar="VERSION", default=CHECKED["CHECKED_VERSIONS"]
    )
    failures = 0
    for version in parser.parse_args().versions:
        try:
            with tempfile.TemporaryDirectory() as name:
                link_stub_of_libmetalheap(Path(name))
                torch = unpack(download(version), Path(name))
                link_adapter(torch, Path(name))
                for header in CHECKED["unchecked_headers"](torch / "include"):
                    print(f"torch {version}: mps_versions.py lacks {header}")
                    failures += 1
                words = LOST_WORK["TORCHS_WORDS"]
                if words.encode() not in (torch / "lib/libtorch_cpu.dylib").read_bytes():
                    print(f"torch {version}: no error says {words!r}, as mps_lost_work.py expects")
                    failures += 1
            print(f"torch {version}: compiled and linked for arm64 macOS", flush=True)
        except subprocess.CalledProcessError:
            print(f"torch {version}: FAILED", flush=True)
            failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
