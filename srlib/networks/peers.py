"""The peers that AMFSR is compared with, beside SRGAN and ESRGAN: VDSR, EDSR and EnhanceNet."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from srlib.networks.base import Description, Generator
from srlib.networks.layers import bicubic_skip, conv, seeded_by_name, start_at_zero

DIV2K_MEAN = (0.4488, 0.4371, 0.4040)


@dataclass(frozen=True)
class VDSR(Description):
    """Kim et al., 2016: 20 convs on the bicubic enlargement, which they add to. Ours works on RGB, not on luma."""

    blocks: int = 18

    def __call__(self) -> Generator:
        return VDSRNetwork(self)


@dataclass(frozen=True)
class EDSR(Description):
    """Lim et al., 2017: wide residual blocks with no normalisation, their residuals scaled by 0.1."""

    blocks: int = 32
    width: int = 256

    def __call__(self) -> Generator:
        return EDSRNetwork(self)


@dataclass(frozen=True)
class EnhanceNet(Description):
    """Sajjadi et al., 2017: ten residual blocks and nearest-neighbour upsampling, added to the bicubic enlargement."""

    blocks: int = 10

    def __call__(self) -> Generator:
        return EnhanceNetNetwork(self)


def conv_relu(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(conv(inputs, outputs), nn.ReLU(inplace=True))


class PlainResidual(nn.Module):
    def __init__(self, width: int, scale: float) -> None:
        super().__init__()
        self.body, self.scale = nn.Sequential(*conv_relu(width, width), conv(width, width)), scale

    def forward(self, features: Tensor) -> Tensor:
        return torch.add(features, self.body(features), alpha=self.scale)


class VDSRNetwork(Generator):
    def __init__(self, config: VDSR) -> None:
        super().__init__()
        self.config = config
        self.reach = 3 + (config.blocks + 2) // 4  # all its convs work at high resolution
        with seeded_by_name(self):
            self.head = conv_relu(3, config.width)
            self.trunk = nn.Sequential(*(conv_relu(config.width, config.width) for _ in range(config.blocks)))
            self.tail = conv(config.width, 3)
        with torch.no_grad():  # He's start, without which nothing comes through so many plain layers
            for name, parameter in self.trunk.named_parameters():
                parameter.mul_(6**0.5 if name.endswith("weight") else 0)
        if config.skip:
            start_at_zero(self.tail)

    def encode(self, image: Tensor) -> dict[str, Tensor]:
        return {"image": image}

    def reconstruct(self, maps: dict[str, Tensor]) -> Tensor:
        enlarged = bicubic_skip(maps["image"])
        return enlarged + self.tail(self.trunk(self.head(enlarged)))


class EDSRNetwork(Generator):
    mean: Tensor

    def __init__(self, config: EDSR) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.register_buffer("mean", torch.tensor(DIV2K_MEAN).view(3, 1, 1), persistent=False)
        with seeded_by_name(self):
            self.head = conv(3, width)
            self.trunk = nn.Sequential(*(PlainResidual(width, 0.1) for _ in range(config.blocks)))
            self.close = conv(width, width)
            self.upsample = nn.Sequential(
                *(nn.Sequential(conv(width, 4 * width), nn.PixelShuffle(2)) for _ in range(2))
            )
            self.tail = conv(width, 3)
        if config.skip:
            start_at_zero(self.tail)

    def encode(self, image: Tensor) -> dict[str, Tensor]:
        shallow = self.head(image - self.mean)
        return {"image": image, "features": shallow + self.close(self.trunk(shallow))}

    def reconstruct(self, maps: dict[str, Tensor]) -> Tensor:
        return self.tail(self.upsample(maps["features"])) + (
            bicubic_skip(maps["image"]) if self.config.skip else self.mean
        )


class EnhanceNetNetwork(Generator):
    def __init__(self, config: EnhanceNet) -> None:
        super().__init__()
        self.config, width = config, config.width
        with seeded_by_name(self):
            self.head = conv_relu(3, width)
            self.trunk = nn.Sequential(*(PlainResidual(width, 1.0) for _ in range(config.blocks)))
            doublings = (nn.Sequential(nn.Upsample(scale_factor=2), *conv_relu(width, width)) for _ in range(2))
            self.upsample = nn.Sequential(*doublings, conv_relu(width, width))
            self.tail = conv(width, 3)
        if config.skip:
            start_at_zero(self.tail)

    def encode(self, image: Tensor) -> dict[str, Tensor]:
        return {"image": image, "features": self.trunk(self.head(image))}

    def reconstruct(self, maps: dict[str, Tensor]) -> Tensor:
        return bicubic_skip(maps["image"]) + self.tail(self.upsample(maps["features"]))
