"""The programs that judge the budget and the sizing of heaps. Tune nothing on these."""

import random
from itertools import count, pairwise
from typing import Any

import torch
import transformers
from torch import nn
from torch.nn import functional

from benchmarks.programs.common import Step, training

# Its classes are loaded lazily, and few of them are typed.
models: Any = transformers


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1), nn.GroupNorm(8, outputs), nn.ReLU()
    )


def detection(shapes: random.Random) -> Step:
    """Trains a feature pyramid and a box head, on images of any size and any number of regions."""
    widths = (64, 128, 256, 512, 1024)
    stem = _convolution(3, 64, 2)
    stages = nn.ModuleList(_convolution(a, b, 2) + _convolution(b, b) for a, b in pairwise(widths))
    sides = nn.ModuleList(nn.Conv2d(width, 256, 1) for width in widths[1:])
    head = nn.Sequential(nn.Linear(256 * 49, 1024), nn.ReLU(), nn.Linear(1024, 400))

    def loss() -> Any:
        x = stem(torch.randn(4, 3, *(32 * shapes.randint(15, 32) for _ in range(2))))
        levels = [side(x := stage(x)) for stage, side in zip(stages, sides, strict=True)]
        total, merged = 0, levels[-1]
        for level in reversed(levels[:-1]):
            merged = level + functional.interpolate(merged, scale_factor=2)
            places = torch.rand(4, shapes.randint(16, 256), 49, 2)
            regions = functional.grid_sample(merged, places, align_corners=False)
            total += head(regions.transpose(1, 2).flatten(2)).square().mean()
        return total

    return training(nn.ModuleList([stem, stages, sides, head]).parameters(), loss)


def video(shapes: random.Random) -> Step:
    """Trains a network of 3D convolutions, on clips of varying length."""
    model = nn.Sequential()
    for a, b in pairwise((3, 64, 128, 256, 512)):
        layers = nn.Conv3d(a, b, 3, padding=1), nn.BatchNorm3d(b), nn.ReLU()
        model.extend(nn.Sequential(*layers, nn.MaxPool3d((1, 2, 2))))

    def loss() -> Any:
        return model(torch.randn(4, 3, shapes.randint(8, 32), 112, 112)).mean()

    return training(model.parameters(), loss)


def reinforcement(shapes: random.Random) -> Step:
    """Gathers a rollout of varying length frame by frame, and then learns from it in batches."""
    policy = nn.Sequential(
        *(nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(64 * 81, 512), nn.ReLU(), nn.Linear(512, 18)),
    )
    batches: list[torch.Tensor] = []
    learn = training(policy.parameters(), lambda: policy(batches.pop()).log_softmax(-1).mean())

    def step() -> None:
        rollout = []
        with torch.no_grad():
            for _ in range(shapes.randint(16, 48)):
                frames = torch.randn(128, 4, 84, 84)
                rollout.append((frames, policy(frames).argmax(-1)))
        seen = torch.cat([frames for frames, _ in rollout])
        for chosen in torch.randperm(len(seen)).chunk(4):
            batches.append(seen[chosen])
            learn()

    return step


def image_generation(shapes: random.Random) -> Step:
    """Denoises a latent with a transformer, and decodes it to an image of varying size."""
    layer = nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True, norm_first=True)
    denoiser = nn.TransformerEncoder(layer, 8, enable_nested_tensor=False).eval()
    decoder = nn.Sequential()
    for a, b in pairwise((1024, 512, 256, 128, 64)):
        decoder.extend(nn.Sequential(nn.Upsample(scale_factor=2), _convolution(a, b)))

    @torch.no_grad()
    def step() -> None:
        height, width = (8 * shapes.randint(4, 8) for _ in range(2))
        latent = torch.randn(1, height * width, 1024)
        for _ in range(4):
            plain, guided = denoiser(torch.cat([latent, latent])).chunk(2)
            latent = latent - 0.1 * (plain + 7.5 * (guided - plain))
        decoder(torch.unflatten(latent.mT, 2, (height, width))).clamp(0, 1)

    return step


def radiance(shapes: random.Random) -> Step:
    """Fits a radiance field to fewer and fewer samples, and renders a view every tenth step."""
    field = nn.Sequential(nn.Linear(60, 256))
    for outputs in (256,) * 6 + (4,):
        field.extend(nn.Sequential(nn.ReLU(), nn.Linear(256, outputs)))
    steps = count(1)
    samples = 160

    def render(rays: int) -> Any:
        angles = (torch.rand(rays, samples, 3, 1) * 2 ** torch.arange(10)).flatten(2)
        density, colour = field(torch.cat([angles.sin(), angles.cos()], 2)).split([1, 3], 2)
        return ((-density.relu().cumsum(1)).exp() * colour.sigmoid()).sum(1)

    train = training(field.parameters(), lambda: render(4096).square().mean())

    def step() -> None:
        nonlocal samples
        train()
        samples -= shapes.randint(0, 4)
        if next(steps) % 10 == 0:
            with torch.no_grad():
                torch.cat([render(8192) for _ in range(8)])

    return step


def retrieval(shapes: random.Random) -> Step:
    """Embeds passages with BERT, appends them to an index, and searches all of that."""
    model = models.BertModel(models.BertConfig(num_hidden_layers=6)).eval()
    index = torch.randn(100_000, 768)

    @torch.no_grad()
    def step() -> None:
        nonlocal index
        found = [
            model(torch.randint(30000, (256, shapes.randint(32, 256)))).pooler_output
            for _ in range(4)
        ]
        index = torch.cat([index, *map(functional.normalize, found)])
        (torch.randn(shapes.randint(64, 1024), 768) @ index.T).topk(10)

    return step


def contrastive(shapes: random.Random) -> Step:
    """Trains CLIP's two towers together, on images of one size and captions of varying length."""
    model = models.CLIPModel(models.CLIPConfig()).train()

    def loss() -> Any:
        captions = torch.randint(49000, (128, shapes.randint(12, 77)))
        return model(captions, torch.randn(128, 3, 224, 224), return_loss=True).loss

    return training(model.parameters(), loss)


PROGRAMS = (detection, video, reinforcement, image_generation, radiance, retrieval, contrastive)
