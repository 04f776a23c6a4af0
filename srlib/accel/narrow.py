"""Convs with few outputs, such as the last of every network, for inference on the CPU.

A core computes 16 output channels at once (8 without AVX-512), so a conv to RGB leaves most of each instruction
unused. Here those places hold the next rows: one taller, strided conv gives the channels of several rows. Each sum
gets the same terms in the same order, with zeros between, so the output is the same.
"""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from srlib.networks.base import is_built_in, view_with
from srlib.networks.mmsr import MMSR

LANES = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8
LEAST_PRODUCTS = 2**20  # for an output channel; below this, spreading the filter costs more than it saves


def with_narrow_convs(network: nn.Module) -> nn.Module:
    """A view of `network` that shares its weights. A network of the user's stays as it is, also inside an MMSR."""
    if type(network) is MMSR:
        return view_with(network, {"models": nn.ModuleList(map(with_narrow_convs, network.models))})
    return _view(network) if is_built_in(network) else network


def _view(layer: nn.Module) -> nn.Module:
    if type(layer) is nn.Conv2d and _suits(layer):
        view = copy.copy(layer)
        view.__class__ = NarrowConv
        return view
    if not layer._modules:
        return layer
    return view_with(layer, {name: child and _view(child) for name, child in layer._modules.items()})


def _suits(conv: nn.Conv2d) -> bool:
    keeps_size = (conv.kernel_size, conv.padding) in (((3, 3), (1, 1)), ((9, 9), (4, 4)))
    is_plain = (conv.stride, conv.dilation, conv.groups, conv.padding_mode) == ((1, 1), (1, 1), 1, "zeros")
    return keeps_size and is_plain and 2 * conv.out_channels <= LANES


class NarrowConv(nn.Conv2d):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        rows, reach, together = input.shape[2], weight.shape[2] // 2, LANES // len(weight)
        if bias is None or input.numel() * weight.shape[2] ** 2 < LEAST_PRODUCTS:
            return super()._conv_forward(input, weight, bias)
        spare = together - 1 if rows % together else 0
        shifted = torch.cat([F.pad(weight, (0, 0, shift, together - 1 - shift)) for shift in range(together)])
        stacked = F.conv2d(input, shifted, bias.repeat(together), (together, 1), (reach + spare, reach))
        output = stacked.unflatten(1, (together, -1)).movedim(1, 3).flatten(2, 3)[:, :, spare : spare + rows]
        if stacked.is_contiguous():
            return output
        return output.contiguous(memory_format=torch.channels_last)  # the next conv rounds otherwise in each layout
