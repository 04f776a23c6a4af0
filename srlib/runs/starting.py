"""What a module brings to a training: weights that were drawn at random, or loaded, and perhaps trained."""

import inspect
from typing import Any

import torch
from torch import nn

from srlib.data.pairs import Pair
from srlib.engine.health import watch
from srlib.networks.base import copy_of, is_built_in, seeded
from srlib.networks.modules import Bicubic

SHUFFLES = 3
MOST_VALUES_SET_BY_HAND = 64
MOST_DB_UNDER_BICUBIC = 6.0  # a perceptual model may be several under it
LEAST_DB_OVER_SHUFFLED = 0.1
LEAST_DB_OVER_SHUFFLED_UNDER_BICUBIC = 3.0


def is_trained(network: nn.Module, pairs: list[Pair]) -> bool:
    """Whether it enlarges well, and owes that to its weights. Random ones do as well when each layer's are shuffled."""
    if getattr(network, "was_loaded", False):
        return True
    own, bicubic = _psnr(copy_of(network), pairs), _psnr(Bicubic(), pairs)
    if not own > bicubic - MOST_DB_UNDER_BICUBIC:
        return False
    margin = LEAST_DB_OVER_SHUFFLED if own > bicubic else LEAST_DB_OVER_SHUFFLED_UNDER_BICUBIC
    return not any(_psnr(_shuffled(network, seed), pairs) > own - margin for seed in range(SHUFFLES))


def was_overwritten(network: nn.Module) -> bool:
    """Whether every weight was written to after the module was made, as `load_state_dict` does.

    Torch counts the writes to each tensor. A copy forgets them, so this needs the module that the user gave.
    """
    writes, at_first = [parameter._version for parameter in network.parameters()], _writes_when_new(network)
    return len(writes) == len(at_first) > 0 and all(now > first for now, first in zip(writes, at_first, strict=True))


def _writes_when_new(network: Any) -> list[int]:
    """Empty where that cannot be known, because the class needs arguments."""
    if type(network).__module__.startswith("torch.nn."):  # its layers draw each weight once
        own = [1 for _ in network.parameters(recurse=False)]
        return own + [count for child in network.children() for count in _writes_when_new(child)]
    make = network.config if is_built_in(network) else type(network)
    try:
        inspect.signature(make).bind()
        with seeded(0):
            return [parameter._version for parameter in make().parameters()]
    except Exception:
        return []


def _psnr(network: nn.Module, pairs: list[Pair]) -> float:
    network.eval()
    with seeded(0):
        return watch(network, pairs)["rgb_psnr"]


@torch.no_grad()
def _shuffled(network: nn.Module, seed: int) -> nn.Module:
    network, generator = copy_of(network), torch.Generator().manual_seed(seed)
    for parameter in filter(_may_be_learnt, network.parameters()):
        order = torch.randperm(parameter.numel(), generator=generator).to(parameter.device)
        parameter.copy_(parameter.flatten()[order].view(parameter.shape))
    return network


def _may_be_learnt(parameter: nn.Parameter) -> bool:
    """A new network may owe its picture to layers set by hand, such as a bilinear kernel. Those have few values."""
    return parameter.ndim > 1 and len(parameter.unique()) > min(parameter.numel() / 2, MOST_VALUES_SET_BY_HAND)
