"""Has every dropped tensor brought back before a replay could give other bits, or could not run."""

import ctypes
import re

import torch

from metalheap import _native

# cpp/torch/recompute/settings.h checks that a replay finds most of these as they were.
_SETTERS = re.compile(
    r"set_num_threads|set_flush_denormal|_set_(default_dtype|default_tensor_type"
    r"|deterministic_algorithms|(cublas|cublaslt|cudnn|cpu_allow|mkldnn|onednn|nnpack|blas|float32|fp32)_\w+"
    r"|sm_carveout\w*)|_cuda_(set|reset)\w*(cublas|workspace|benchmark)\w*|_cuda_tunableop_enable"
    r"|_set_native_aot_\w+",
    re.IGNORECASE,
)
_ESSENTIAL = ("set_num_threads", "_set_default_dtype", "_set_fp32_precision_setter")


def pause_around_setters(adapter: ctypes.CDLL) -> bool:
    """The adapter takes any other's place. False if this torch sets them in another way."""
    names = [name for name in vars(torch._C) if _SETTERS.fullmatch(name)]
    functions = [getattr(torch._C, name) for name in names]
    # A graph's capture forbids the replay that one of its inputs might need.
    if capture := getattr(getattr(torch._C, "_CUDAGraph", None), "capture_begin", None):
        functions.append(capture.__func__)
    before, after = (
        ctypes.cast(entry, ctypes.c_void_p).value or 0
        for entry in (adapter.metalheap_pause_recomputing, adapter.metalheap_resume_recomputing)
    )
    return set(_ESSENTIAL) <= set(names) and _native.hook_setters(functions, before, after)
