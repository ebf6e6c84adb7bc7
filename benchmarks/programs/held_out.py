"""The programs that judge the budget. Tune nothing on these."""

import itertools
import random
from typing import Any

import torch
import transformers
from torch import nn
from torch.nn import functional

from benchmarks.programs.common import Step, training

# Its classes are loaded lazily, and few of them are typed.
models: Any = transformers


def adapters(shapes: random.Random) -> Step:
    """Trains low-rank adapters on a frozen Llama, accumulating two batches of varying length."""
    config = models.LlamaConfig(
        hidden_size=1024, intermediate_size=2816, num_hidden_layers=8, num_attention_heads=16
    )
    model = models.LlamaForCausalLM(config).bfloat16().requires_grad_(False)
    added = nn.ModuleList()
    for layer in model.model.layers:
        for linear in (layer.self_attn.q_proj, layer.self_attn.v_proj):
            added.append(nn.Sequential(nn.Linear(1024, 16), nn.Linear(16, 1024)))
            linear.register_forward_hook(lambda _, x, y, adapter=added[-1]: y + adapter(x[0]))

    def loss() -> Any:
        tokens = torch.randint(32000, (4, shapes.randint(128, 1024)))
        return model(tokens, labels=tokens, use_cache=False).loss

    return training(added.parameters(), loss, batches=2)


def segmentation(shapes: random.Random) -> Step:
    """Serves a SegFormer, on batches and images of any size."""
    model = models.SegformerForSemanticSegmentation(models.SegformerConfig(num_labels=40)).eval()

    @torch.no_grad()
    def step() -> None:
        size = [32 * shapes.randint(12, 32) for _ in range(2)]
        logits = model(torch.randn(shapes.randint(2, 12), 3, *size)).logits
        functional.interpolate(logits, size, mode="bilinear").argmax(1)

    return step


def speech(shapes: random.Random) -> Step:
    """Transcribes with a Whisper: one large encoder pass, and then small steps with a cache."""
    model = models.WhisperModel(models.WhisperConfig()).eval()

    @torch.no_grad()
    def step() -> None:
        batch, cache = shapes.randint(8, 32), None
        heard = model.encoder(torch.randn(batch, 80, 3000)).last_hidden_state
        for _ in range(shapes.randint(4, 16)):
            tokens = torch.randint(50000, (batch, 1))
            output = model.decoder(tokens, encoder_hidden_states=heard, past_key_values=cache)
            cache = output.past_key_values

    return step


def adversarial(shapes: random.Random) -> Step:
    """Trains a GAN: two networks by turns, with a gradient penalty in every fourth step."""
    maker, judge = nn.Sequential(), nn.Sequential()
    for wide, narrow in itertools.pairwise((512, 256, 128, 64, 3)):
        maker.extend(nn.Sequential(nn.ConvTranspose2d(wide, narrow, 4, 2, 1), nn.LeakyReLU()))
        judge.insert(0, nn.Sequential(nn.Conv2d(narrow, wide, 4, 2, 1), nn.LeakyReLU()))
    steps = itertools.count()

    def fake() -> Any:
        return maker(torch.randn(256, 512, 8, 8))

    def judging() -> Any:
        real = torch.randn(256, 3, 128, 128, requires_grad=True)
        score = judge(real).mean()
        loss = judge(fake().detach()).mean() - score
        if next(steps) % 4:
            return loss
        return loss + torch.autograd.grad(score, real, create_graph=True)[0].square().sum()

    turns = [
        training(judge.parameters(), judging),
        training(maker.parameters(), lambda: -judge(fake()).mean()),
    ]
    return lambda: [turn() for turn in turns]


def recommender(shapes: random.Random) -> Step:
    """Trains large embedding tables on bags of varying size, and evaluates every fifth step."""
    tables = nn.ModuleList(nn.EmbeddingBag(5000 << index, 64) for index in range(9))
    top = nn.Sequential(nn.Linear(81 + 576, 1024), nn.ReLU(), nn.Linear(1024, 1))
    steps = itertools.count(1)

    def predict(batch: int) -> Any:
        bags = [table(torch.randint(5000, (batch, shapes.randint(1, 40)))) for table in tables]
        x = torch.stack(bags, 1)
        return top(torch.cat([(x @ x.mT).flatten(1), x.flatten(1)], 1))

    train = training([*tables.parameters(), *top.parameters()], lambda: predict(32768).std())

    def step() -> None:
        train()
        if next(steps) % 5 == 0:
            with torch.no_grad():
                predict(131072)

    return step


PROGRAMS = (adapters, segmentation, speech, adversarial, recommender)
