"""ESRGAN's parts: the residual-in-residual dense block and the upsampler."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from srlib.networks.layers import conv

SLOPE = 0.2
RESIDUAL_SCALE = 0.2
BLOCK_GAIN = 1 + RESIDUAL_SCALE  # an RRDB adds 0.2 of a near copy of its input


class DenseBlock(nn.Module):
    """Five 3×3 convs, each of which sees the input and all that the earlier ones made."""

    def __init__(self, width: int, growth: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(conv(width + i * growth, growth if i < 4 else width) for i in range(5))

    def forward(self, features: Tensor) -> Tensor:
        *growing, closing = self.convs
        seen = features
        for layer in growing:
            seen = torch.cat([seen, F.leaky_relu(layer(seen), SLOPE, inplace=True)], dim=1)
        return torch.add(features, closing(seen), alpha=RESIDUAL_SCALE)


class RRDB(nn.Module):
    def __init__(self, width: int, growth: int) -> None:
        super().__init__()
        self.dense = nn.Sequential(*(DenseBlock(width, growth) for _ in range(3)))

    def forward(self, features: Tensor) -> Tensor:
        return torch.add(features, self.dense(features), alpha=RESIDUAL_SCALE)


class Doubling(nn.Module):
    """Nearest ×2, a 3×3 conv and LeakyReLU."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = conv(inputs, outputs)

    def forward(self, features: Tensor) -> Tensor:
        return F.leaky_relu(self.conv(F.interpolate(features, scale_factor=2)), SLOPE, inplace=True)


def upsampler(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(Doubling(inputs, width), Doubling(width, width))


@torch.no_grad()
def start_small(trunk: nn.Module) -> None:
    """ESRGAN's start for its dense blocks: He's variance with the weights scaled by 0.1, and no bias."""
    for name, parameter in trunk.named_parameters():
        # Torch draws a conv's weights with a sixth of He's variance.
        parameter.mul_(0.1 * 6**0.5 if name.endswith("weight") else 0)
