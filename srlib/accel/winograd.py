"""A dense block in 5/12 of the multiplications, in float32, for inference on the CPU.

Direct convolution already runs near a core's peak, so only fewer multiplications are faster. Winograd's F(8, 3)
gets 8 rows of a 3-tap filter from 10 products in place of 24. It is applied down the columns only: across them the
filter stays an ordinary convolution, which keeps nearly all the work in oneDNN. (Applied both ways, the work
becomes small matrix products, which torch runs at under half the speed on AMD processors.)

Each feature map is transformed once and serves every later conv of its block, so nothing is concatenated.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from srlib.data.tiles import Tile
from srlib.networks.mfsr import RESIDUAL_SCALE, SLOPE, DenseBlock

POINTS = (0, 1, -1, 2, -2, 1 / 2, -1 / 2, 3 / 4, -4 / 3)  # and infinity; near the unit circle, for accuracy
PRODUCTS = len(POINTS) + 1
ROWS = PRODUCTS - 2
REACH = 5  # five 3×3 convs
LEAST_WIDTH, LEAST_VALUES = 32, 2**17  # below these, the transforms cost more than they save
TILE_PIXELS = 2**14  # of a tile, so that its transforms stay in the cache


def _evaluation(terms: int) -> np.ndarray:
    """Takes a polynomial's coefficients to its values at the points (Toom–Cook)."""
    return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])


TO_PRODUCTS, FILTER_TO_PRODUCTS, FROM_PRODUCTS = (
    torch.tensor(matrix, dtype=torch.float32).contiguous()
    for matrix in (np.linalg.inv(_evaluation(PRODUCTS)).T, _evaluation(3), _evaluation(ROWS).T)
)


class WinogradBlock(nn.Module):
    """Gives `block`'s output, from its own weights. Training, and inputs too small to gain, go to `block` itself."""

    def __init__(self, block: DenseBlock) -> None:
        super().__init__()
        self.block: Any = block

    @staticmethod
    def suits(block: Any) -> bool:
        first = block.convs[0]
        in_equal_parts = first.in_channels == 2 * first.out_channels >= LEAST_WIDTH
        is_plain = first.weight.is_cpu and first.weight.dtype == torch.float32
        return in_equal_parts and is_plain and torch.backends.mkldnn.is_available()

    def forward(self, features: Tensor) -> Tensor:
        if features.numel() < LEAST_VALUES or torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"):
            return self.block(features)
        _, width, rows, columns = features.shape
        filters = [_transform_filter(layer.weight, width // 2) for layer in self.block.convs]
        result, whole = torch.empty_like(features, memory_format=torch.channels_last), Tile(0, rows, 0, columns)
        for image, target in zip(features.permute(0, 2, 3, 1), result.permute(0, 2, 3, 1), strict=True):
            for tile in whole.split(TILE_PIXELS, REACH, ROWS):
                outer = tile.grown(REACH, whole)
                residual = self._residual(image[outer.inside(whole)], filters)[tile.inside(outer)]
                torch.add(image[tile.inside(whole)], residual, alpha=RESIDUAL_SCALE, out=target[tile.inside(whole)])
        return result

    def _residual(self, image: Tensor, filters: list[Tensor]) -> Tensor:
        """H×W×C in and out."""
        rows, columns, growth = image.shape[0], image.shape[1], image.shape[2] // 2
        bands, row = -(-rows // ROWS), columns * growth
        padded = image.new_zeros(bands * ROWS + 2, columns, growth)
        newest = padded[1 : rows + 1]
        overlapping_bands = padded.as_strided((bands, PRODUCTS, row), (ROWS * row, row, 1))
        transformed = image.new_empty(6, bands, columns, PRODUCTS, growth)

        def transform_newest(into: int) -> None:
            products = torch.bmm(TO_PRODUCTS.expand(bands, -1, -1), overlapping_bands)
            transformed[into] = products.view(bands, PRODUCTS, columns, growth).transpose(1, 2)

        def convolve(layer: int) -> Tensor:
            # The maps so far lie along a 3-D conv's depth, and each product is one of its groups.
            seen = transformed[None, : layer + 2].flatten(-2).movedim(4, 1)
            products = F.conv3d(seen, filters[layer], padding=(0, 0, 1), groups=PRODUCTS).movedim(1, 4)
            products = products.reshape(bands, columns, PRODUCTS, -1).transpose(1, 2).reshape(bands, PRODUCTS, -1)
            return torch.bmm(FROM_PRODUCTS.expand(bands, -1, -1), products).view(bands * ROWS, columns, -1)[:rows]

        for half, values in enumerate(image.chunk(2, dim=2)):
            newest.copy_(values)
            transform_newest(into=half)
        for layer in range(4):
            F.leaky_relu_(torch.add(convolve(layer), self.block.convs[layer].bias, out=newest), SLOPE)
            transform_newest(into=layer + 2)
        return convolve(4).add_(self.block.convs[4].bias)


def _transform_filter(weight: Tensor, growth: int) -> Tensor:
    """O×I×3×3 to the grouped 3-D filter, channels last."""
    by_row = weight.unflatten(1, (-1, growth)).permute(3, 0, 1, 4, 2)  # row, output, map, column, channel
    products = FILTER_TO_PRODUCTS @ by_row.reshape(3, -1)
    return products.view(-1, by_row.shape[2], 1, 3, growth).movedim(4, 1)
