"""The CUDA benchmark's program, on a torch that only does sums. Every figure is made up.

Each step is logged in the file that MOCK_GPU_LOG names, and MOCK_GPU_CRASH names a workload that
aborts under expandable segments.
"""

import importlib
import json
import os
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import metalheap

GIB = 1 << 30
CARD, CONTEXT, LIVE = 80 * GIB, GIB // 2, 10 * GIB
OVERHEADS = {"": 1.5, "expandable_segments:True": 1.02, "backend:cudaMallocAsync": 1.25}

allocator = os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "")
state = SimpleNamespace(held=0, peak=0, wanted=int(LIVE * OVERHEADS[allocator]), cap=CARD)
state.settings = None


class OutOfMemoryError(RuntimeError):
    pass


def install(device, **settings):
    state.settings, state.wanted = settings, int(LIVE * 1.01)


def log(event, workload):
    with open(os.environ.get("MOCK_GPU_LOG", os.devnull), "a") as file:
        entry = [event, workload, os.getpid(), state.settings, sorted(os.sched_getaffinity(0))]
        file.write(json.dumps(entry) + "\n")


def workload(name):
    def step():
        log("step", name)
        if "expandable" in allocator and name == os.environ.get("MOCK_GPU_CRASH"):
            os.abort()
        if state.wanted > state.cap and "Async" not in allocator:
            raise OutOfMemoryError("CUDA out of memory.\nTried to allocate more.")
        state.held = state.peak = state.wanted
        return SimpleNamespace(item=lambda: 1.0)

    def build(shapes):
        log("build", name)
        return step

    return build


torch = sys.modules["torch"] = MagicMock(OutOfMemoryError=OutOfMemoryError)
torch.arange = lambda start, end, device: SimpleNamespace(nbytes=8 * (end - start))
torch.equal = lambda one, other: one == other
torch.cuda = SimpleNamespace(
    synchronize=lambda: None,
    get_device_name=lambda: "a mock GPU",
    mem_get_info=lambda: (CARD - CONTEXT - state.held, CARD),
    memory_reserved=lambda: state.held,
    empty_cache=lambda: setattr(state, "held", 0),
    set_per_process_memory_fraction=lambda share: setattr(state, "cap", share * CARD),
    memory_stats=lambda: {"requested_bytes.all.peak": LIVE, "reserved_bytes.all.peak": state.peak},
)
names = ("bert", "bert_full", "gpt2", "llama", "resnet", "decoding", "vit", "lstm", "empty")
sys.modules["benchmarks.cuda.workloads"] = SimpleNamespace(
    WORKLOADS={name: workload(name) for name in names}
)
metalheap.install = install
metalheap.stats = lambda: SimpleNamespace(spilled=9 * GIB)


def __getattr__(name):
    return getattr(importlib.import_module("benchmarks.cuda.program"), name)
