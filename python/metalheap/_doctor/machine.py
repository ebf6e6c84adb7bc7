"""What a bug report needs to know about this machine."""

import importlib.metadata
import os
import platform
import subprocess
import sys

import metalheap
from metalheap._errors import InstallError
from metalheap._torch.adapter_cache import prebuilt_versions
from metalheap._torch.compiler import find_compiler

_VARIABLES = ("METALHEAP", "PYTORCH_MPS_", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF", "MTL_")


def describe_machine() -> dict[str, str]:
    is_mac = sys.platform == "darwin"
    facts = {
        "metalheap": metalheap.__version__,
        "torch": _version_of("torch"),
        "Python": platform.python_version(),
        "system": platform.platform(),
        **({"chip": _first_line("sysctl", "-n", "machdep.cpu.brand_string")} if is_mac else {}),
        "compiler": _compiler(),
        "prebuilt for": ", ".join(prebuilt_versions("cpu")) or "no torch",
    }
    chosen = [
        f"{name}={value}" for name, value in os.environ.items() if name.startswith(_VARIABLES)
    ]
    return {**facts, "variables": " ".join(sorted(chosen)) or "none"}


def _version_of(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _compiler() -> str:
    try:
        return _first_line(*find_compiler(), "--version")
    except InstallError:
        return "none found"


def _first_line(*command: str) -> str:
    try:
        output = subprocess.run(command, capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        output = ""
    return output.partition("\n")[0] or "unknown"
