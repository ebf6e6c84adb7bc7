"""Which device to measure, and a description of what the figures were measured on."""

import contextlib
import os
import platform
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from metalheap import __version__


def default_device() -> str:
    if platform.system() != "Darwin":
        return "cpu"
    import torch

    return "mps" if torch.backends.mps.is_available() else "cpu"


def ram() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def describe() -> dict[str, str]:
    system = f"{platform.system()} {platform.release()}"
    if huge_pages := _find(r"\[(\w+)\]", "/sys/kernel/mm/transparent_hugepage/enabled"):
        system += f", transparent huge pages on {huge_pages}"
    versions = f"torch {metadata.version('torch')}, metalheap {__version__}"
    description = {
        "Hardware": f"{_processor()}, {os.cpu_count()} cores, {ram() / 2**30:.0f} GiB",
        "System": system,
        "Software": f"Python {platform.python_version()}, {versions}",
    }
    settings = [f"{k}={v}" for k, v in sorted(os.environ.items()) if k.startswith("METALHEAP_")]
    return {**description, "Settings": " ".join(settings)} if settings else description


def _processor() -> str:
    if sys.platform == "darwin":
        query = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        name = subprocess.run(query, capture_output=True, text=True, check=False).stdout.strip()
    else:
        name = _find(r"model name\s*: (.*)", "/proc/cpuinfo")
    return name or platform.machine()


def _find(pattern: str, path: str) -> str:
    with contextlib.suppress(OSError):
        if match := re.search(pattern, Path(path).read_text()):
            return match[1]
    return ""
