"""The layers that several networks share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from srlib.data.resize import SCALE


def conv(inputs: int, outputs: int, size: int = 3) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, padding=size // 2)


def conv_relu(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(conv(inputs, outputs), nn.ReLU(inplace=True))


class PlainResidual(nn.Module):
    def __init__(self, width: int, scale: float) -> None:
        super().__init__()
        self.body, self.scale = nn.Sequential(*conv_relu(width, width), conv(width, width)), scale

    def forward(self, features: Tensor) -> Tensor:
        return torch.add(features, self.body(features), alpha=self.scale)


def bicubic_skip(image: Tensor) -> Tensor:
    return F.interpolate(image, scale_factor=SCALE, mode="bicubic")


def contrast_gate(image: Tensor) -> Tensor:
    """At high resolution: 0 where the 5×5 pixels around are all alike, and 1 where they differ by two levels.

    Zero padding makes a network draw an edge along a flat picture's border, which this takes away.
    """
    spread = (F.max_pool2d(image, 5, 1, 2) + F.max_pool2d(-image, 5, 1, 2)).amax(dim=1, keepdim=True)
    return F.interpolate((spread * 255 / 2).clamp(max=1), scale_factor=SCALE, mode="bilinear")


def start_at_zero(layer: nn.Module) -> None:
    """With its last layer at zero, a network with the skip starts as bicubic and learns only what that lacks."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
