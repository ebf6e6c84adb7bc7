"""The allocators that are compared, and the environment that selects each."""

import ctypes.util
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

STOCK = "stock"
FLOOR = "floor"
CUDA_STOCK = "default"
METALHEAP = "metalheap"
BASELINE = "baseline"
OWN_BUILDS = (METALHEAP, BASELINE)

_NEVER_RELEASE = (
    "oversize_threshold:1,background_thread:true,metadata_thp:auto,"
    "dirty_decay_ms:-1,muzzy_decay_ms:-1"
)

# Left in place, any of these would turn one peer into another.
_ALLOCATOR_VARIABLES = ("LD_PRELOAD", "THP_MEM_ALLOC_ENABLE", "GLIBC_TUNABLES", "METALHEAP")
_ALLOCATOR_PREFIXES = ("MALLOC_", "TCMALLOC_", "MIMALLOC_", "PYTORCH_ALLOC_", "PYTORCH_CUDA_ALLOC_")


@dataclass(frozen=True)
class Peer:
    name: str
    variables: Mapping[str, str] = field(default_factory=dict)
    library: str | None = None
    debian_package: str | None = None
    devices: Sequence[str] = ("cpu",)
    build: str | None = None  # A folder with another metalheap installed in it.

    @property
    def is_metalheap(self) -> bool:
        return self.name in OWN_BUILDS

    def why_missing(self, device: str) -> str | None:
        if device not in self.devices:
            return f"it does not allocate {device} memory"
        if sys.platform != "linux" and (self.library or self.variables):
            return "it is only measured on Linux"
        if self.library and not _find_library(self.library):
            return f"lib{self.library} was not found (Debian package {self.debian_package})"
        return None

    def environment(self) -> dict[str, str]:
        environment = {
            name: value
            for name, value in os.environ.items()
            if name not in _ALLOCATOR_VARIABLES and not name.startswith(_ALLOCATOR_PREFIXES)
        }
        if self.library:
            environment["LD_PRELOAD"] = _find_library(self.library) or f"lib{self.library}.so"
        return {**environment, **self.variables}


PEERS = {
    peer.name: peer
    for peer in (
        Peer(STOCK, devices=("cpu", "mps")),
        Peer("huge-pages", {"THP_MEM_ALLOC_ENABLE": "1"}),
        Peer("tcmalloc", {}, "tcmalloc_minimal", "libtcmalloc-minimal4"),
        Peer("jemalloc", {"MALLOC_CONF": _NEVER_RELEASE}, "jemalloc", "libjemalloc2"),
        Peer("mimalloc", {}, "mimalloc", "libmimalloc2.0"),
        Peer(FLOOR, {"MALLOC_MMAP_THRESHOLD_": "65536"}),
        Peer(METALHEAP, devices=("cpu", "mps")),
    )
}


def _find_library(name: str) -> str | None:
    # Neither these folders' libraries nor a conda environment's are in the loader's cache.
    for folder in filter(None, [*os.getenv("LD_LIBRARY_PATH", "").split(":"), f"{sys.prefix}/lib"]):
        if found := sorted(Path(folder).absolute().glob(f"lib{name}.so*")):
            return str(found[0])
    return ctypes.util.find_library(name)
