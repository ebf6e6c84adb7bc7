"""Saves models with random weights, for `from_pretrained` to load."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import LlamaConfig, T5Config, T5EncoderModel

from benchmarks.offloading.jobs import language_model


def _text_encoder() -> Any:
    sizes = {"d_model": 4096, "d_ff": 10240, "num_layers": 12, "num_heads": 64}
    return T5EncoderModel(T5Config(feed_forward_proj="gated-gelu", **sizes))  # type: ignore[arg-type]


def _denoiser() -> Any:
    diffusers = importlib.import_module("diffusers")
    return diffusers.FluxTransformer2DModel(num_layers=6, num_single_layers=12)


def _decoder() -> Any:
    return importlib.import_module("diffusers").AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=[128, 256, 512, 512],
        layers_per_block=2,
        latent_channels=16,
        shift_factor=0.0,
    )


_MODELS: dict[str, Callable[[], Any]] = {
    "llama_3b": lambda: language_model(LlamaConfig, 3072, 8192, 26, 24, 24),
    "llama_1b": lambda: language_model(LlamaConfig, 2048, 5632, 22, 32, 4),
    "text_encoder": _text_encoder,
    "denoiser": _denoiser,
    "decoder": _decoder,
}


def save(name: str, folder: str) -> None:
    """Unless it is there."""
    if Path(folder, name).exists():
        return
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = _MODELS[name]()
    model.to(torch.bfloat16).save_pretrained(Path(folder, "partial"))
    Path(folder, "partial").rename(Path(folder, name))
