"""AMFSR's two additions to ESRGAN: the refine layer module (§3.2) and the edge module (§3.1)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from srlib.networks.layers import conv
from srlib.networks.rrdb import SLOPE

EDGE_BLOCKS = 16
EDGE_SLOPE = 0.01
SOBEL_KERNELS = (
    ((-1, -2, -1), (0, 0, 0), (1, 2, 1)),
    ((-1, 0, 1), (-2, 0, 2), (-1, 0, 1)),
    ((-2, -1, 0), (-1, 0, 1), (0, 1, 2)),
    ((0, 1, 2), (-1, 0, 1), (-2, -1, 0)),
)


class RefineLayer(nn.Module):
    """A 1×1 conv, then four equal splits, each convolved together with the result of the one before."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix = conv(width, width, 1)
        self.convs = nn.ModuleList(conv(width // 4, width // 4) for _ in range(4))

    def forward(self, features: Tensor) -> Tensor:
        outputs: list[Tensor] = []
        for split, layer in zip(self.mix(features).chunk(4, dim=1), self.convs, strict=True):
            outputs.append(F.leaky_relu(layer(split + outputs[-1] if outputs else split), SLOPE))  # Eq. 1
        return torch.cat(outputs, dim=1)


class Sobel(nn.Module):
    """Edge maps that cycle through four fixed kernels, each map with a trained gain and bias."""

    kernels: Tensor

    def __init__(self, outputs: int) -> None:
        super().__init__()
        kernels = torch.tensor([SOBEL_KERNELS[i % 4] for i in range(outputs)], dtype=torch.float32)
        self.register_buffer("kernels", kernels[:, None], persistent=False)
        self.gain = nn.Parameter(torch.ones(outputs))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, image: Tensor) -> Tensor:
        # Every input channel gets the same kernel, so they can be summed first.
        weight = self.kernels * self.gain[:, None, None, None]
        return F.conv2d(image.sum(dim=1, keepdim=True), weight, self.bias, padding=1)


class EdgeEnhancer(nn.Module):
    """EDCNN, deepened to 16 blocks. A block sees the stem and the block before; the result adds to the input."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.sobel = Sobel(width)
        stem = channels + width
        self.blocks = nn.ModuleList(
            nn.Sequential(
                conv(stem + (width if i else 0), width, 1),
                nn.LeakyReLU(EDGE_SLOPE, inplace=True),
                conv(width, width if i < EDGE_BLOCKS - 1 else channels),
            )
            for i in range(EDGE_BLOCKS)
        )

    def forward(self, image: Tensor) -> Tensor:
        stem = seen = torch.cat([image, self.sobel(image)], dim=1)
        *hidden, last = self.blocks
        for block in hidden:
            seen = torch.cat([stem, F.leaky_relu(block(seen), EDGE_SLOPE, inplace=True)], dim=1)
        return image + last(seen)
