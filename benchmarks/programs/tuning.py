"""The programs that the budget's constants may be tuned on."""

import random
from itertools import pairwise
from typing import Any

import torch
import transformers
from torch import nn
from torch.nn import functional

from benchmarks.programs.common import Step, training

# Its classes are loaded lazily, and few of them are typed.
models: Any = transformers


def diffusion(shapes: random.Random) -> Step:
    """Trains a U-Net on one shape. Its skip connections outlive the layers between them."""

    def stage(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(4, outputs), nn.SiLU()
        )

    widths = (4, 96, 192, 384, 768)
    down = nn.ModuleList(stage(a, b) for a, b in pairwise(widths))
    up = nn.ModuleList(stage(2 * a, b) for a, b in pairwise(reversed(widths)))

    def loss() -> torch.Tensor:
        noise = torch.randn(24, 4, 128, 128)
        x, skips = noise + torch.randn_like(noise), []
        for layer in down:
            skips.append(layer(x))
            x = functional.avg_pool2d(skips[-1], 2)
        for layer in up:
            x = layer(torch.cat([functional.interpolate(x, scale_factor=2), skips.pop()], 1))
        return functional.mse_loss(x, noise)

    return training([*down.parameters(), *up.parameters()], loss)


def graph(shapes: random.Random) -> Step:
    """Trains a message-passing network, on a graph of another size each step."""
    layers = nn.ModuleList(nn.Linear(256, 128) for _ in range(5))

    def loss() -> torch.Tensor:
        nodes = shapes.randint(20_000, 80_000)
        source, target = torch.randint(nodes, (2, nodes * shapes.randint(4, 10)))
        x = torch.randn(nodes, 128)
        for layer in layers:
            messages = layer(torch.cat([x[source], x[target]], 1)).relu()
            x = functional.layer_norm(x.index_add(0, target, messages.float()), (128,))
        return x.square().mean()

    return training(layers.parameters(), loss)


def translation(shapes: random.Random) -> Step:
    """Trains T5-small, with source and target lengths that vary apart."""
    model = models.T5ForConditionalGeneration(models.T5Config(decoder_start_token_id=0)).train()

    def loss() -> Any:
        source, target = (torch.randint(32000, (24, shapes.randint(32, 256))) for _ in range(2))
        return model(source, labels=target, use_cache=False).loss

    return training(model.parameters(), loss)


def experts(shapes: random.Random) -> Step:
    """Trains a mixture of experts, in which the data decide each expert's batch."""
    gates = nn.ModuleList(nn.Linear(768, 8) for _ in range(4))
    pool = nn.ModuleList(
        nn.Sequential(nn.Linear(768, 3072), nn.GELU(), nn.Linear(3072, 768)) for _ in range(32)
    )

    def loss() -> torch.Tensor:
        x = torch.randn(16384, 768) + torch.randn(768) / 2
        for depth, gate in enumerate(gates):
            weights, chosen = gate(x).softmax(-1).topk(2)
            mixed = x.clone()
            for index in range(8):
                rows, rank = torch.where(chosen == index)
                output = pool[8 * depth + index](x[rows]) * weights[rows, rank, None]
                mixed.index_add_(0, rows, output.float())
            x = mixed
        return x.square().mean()

    return training([*gates.parameters(), *pool.parameters()], loss)


def beam_search(shapes: random.Random) -> Step:
    """Generates with GPT-2 and four beams, which copies the whole cache for each token."""
    model = models.GPT2LMHeadModel(models.GPT2Config(n_layer=6)).eval()

    def step() -> None:
        prompts = torch.randint(50000, (8, shapes.randint(32, 256)))
        model.generate(prompts, num_beams=4, min_new_tokens=8, max_new_tokens=8, pad_token_id=0)

    return step


PROGRAMS = (diffusion, graph, translation, experts, beam_search)
