"""Runs programs whose results must not change under heavy paging, and prints a digest for each.

Its arguments are a device, "stock" or "paged", and the programs. On the CPU, paging is that of
cpu_rig.cpp. LIBRARIES in the environment says where that and the extensions were built.
"""

import ctypes
import gc
import hashlib
import importlib
import importlib.util
import json
import os
import sys
import traceback
import warnings

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:2"

import numpy as np
import torch

DEVICE = sys.argv[1]
ON_GPU = DEVICE == "cuda"
# A square of floats is 16 MiB on a GPU, and just large enough to be watched on the CPU.
SIDE = 2048 if ON_GPU else 528
LIMIT = 256 << 20 if ON_GPU else 24 << 20
LIBRARIES = json.loads(os.environ.get("LIBRARIES", "{}"))
ballast = []
# Of the paged run.
adapter = borrowers = None


def square():
    return torch.randn(SIDE, SIDE, device=DEVICE)


def churn():
    """Uses more than the limit, so that whatever can leave does, and its place is written over."""
    for each in ballast:
        each.add_(1)


def driver(name, *arguments):
    words = [ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments]
    assert getattr(ctypes.CDLL("libcuda.so.1"), name)(*words) == 0, name


def fill_at(address, byte):
    """Writes a mebibyte, as a kernel that has kept the address would."""
    if ON_GPU:
        driver("cuMemsetD8Async", address, byte, 1 << 20, torch.cuda.current_stream().cuda_stream)
    else:
        ctypes.memset(address, byte, 1 << 20)


def read_at(address):
    result = torch.empty(1 << 18, device=DEVICE)
    if ON_GPU:
        stream = torch.cuda.current_stream().cuda_stream
        driver("cuMemcpyDtoDAsync_v2", result.data_ptr(), address, result.nbytes, stream)
    else:
        ctypes.memmove(result.data_ptr(), address, result.nbytes)
    return result


def stable_call(name, *arguments):
    """Calls torch's C interface, as AOTInductor's code does."""
    library = "libtorch_cuda.so" if "_cuda_" in name else "libtorch_cpu.so"
    handles = [
        ctypes.byref(ctypes.c_void_p(each._cdata)) if torch.is_tensor(each) else each
        for each in arguments
    ]
    assert getattr(ctypes.CDLL(library), name)(*handles) == 0, name


def stable_address(tensor):
    address = ctypes.c_void_p()
    stable_call("aoti_torch_get_data_ptr", tensor, ctypes.byref(address))
    return address.value


def extension(name):
    spec = importlib.util.spec_from_file_location(name, LIBRARIES[name])
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def trust(*names):
    if borrowers:
        borrowers.vouch_for(names)


def lend(name, function, *terms):
    from metalheap._torch.patches.launches import lending

    return lending(adapter, name, function, *terms) if adapter else function


def install():
    global adapter, borrowers
    import metalheap
    from metalheap._install import allocator_for
    from metalheap._native import NativeAllocator
    from metalheap._torch import following
    from metalheap._torch.borrowers import Borrowers
    from metalheap._torch.patches.addresses import follow_addresses

    if ON_GPU:
        metalheap.install("cuda", memory_limit=LIMIT)
        adapter, borrowers = following._follower, following._borrowers
        return allocator_for("cuda")
    heap, rig = NativeAllocator("cuda"), ctypes.CDLL(LIBRARIES["rig"])
    heap.keep_for_ever()
    heap.configure(memory_limit=LIMIT)
    assert rig.attach(ctypes.c_void_p(heap.handle)) & 1 and follow_addresses(rig)
    adapter, borrowers = rig, Borrowers(rig, has_kernels=False)
    trust()
    rig.metalheap_set_foresight(True)
    rig.metalheap_set_recompute(True, False)
    return heap


def digest(tensors):
    contents = hashlib.sha256()
    for tensor in tensors:
        # Into NumPy's own memory, so that nothing of the heap's is pinned.
        copy = np.empty(tensor.nbytes, np.uint8)
        torch.from_numpy(copy).view(tensor.dtype).view(tensor.shape).copy_(tensor.detach())
        contents.update(copy)
    return contents.hexdigest()


def main(_, way, *names):
    from metalheap._torch.foresight import moves_of, pins_of
    from metalheap._torch.recompute import replays_of

    warnings.simplefilter("ignore")
    heap = install() if way == "paged" else None
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    if not ON_GPU:
        torch.set_num_threads(1)  # Other threads' kernels would pin every tensor.
    for name in names:
        module, function, *arguments = name.split(":")
        torch.manual_seed(0)
        ballast[:] = [square() for _ in range(24)]
        before = moves_of(heap).fetched if heap else 0
        try:
            results = getattr(importlib.import_module(module), function)(*map(int, arguments))
            found = {"digest": digest([*results, ballast[0], ballast[-1]])}
        except Exception:
            found = {"error": traceback.format_exc()}
        if heap:
            found |= {"fetched": moves_of(heap).fetched - before, "pins": pins_of(heap)}
            found["replays"] = replays_of(heap).count
        print(json.dumps([name, found]), flush=True)
        results = None
        ballast.clear()
        gc.collect()
        if not ON_GPU:
            gc.freeze()  # Or each collection walks what the program imported.


if __name__ == "__main__":
    sys.modules["harness"] = sys.modules["__main__"]
    main(*sys.argv[1:])
