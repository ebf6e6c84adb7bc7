"""Models at sizes that suit a large GPU. Weights are random, and most shapes vary by step.

Each workload builds its model and returns a function that runs one step and gives its result.
"""

import random
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import (
    AutoModelForCausalLM,
    BertConfig,
    BertForSequenceClassification,
    GPT2Config,
    GPT2LMHeadModel,
    LlamaConfig,
    ResNetConfig,
    ResNetForImageClassification,
    ViTConfig,
    ViTForImageClassification,
)

Step = Callable[[], torch.Tensor]


def _training(model: torch.nn.Module, forward: Step) -> Step:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    model.train()

    def step() -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16):
            loss = forward()
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def _integers(below: int, *shape: int) -> torch.Tensor:
    return torch.randint(below, shape, device="cuda")


def _bert(length: Callable[[], int]) -> Step:
    with torch.device("cuda"):
        model = BertForSequenceClassification(BertConfig())
    return _training(
        model, lambda: model(_integers(30000, 32, length()), labels=_integers(2, 32)).loss
    )


def bert(shapes: random.Random) -> Step:
    """Fine-tunes BERT-base on batches of 32, with 64 to 512 tokens."""
    return _bert(lambda: shapes.randint(64, 512))


def bert_full(shapes: random.Random) -> Step:
    """The same, always with 512 tokens."""
    return _bert(lambda: 512)


def gpt2(shapes: random.Random) -> Step:
    """Trains GPT-2 on batches of 8, with 128 to 1,024 tokens."""
    with torch.device("cuda"):
        model = GPT2LMHeadModel(GPT2Config(use_cache=False))

    def forward() -> Any:
        tokens = _integers(50000, 8, shapes.randint(128, 1024))
        return model(tokens, labels=tokens).loss

    return _training(model, forward)


def _llama(layers: int) -> Any:
    config = LlamaConfig(
        hidden_size=2048, intermediate_size=5504, num_hidden_layers=layers, num_attention_heads=16
    )
    with torch.device("cuda"):
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()  # type: ignore[no-untyped-call]


def llama(shapes: random.Random) -> Step:
    """Generates 8 tokens for 32 prompts of 64 to 512 tokens, with 0.5 billion parameters."""
    model = _llama(layers=8)

    def step() -> torch.Tensor:
        prompts = _integers(30000, 32, shapes.randint(64, 512))
        tokens: torch.Tensor = model.generate(
            prompts,
            attention_mask=torch.ones_like(prompts),
            min_new_tokens=8,
            max_new_tokens=8,
            do_sample=False,
            pad_token_id=0,
        )
        return tokens[:, -8:].sum()

    return step


def decoding(shapes: random.Random) -> Step:
    """Adds 20 tokens to 16 answers of up to 1,440, with 4 layers. Each token regrows the cache."""
    model, tokens = _llama(layers=4), _integers(30000, 16, 1)
    cache: Any = None

    # cuDNN's attention would spend the step planning for each new length.
    @sdpa_kernel(SDPBackend.FLASH_ATTENTION)
    @torch.no_grad()
    def step() -> torch.Tensor:
        nonlocal tokens, cache
        if cache is not None and cache.get_seq_length() >= 1440:
            cache = None
        for _ in range(20):
            output = model(tokens, past_key_values=cache)
            tokens, cache = output.logits.argmax(-1), output.past_key_values
        return tokens.sum()

    return step


def resnet(shapes: random.Random) -> Step:
    """Trains ResNet-50 on batches of 128 images, 160 to 256 pixels square."""
    config = ResNetConfig()
    config.num_labels = 1000
    with torch.device("cuda"):
        model = ResNetForImageClassification(config)

    def forward() -> Any:
        side = shapes.randrange(160, 257, 32)
        images = torch.randn(128, 3, side, side, device="cuda")
        return model(images, labels=_integers(1000, 128)).loss

    return _training(model, forward)


def vit(shapes: random.Random) -> Step:
    """Trains ViT-base on batches of 64, always of one size, recomputing its activations."""
    with torch.device("cuda"):
        model = ViTForImageClassification(ViTConfig())
    model.gradient_checkpointing_enable()  # type: ignore[no-untyped-call]
    images = torch.randn(64, 3, 224, 224, device="cuda")
    return _training(model, lambda: model(images, labels=_integers(2, 64)).loss)


def lstm(shapes: random.Random) -> Step:
    """Trains a two-layer LSTM on batches of 64, with 20 to 200 tokens. Its steps are short."""
    with torch.device("cuda"):
        embed, head = torch.nn.Embedding(20000, 1024), torch.nn.Linear(1024, 20000)
        layers = torch.nn.LSTM(1024, 1024, 2, batch_first=True)

    def forward() -> torch.Tensor:
        tokens = _integers(20000, 64, shapes.randint(20, 200))
        logits = head(layers(embed(tokens))[0])
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())

    return _training(torch.nn.ModuleList([embed, layers, head]), forward)


def empty(shapes: random.Random) -> Step:
    """Makes and drops 10,000 tensors of 4 bytes to 64 MiB."""
    sizes, device = [1 << shapes.randint(0, 24) for _ in range(10_000)], torch.device("cuda")

    def step() -> torch.Tensor:
        for size in sizes:
            torch.empty(size, device=device)
        return torch.zeros(())

    return step


WORKLOADS = {
    each.__name__: each
    for each in (bert, bert_full, gpt2, llama, decoding, resnet, vit, lstm, empty)
}
