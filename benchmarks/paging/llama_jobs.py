"""Inference and training of a Llama in float32, whose depth and vocabulary set its peak."""

import hashlib
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM

import metalheap

# The shapes below reach about this peak.
FULL_PEAK = 11 << 29

Step = Callable[[], torch.Tensor]


def llama(width: int, inner: int, layers: int, scale: float) -> LlamaForCausalLM:
    config = LlamaConfig(
        hidden_size=width,
        intermediate_size=inner,
        num_attention_heads=16,
        num_hidden_layers=max(1, round(layers * scale)),
        vocab_size=max(16, round(32000 * scale)),
        use_cache=False,
    )
    return LlamaForCausalLM(config)


def inference(scale: float) -> tuple[Step, Iterable[torch.Tensor]]:
    """1.4 billion weights, forward on 128 tokens."""
    model = llama(2048, 5504, 26, scale).train(False)

    @torch.inference_mode()
    def step() -> torch.Tensor:
        logits: torch.Tensor = model(torch.randint(model.config.vocab_size, (1, 128))).logits
        return logits

    return step, ()


def training(scale: float) -> tuple[Step, Iterable[torch.Tensor]]:
    """350 million weights, AdamW on 2 by 128 tokens."""
    model = llama(1024, 2816, 22, scale)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def step() -> torch.Tensor:
        tokens = torch.randint(model.config.vocab_size, (2, 128))
        optimizer.zero_grad()
        loss: torch.Tensor = model(tokens, labels=tokens).loss
        torch.autograd.backward(loss)
        optimizer.step()
        return loss

    return step, model.parameters()


def disk_traffic() -> tuple[int, int]:
    """The bytes that the whole machine has read and written. A process's own count of writes is
    of the pages that it dirtied, whether or not they reached the disk."""
    counts = dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines())
    return int(counts["pgpgin"]) * 1024, int(counts["pgpgout"]) * 1024


def run(job: str, peak: int, steps: int, limit: int | None, folder: str) -> dict[str, Any]:
    digest, rows = hashlib.sha256(), []

    def add_result(tensor: torch.Tensor) -> None:
        digest.update(tensor.detach().reshape(-1).numpy().data)

    with tempfile.TemporaryDirectory(dir=folder) as spill_dir:
        metalheap.install("cpu", memory_limit=limit, spill_dir=spill_dir)
        torch.manual_seed(0)
        step, weights = {"inference": inference, "training": training}[job](peak / FULL_PEAK)
        for _ in range(steps):
            before, start = disk_traffic(), time.perf_counter()
            result = step()
            seconds, after = time.perf_counter() - start, disk_traffic()
            read, written = after[0] - before[0], after[1] - before[1]
            rows.append({"seconds": seconds, "read": read, "written": written})
            add_result(result)
            del result
        for weight in weights:
            add_result(weight)
        stats = metalheap.stats()
    sizes = {"live": stats.peak_live, "spilled": stats.peak_spilled}
    return {"steps": rows, "digest": digest.hexdigest()[:12], **sizes}
