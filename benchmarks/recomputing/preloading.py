"""What is imported once for all runs. None of it may start CUDA, which does not survive a fork."""

import contextlib
import importlib
import os
import sys

os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
# transformers and peft import these if they are there, and they ask what the GPU can do.
sys.modules.update(dict.fromkeys(["torchao", "bitsandbytes"]))  # type: ignore[arg-type]
importlib.import_module("benchmarks.recomputing.program")
with contextlib.suppress(ImportError):
    importlib.import_module("peft")
