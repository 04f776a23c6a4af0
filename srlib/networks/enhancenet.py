"""EnhanceNet, one of AMFSR's peers."""

from dataclasses import dataclass

from torch import Tensor, nn

from srlib.networks.base import Description, Generator, seeded_by_name
from srlib.networks.layers import PlainResidual, bicubic_skip, conv, conv_relu, start_at_zero


@dataclass(frozen=True)
class EnhanceNet(Description):
    """Sajjadi et al., 2017: ten residual blocks and nearest-neighbour upsampling, added to the bicubic enlargement."""

    blocks: int = 10

    def __call__(self) -> Generator:
        return EnhanceNetNetwork(self)


class EnhanceNetNetwork(Generator, built_in=True):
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
