"""SRGAN (MMSR Fig. 1): its generator, and the discriminator that both papers use."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from srlib.errors import require_choice, require_count
from srlib.networks.base import Description, Generator, seeded_by_name
from srlib.networks.layers import bicubic_skip, conv, start_at_zero


@dataclass(frozen=True)
class SRGAN(Description):
    """The X of MMSR's model X-Y is `blocks`. Y is the depth of the discriminator, which the recipe sets.

    `smooth_start` is ours, and changes only the first weights: the network starts near a plain interpolation.
    From random ones, a short run goes to learning that, and 16 blocks end no better than 2.
    """

    blocks: int = 16
    smooth_start: bool = field(default=False, kw_only=True)

    def __call__(self) -> "SRGANNetwork":
        return SRGANNetwork(self)


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            conv(width, width), nn.BatchNorm2d(width), nn.PReLU(), conv(width, width), nn.BatchNorm2d(width)
        )

    def forward(self, features: Tensor) -> Tensor:
        return features + self.body(features)


class SRGANNetwork(Generator, built_in=True):
    def __init__(self, config: SRGAN) -> None:
        super().__init__()
        self.config = config
        width = config.width
        with seeded_by_name(self):
            self.head = nn.Sequential(conv(3, width, 9), nn.PReLU())
            blocks = [ResidualBlock(width) for _ in range(config.blocks)]
            self.trunk = nn.Sequential(*blocks)
            self.close = nn.Sequential(conv(width, width), nn.BatchNorm2d(width))
            self.upsample = nn.Sequential(
                *(nn.Sequential(conv(width, 4 * width), nn.PixelShuffle(2), nn.PReLU()) for _ in range(2))
            )
            self.tail = conv(width, 3, 9)
        if config.skip:
            # Batch norm would scale each random branch up to unit variance, and bury the picture in it.
            for layer in (*(block.body[-1] for block in blocks), self.close[-1], self.tail):
                start_at_zero(layer)
        elif config.smooth_start:
            start_as_interpolation(self)

    def encode(self, image: Tensor) -> dict[str, Tensor]:
        shallow = self.head(image)
        return {"image": image, "features": shallow + self.close(self.trunk(shallow))}

    def reconstruct(self, maps: dict[str, Tensor]) -> Tensor:
        output = self.tail(self.upsample(maps["features"]))
        return output + bicubic_skip(maps["image"]) if self.config.skip else output


@torch.no_grad()
def start_as_interpolation(network: Any) -> None:
    """The first three channels carry the picture through, and the trunk adds little. Every weight still learns."""
    require_count("the width for a smooth start", network.config.width, 3)
    head, tail = network.head[0], network.tail
    head.bias[:3], tail.bias[:] = 0, 0
    nn.init.dirac_(head.weight[:3])
    nn.init.dirac_(tail.weight)
    # A parabola through three pixels, read a quarter of a pixel before and after the middle one.
    taps = torch.tensor([[5, 30, -3], [-3, 30, 5]]) / 32
    kernels = torch.einsum("cd,iy,jx->cijdyx", torch.eye(3, network.config.width), taps, taps).flatten(0, 2)
    for doubling, *_ in network.upsample:
        doubling.weight[:12], doubling.bias[:12] = kernels, 0
    for block in network.trunk:
        block.body[-1].weight.fill_(0.3)
    network.close[-1].weight.fill_(0.03)


class Discriminator(nn.Module):
    """The first `depth` of SRGAN's eight convs (the Y of MMSR's model X-Y), giving one raw logit an image.

    The head follows a global mean. Flattened instead, depth 2 would have six times the parameters of depth 8.
    """

    def __init__(self, depth: int = 8, width: int = 64) -> None:
        super().__init__()
        require_choice("discriminator depth", depth, range(1, 9))
        channels = [3] + [width * 2 ** (i // 2) for i in range(depth)]
        with seeded_by_name(self):
            self.convs = nn.Sequential(
                *(
                    nn.Sequential(
                        nn.Conv2d(channels[i], channels[i + 1], 3, stride=1 + i % 2, padding=1, bias=i == 0),
                        nn.BatchNorm2d(channels[i + 1]) if i else nn.Identity(),
                        nn.LeakyReLU(0.2, inplace=True),
                    )
                    for i in range(depth)
                )
            )
            self.head = nn.Sequential(nn.Linear(channels[-1], 16 * width), nn.LeakyReLU(0.2), nn.Linear(16 * width, 1))

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.convs(images).mean(dim=(2, 3))).squeeze(1)
