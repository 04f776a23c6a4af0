"""SRGAN's generator (MMSR Fig. 1)."""

from dataclasses import dataclass

from torch import Tensor, nn

from srlib.networks.base import Description, Generator
from srlib.networks.layers import bicubic_skip, conv, seeded_by_name, start_at_zero


@dataclass(frozen=True)
class SRGAN(Description):
    """The X of MMSR's model X-Y is `blocks`. Y is the depth of the discriminator, which the recipe sets."""

    blocks: int = 16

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


class SRGANNetwork(Generator):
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

    def encode(self, image: Tensor) -> dict[str, Tensor]:
        shallow = self.head(image)
        return {"image": image, "features": shallow + self.close(self.trunk(shallow))}

    def reconstruct(self, maps: dict[str, Tensor]) -> Tensor:
        output = self.tail(self.upsample(maps["features"]))
        return output + bicubic_skip(maps["image"]) if self.config.skip else output
