"""Builds the sdist, and from it a wheel that holds compiled adapters for some builds of torch."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from metalheap._errors import InstallError
from metalheap._torch import cpu, cuda_adapter, mps, observer
from metalheap._torch.builds import TorchBuild
from metalheap._torch.compiler import Adapter
from metalheap._torch.mps_versions import unchecked_headers

ROOT = Path(__file__).resolve().parent.parent
ADAPTERS = (cpu.ADAPTER, observer.ADAPTER, cuda_adapter.ADAPTER, mps.ADAPTER)
LIBRARIES = sorted({f"lib{name}" for adapter in ADAPTERS for name in adapter.libraries})


def listed_builds() -> list[str]:
    rows = (line.split() for line in (ROOT / "tools/torch-builds.txt").read_text().splitlines())
    return [row[1] for row in rows if row[:1] == [sys.platform]]


def run_module(*words: object, **variables: str) -> None:
    done = subprocess.run(
        [sys.executable, "-m", *map(str, words)],
        env={**os.environ, **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        sys.exit(f"{done.stdout}\npython -m {' '.join(map(str, words))} failed")


def download_torch(version: str, folder: Path) -> Path:
    """Only what a compile reads is unpacked, and none of its dependencies is fetched."""
    # With ==, pip would also take a local build such as 2.16.0+cpu.
    options = "--no-deps", "--no-cache-dir", "--dest", folder
    run_module("pip", "download", *options, f"torch==={version}")
    wanted = ("torch/version.py", "torch/include/", *(f"torch/lib/{name}." for name in LIBRARIES))
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder, [name for name in wheel.namelist() if name.startswith(wanted)])
    return folder / "torch"


def adapters_for(torch: TorchBuild) -> list[Adapter]:
    adapters = [cpu.ADAPTER, observer.ADAPTER]
    if torch.cuda:
        adapters.append(cuda_adapter.ADAPTER)
    if sys.platform == "darwin" and not unchecked_headers(torch.folder / "include"):
        adapters.append(mps.ADAPTER)
    return adapters


def prebuild(choice: str, into: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        folder = Path(choice) if os.path.isdir(choice) else download_torch(choice, Path(scratch))
        torch = TorchBuild.in_folder(folder)
        for built in pool.map(lambda adapter: adapter.build(torch), adapters_for(torch)):
            shutil.copy(built, into)
        print(f"has the adapters for torch {torch.version}", flush=True)


def package(prebuilt: Path, scratch: Path) -> list[Path]:
    options = "--no-isolation", "--skip-dependency-check", "--outdir", scratch
    run_module("build", *options, ROOT, METALHEAP_PREBUILT=str(prebuilt))
    (sdist,), (wheel,) = scratch.glob("*.tar.gz"), scratch.glob("*.whl")
    if sys.platform == "linux":
        # It tags the wheel with the oldest glibc that will do. torch brings its own libraries.
        loaded_first = [f"--exclude={name}.so" for name in (*LIBRARIES, "libmetalheap")]
        run_module("auditwheel", "repair", *loaded_first, "--wheel-dir", scratch / "tagged", wheel)
        (wheel,) = scratch.glob("tagged/*.whl")
    return [sdist, wheel]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--into", type=Path, required=True, metavar="FOLDER")
    parser.add_argument(
        "torch",
        nargs="*",
        default=listed_builds(),
        help="a version to download, or torch's folder (default: those in torch-builds.txt)",
    )
    args = parser.parse_args()
    args.into.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as prebuilt, tempfile.TemporaryDirectory() as scratch:
        try:
            for choice in args.torch:
                prebuild(choice, Path(prebuilt))
        except InstallError as error:
            sys.exit(str(error))
        for file in package(Path(prebuilt), Path(scratch)):
            print(shutil.copy(file, args.into))


if __name__ == "__main__":
    main()
