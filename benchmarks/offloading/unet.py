"""A denoising network with the outline of SDXL's: convolutions, attention and long skips."""

import torch
from torch import Tensor, nn


class Block(nn.Module):
    def __init__(self, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.shortcut = nn.Conv2d(inputs, width, 1)
        self.convolutions = nn.Sequential(
            *(nn.GroupNorm(32, inputs), nn.SiLU(), nn.Conv2d(inputs, width, 3, padding=1)),
            *(nn.GroupNorm(32, width), nn.SiLU(), nn.Conv2d(width, width, 3, padding=1)),
        )
        layers = (
            nn.TransformerEncoderLayer(
                width, width // 64, 6 * width, 0, nn.SiLU(), batch_first=True, norm_first=True
            )
            for _ in range(depth)
        )
        self.attention = nn.Sequential(*layers)

    def forward(self, image: Tensor) -> Tensor:
        image = self.shortcut(image) + self.convolutions(image)
        tokens: Tensor = self.attention(image.flatten(2).transpose(1, 2).contiguous())
        return tokens.transpose(1, 2).reshape(image.shape).contiguous()


class UNet(nn.Module):
    def __init__(self, levels: list[tuple[int, int]]) -> None:
        """Each level is a width, and the attention layers of each of its blocks."""
        super().__init__()
        width = levels[0][0]
        self.entry, self.exit = nn.Conv2d(4, width, 3, padding=1), nn.Conv2d(width, 4, 3, padding=1)
        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        for wider, depth in levels:
            self.down.append(nn.Sequential(Block(width, wider, depth), Block(wider, wider, depth)))
            width = wider
        for narrower, depth in reversed(levels):
            rest = (Block(narrower, narrower, depth) for _ in range(3))
            self.up.append(nn.Sequential(Block(width + narrower, narrower, depth), *rest))
            width = narrower

    def forward(self, latents: Tensor) -> Tensor:
        image, skips = self.entry(latents), list[Tensor]()
        for level in self.down:
            image = level(nn.functional.avg_pool2d(image, 2) if skips else image)
            skips.append(image)
        for level in self.up:
            skip = skips.pop()
            image = level(torch.cat([nn.functional.interpolate(image, skip.shape[2:]), skip], 1))
        noise: Tensor = self.exit(image)
        return noise
