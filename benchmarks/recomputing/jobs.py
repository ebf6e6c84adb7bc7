"""The training jobs. Weights are random."""

import dataclasses
import importlib
from collections.abc import Callable
from typing import Any

import torch
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    ConvNextConfig,
    ConvNextForImageClassification,
    GPT2Config,
    GPT2LMHeadModel,
    LlamaConfig,
    T5Config,
    T5ForConditionalGeneration,
)

from benchmarks.offloading import jobs as on_gpu
from benchmarks.offloading.jobs import Job, Length


@dataclasses.dataclass
class TrainerJob:
    """Hugging Face's Trainer runs it, on batches of 8, two to a step."""

    model: Any
    length: Length


def gpt2(length: Length) -> TrainerJob:
    with torch.device("cuda"):
        config = GPT2Config(n_embd=1024, n_layer=24, n_head=16, use_cache=False)
        return TrainerJob(GPT2LMHeadModel(config), length)


def lora(length: Length) -> Job:
    peft = importlib.import_module("peft")
    base = on_gpu.language_model(LlamaConfig, 3072, 8192, 26, 24, 24)
    model = peft.get_peft_model(base, peft.LoraConfig(r=16, target_modules="all-linear"))

    def forward() -> Any:
        tokens = on_gpu.integers(32000, 2, length())
        return model(tokens, labels=tokens).loss

    return Job(model, forward)


def bert_on_cpu(length: Length) -> Job:
    model = BertForSequenceClassification(BertConfig())
    labels = torch.randint(2, (8,))
    return Job(model, lambda: model(torch.randint(30000, (8, length())), labels=labels).loss)


def t5(length: Length) -> Job:
    config = T5Config(use_cache=False)
    config.decoder_start_token_id = config.pad_token_id
    model = T5ForConditionalGeneration(config)

    def forward() -> Any:
        source = torch.randint(32000, (8, length()))
        return model(source, labels=source[:, : source.shape[1] // 4].contiguous()).loss

    return Job(model, forward)


def convnext(side: Length) -> Job:
    model = ConvNextForImageClassification(ConvNextConfig())
    labels = torch.randint(2, (24,))
    return Job(model, lambda: model(torch.randn(24, 3, *[side()] * 2), labels=labels).loss)


JOBS: dict[str, tuple[Callable[[Length], Job | TrainerJob], int]] = {
    "llama": (on_gpu.llama_training, 2048),
    "gpt2": (gpt2, 1024),
    "lora": (lora, 2048),
    "bert": (on_gpu.bert, 512),
    "resnet": (lambda _: on_gpu.resnet(), 224),
    "cpu_bert": (bert_on_cpu, 512),
    "cpu_t5": (t5, 512),
    "cpu_convnext": (convnext, 224),
}
"""With the length of each one's inputs."""
