"""Runs programs whose results must not change under a tiny limit, and prints a digest for each.

Its arguments are a device, a way and the programs. The way is "stock", "recomputed", or "checked",
which checks each replay as on Metal.
"""

import gc
import hashlib
import importlib
import json
import os
import sys
import traceback
import warnings

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:2"

import torch
from torch import nn

DEVICE, WAY = sys.argv[1:3]
ON_GPU = DEVICE == "cuda"
# The limit holds about 14 batches.
ROWS, WIDTH, LIMIT = (8192, 512, 256 << 20) if ON_GPU else (1100, 240, 14 << 20)


def batch():
    return torch.randn(ROWS, WIDTH, device=DEVICE)


def layers(count=10, activation=nn.GELU):
    parts = (part for _ in range(count) for part in (nn.Linear(WIDTH, WIDTH), activation()))
    return nn.Sequential(*parts).to(DEVICE)


def crowd():
    """Takes all of the limit for a moment, so that whatever can be dropped is."""
    for each in [batch() for _ in range(14)]:
        each.fill_(7)


def gradients(loss, model):
    crowd()
    loss.backward()
    return [each.grad for each in model.parameters() if each.grad is not None]


def replays():
    from metalheap._install import allocator_for
    from metalheap._torch.recompute import replays_of

    return replays_of(allocator_for())


def start_job():
    """Or the peaks of earlier programs would be expected again."""
    from metalheap._torch import following

    following.set_recomputing(following._follower, False)
    following.set_recomputing(following._follower, True, is_checked=WAY == "checked")
    crowd()


def digest(results):
    contents = hashlib.sha256()
    for result in results:
        if torch.is_tensor(result):
            result = result.detach().to("cpu", copy=True).contiguous().flatten().view(torch.uint8)
        contents.update(result.encode() if isinstance(result, str) else result.numpy())
    return contents.hexdigest()


def outcome(name):
    module, function, *arguments = name.split(":")
    torch.manual_seed(0)
    try:
        results = getattr(importlib.import_module(module), function)(*map(int, arguments))
        generator = torch.cuda.get_rng_state() if ON_GPU else torch.get_rng_state()
        return {"digest": digest([*results, generator])}
    except Exception:
        return {"error": traceback.format_exc()}


def main(*names):
    warnings.simplefilter("ignore")
    if WAY != "stock":
        import metalheap

        metalheap.install(DEVICE, memory_limit=LIMIT)
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    torch.set_num_threads(2)
    gc.freeze()
    for name in names:
        if WAY != "stock":
            start_job()
        before = replays().count if WAY != "stock" else 0
        found = outcome(name)
        gc.collect()
        if not ON_GPU:
            gc.freeze()  # Or each collection walks what the program imported.
        if WAY != "stock":
            left = replays()
            found |= {"replays": left.count - before, "left": left.recipes + left.dropped_bytes}
        print(json.dumps([name, found]), flush=True)


if __name__ == "__main__":
    sys.modules["harness"] = sys.modules["__main__"]
    main(*sys.argv[3:])
