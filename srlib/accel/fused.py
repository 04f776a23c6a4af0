"""A dense block for NVIDIA cards, in a third of the launches and with nothing concatenated.

As written, each conv reads all the maps before it, and a card spends its time copying and re-reading them. Here each
map is convolved once, with its part of every later conv's filter. One kernel then adds up a conv's parts and its bias,
and activates the sum. Torch's jiterator compiles those kernels, with the NVRTC that comes with torch.

The five filters are the lower triangle of one square filter, from all the block's maps to all its convs' outputs.
So one convolution gives the gradients of all five.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.cuda import jiterator
from torch.nn.grad import conv2d_weight

from srlib.networks.mfsr import RESIDUAL_SCALE, SLOPE, DenseBlock

CONVS = 5
# CUDA C++, of a tensor `x` and the `sum` of some others.
FORMULAS = {
    "activated": f"(x + sum) * (T({SLOPE}) + T({1 - SLOPE}) * (x + sum > T(0)))",
    "through_activation": f"sum * (T({SLOPE}) + T({1 - SLOPE}) * (x > T(0)))",
    "with_residual": f"x + T({RESIDUAL_SCALE}) * sum",
    "added": "x + sum",
}


class FusedBlock(nn.Module):
    """Gives `block`'s output and gradients, from its own weights, in the precision of its input."""

    def __init__(self, block: DenseBlock) -> None:
        super().__init__()
        self.block: Any = block

    def forward(self, features: Tensor) -> Tensor:
        convs = list(self.block.convs)
        features = features.contiguous(memory_format=torch.channels_last)
        return _Dense.apply(features, *(layer.weight for layer in convs), *(layer.bias for layer in convs))


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, *parameters: Tensor) -> Tensor:
        weights, biases = parameters[:CONVS], parameters[CONVS:]
        square = ctx.square = _square(features.shape[1], len(biases[0]), features.device)
        flat = torch.cat([*(_channels_last(weight).flatten() for weight in weights), *biases]).to(features.dtype)
        filters = _as_filters(flat.index_select(0, square.regrouping), square.by_map_shapes)
        parts = [[bias] for bias in flat[len(square.regrouping) :, None, None].split(square.outputs)]
        maps = [features]
        for number in range(CONVS):
            shares = F.conv2d(maps[number], filters[number], padding=1).split(square.outputs[number:], dim=1)
            for later, share in zip(parts[number:], shares, strict=True):
                later.insert(0, share)  # a kernel's output takes the layout of its first input
            if number < CONVS - 1:
                maps.append(_fused("activated", *parts[number]))
        ctx.save_for_backward(flat, *maps)
        return _fused("with_residual", features, *parts[-1])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_output: Tensor) -> tuple[Tensor, ...]:
        (flat, *maps), square = ctx.saved_tensors, ctx.square
        filters = _as_filters(flat[: len(square.triangle)], square.by_conv_shapes)
        of_output = of_output.contiguous(memory_format=torch.channels_last)
        of_convs = [RESIDUAL_SCALE * of_output]
        parts: list[list[Tensor]] = [[] for _ in maps]
        for number in reversed(range(CONVS)):
            shares = F.conv_transpose2d(of_convs[0], filters[number], padding=1).split(square.inputs[: number + 1], 1)
            for earlier, share in zip(parts, shares, strict=False):
                earlier.append(share)
            if number > 0:
                of_convs.insert(0, _fused("through_activation", maps[number], *parts[number]))
        of_all = _joined(of_convs)
        of_square = conv2d_weight(_joined(maps), square.shape, of_all, padding=1)
        of_weights = _channels_last(of_square).flatten().index_select(0, square.triangle).float()
        of_biases = of_all.sum((0, 2, 3), dtype=torch.float32).split(square.outputs)
        return _fused("added", of_output, *parts[0]), *_as_filters(of_weights, square.by_conv_shapes), *of_biases


class _Square:
    """Where the weights lie in the square filter: conv by conv, as they are stored, and map by map."""

    def __init__(self, width: int, growth: int, device: torch.device) -> None:
        self.inputs, self.outputs = [width] + [growth] * (CONVS - 1), [growth] * (CONVS - 1) + [width]
        side = sum(self.inputs)
        self.shape = (side, side, 3, 3)
        places = torch.arange(side * 9 * side).view(side, 3, 3, side)
        by_conv = [rows[..., : width + number * growth] for number, rows in enumerate(places.split(self.outputs))]
        by_map = [columns[number * growth :] for number, columns in enumerate(places.split(self.inputs, dim=3))]
        self.by_conv_shapes, self.by_map_shapes = [part.shape for part in by_conv], [part.shape for part in by_map]
        triangle, regrouped = (torch.cat([part.flatten() for part in parts]) for parts in (by_conv, by_map))
        self.triangle, self.regrouping = triangle.to(device), torch.searchsorted(triangle, regrouped).to(device)


@cache
def _square(width: int, growth: int, device: torch.device) -> _Square:
    return _Square(width, growth, device)


def _channels_last(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1)


def _joined(maps: Sequence[Tensor]) -> Tensor:
    """Torch's quickest `cat` is for the usual layout alone."""
    return torch.cat([_channels_last(one) for one in maps], dim=3).permute(0, 3, 1, 2)


def _as_filters(flat: Tensor, shapes: Sequence[torch.Size]) -> list[Tensor]:
    parts = flat.split([shape.numel() for shape in shapes])
    return [part.view(shape).permute(0, 3, 1, 2) for part, shape in zip(parts, shapes, strict=True)]


def _fused(formula: str, x: Tensor, *summands: Tensor) -> Tensor:
    return _kernel(formula, len(summands))(x, *summands)


@cache
def _kernel(formula: str, summands: int) -> Callable[..., Tensor]:
    names = [f"part{number}" for number in range(summands)]
    arguments = ", ".join(f"T {name}" for name in ("x", *names))
    body = FORMULAS[formula].replace("sum", f"({' + '.join(names)})")
    return jiterator._create_jit_fn(f"template <typename T> T {formula}_{summands}({arguments}) {{ return {body}; }}")
