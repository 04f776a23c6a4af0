"""VDSR, one of AMFSR's peers."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from srlib.networks.base import Description, Generator, seeded_by_name
from srlib.networks.layers import bicubic_skip, conv, conv_relu, start_at_zero


@dataclass(frozen=True)
class VDSR(Description):
    """Kim et al., 2016: 20 convs on the bicubic enlargement, which they add to. Ours works on RGB, not on luma."""

    blocks: int = 18

    def __call__(self) -> Generator:
        return VDSRNetwork(self)


class VDSRNetwork(Generator, built_in=True):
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
