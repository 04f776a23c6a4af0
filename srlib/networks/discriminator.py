"""SRGAN's discriminator, which both papers use."""

from torch import Tensor, nn

from srlib.errors import require_choice
from srlib.networks.layers import seeded_by_name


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
