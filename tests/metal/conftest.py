import gc
import os
import platform
import sys

import pytest

import metalheap
from metalheap._install import allocator_for
from metalheap._torch.mps import why_unavailable

NEED_METAL = ["test_device.py", "test_paging.py"]
NEED_MPS = ["test_mps.py"]


def has_metal():
    try:
        return metalheap.Allocator("metal") is not None
    except RuntimeError:
        return False


# On Linux, test_on_stand_in.py runs these in processes that have the stand-ins.
collect_ignore = []
if "METAL_STAND_IN_BACKEND" not in os.environ:
    collect_ignore += ["imitated"]
    if (sys.platform, platform.machine()) != ("darwin", "arm64"):
        collect_ignore += NEED_MPS
    if not has_metal():
        collect_ignore += NEED_METAL
if sys.platform != "linux":
    collect_ignore += ["test_on_stand_in.py"]


@pytest.fixture
def mps():
    if cause := why_unavailable():
        pytest.skip(cause)


@pytest.fixture
def installed(mps):
    """Installs on an empty heap, and afterwards checks it and removes what the test changed."""
    import torch

    metalheap.install("mps", idle_seconds=float("inf"))
    yield
    gc.collect()
    torch.mps.set_per_process_memory_fraction(1.7)
    torch.mps.empty_cache()
    metalheap.uninstall("mps")
    allocator_for("mps").configure(hard_limit=0, low_watermark=0)
    allocator_for("mps").validate()
