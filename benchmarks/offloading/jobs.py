"""Each job builds a model with random weights, and says how to run one step of it."""

import dataclasses
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import (
    AutoModelForCausalLM,
    BertConfig,
    BertForSequenceClassification,
    LlamaConfig,
    MixtralConfig,
    ResNetConfig,
    ResNetForImageClassification,
)

from benchmarks.offloading.unet import UNet

Length = Callable[[], int]


@dataclasses.dataclass
class Job:
    model: Any
    forward: Callable[[], torch.Tensor]
    """Gives the loss if the job trains."""


def integers(below: int, *shape: int) -> torch.Tensor:
    return torch.randint(below, shape, device="cuda")


def language_model(kind: Any, *sizes: int) -> Any:
    names = ("hidden_size", "intermediate_size", "num_hidden_layers")
    names += ("num_attention_heads", "num_key_value_heads")  # type: ignore[assignment]
    config = kind(**dict(zip(names, sizes, strict=True)), use_cache=False)
    with torch.device("cuda"):
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)  # type: ignore[no-untyped-call]


def _llama_7b() -> Any:
    return language_model(LlamaConfig, 4096, 11008, 32, 32, 32)


def _prompts(model: Any, length: Length) -> Job:
    return Job(model, lambda: model(integers(32000, 4, length())).logits[:, -1].float().sum())


def _tokens(model: Any) -> Job:
    token, cache = integers(32000, 1, 1), None

    # cuDNN's attention would spend the step planning for each new length.
    @sdpa_kernel(SDPBackend.FLASH_ATTENTION)
    def forward() -> torch.Tensor:
        nonlocal token, cache
        output = model(token, past_key_values=cache, use_cache=True)
        token, cache = output.logits.argmax(-1), output.past_key_values
        return output.logits.float().sum()  # type: ignore[no-any-return]

    return Job(model, forward)


def llama_training(length: Length) -> Job:
    model = language_model(LlamaConfig, 2048, 5632, 22, 32, 4)

    def forward() -> Any:
        tokens = integers(32000, 8, length())
        return model(tokens, labels=tokens).loss

    return Job(model, forward)


def bert(length: Length) -> Job:
    with torch.device("cuda"):
        model = BertForSequenceClassification(BertConfig())

    def forward() -> Any:
        with torch.autocast("cuda", torch.bfloat16):
            return model(integers(30000, 32, length()), labels=integers(2, 32)).loss

    return Job(model, forward)


def resnet() -> Job:
    with torch.device("cuda"):
        model = ResNetForImageClassification(ResNetConfig())

    def forward() -> Any:
        with torch.autocast("cuda", torch.bfloat16):
            return model(torch.randn(256, 3, 224, 224, device="cuda"), labels=integers(2, 256)).loss

    return Job(model, forward)


def _diffusion() -> Job:
    with torch.device("cuda"):
        model = UNet([(320, 0), (640, 2), (1280, 10)]).to(torch.bfloat16)
    latents = torch.randn(8, 4, 128, 128, device="cuda", dtype=torch.bfloat16)
    return Job(model, lambda: latents.lerp_(model(latents), 0.02).float().sum())


def _large(layers: int) -> Job:
    return _prompts(language_model(LlamaConfig, 8192, 28672, layers, 64, 8), lambda: 2048)


def varying(longest: int) -> Length:
    """The longest first, so that a short run has the peak too. Then from a half of that up."""
    shapes, lengths = random.Random(0), [longest]
    return lambda: lengths.pop() if lengths else shapes.randrange(longest // 2, longest + 1, 8)


JOBS: dict[str, Callable[[], Job]] = {
    "forward": lambda: _prompts(_llama_7b(), lambda: 2048),
    "forward_varying": lambda: _prompts(_llama_7b(), varying(2048)),
    "token": lambda: _tokens(_llama_7b()),
    "llama": partial(llama_training, lambda: 2048),
    "llama_varying": partial(llama_training, varying(2048)),
    "bert": partial(bert, lambda: 512),
    "bert_varying": partial(bert, varying(512)),
    "resnet": resnet,
    "diffusion": _diffusion,
    "experts": lambda: _tokens(language_model(MixtralConfig, 2048, 7168, 16, 16, 4)),
    "large": partial(_large, 54),
    "large_half": partial(_large, 27),
}
