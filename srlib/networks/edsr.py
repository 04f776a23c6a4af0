"""EDSR, one of AMFSR's peers."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from srlib.networks.base import Description, Generator, seeded_by_name
from srlib.networks.layers import PlainResidual, bicubic_skip, conv, start_at_zero

DIV2K_MEAN = (0.4488, 0.4371, 0.4040)


@dataclass(frozen=True)
class EDSR(Description):
    """Lim et al., 2017: wide residual blocks with no normalisation, their residuals scaled by 0.1."""

    blocks: int = 32
    width: int = 256

    def __call__(self) -> Generator:
        return EDSRNetwork(self)


class EDSRNetwork(Generator, built_in=True):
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
