"""Elastic depth: one training after which the first N blocks of a trunk work, for any N.

It serves any network whose `trunk` is an `nn.Sequential` of blocks that keep the shape of their input.
"""

from typing import Any

import torch
from torch import Tensor, nn

from srlib.errors import SrlibError
from srlib.networks.base import view_with
from srlib.networks.mfsr import BLOCK_GAIN, MFSRNetwork


class ElasticTrunk(nn.Module):
    """Each patch leaves after a random block. The first goes through all, so that every block has a gradient."""

    def __init__(self, blocks: nn.Sequential, gain: float) -> None:
        super().__init__()
        self.blocks, self.gain = blocks, gain

    def forward(self, features: Tensor) -> Tensor:
        skipped = torch.randint(len(self.blocks), (len(features), 1, 1, 1), device=features.device)
        skipped[0].zero_()
        result = torch.zeros_like(features)
        for left, block in zip(reversed(range(len(self.blocks))), self.blocks, strict=True):
            features = block(features)
            result = torch.where(skipped == left, features * self.gain**left, result)
        return result


def with_elastic_trunk(network: Any) -> nn.Module:
    """A view of `network`, for training, that shares its weights."""
    if not isinstance(getattr(network, "trunk", None), nn.Sequential):
        raise SrlibError(
            f"elastic depth needs a `trunk` that is an nn.Sequential, and {type(network).__name__} has none"
        )
    return view_with(network, {"trunk": ElasticTrunk(network.trunk, _block_gain(network))})


@torch.no_grad()
def inherit(shallow: Any, deep: Any) -> None:
    """Make `shallow`, an ordinary network with fewer blocks, compute what the elastic `deep` does at that depth."""
    weights = deep.state_dict()
    if lacking := shallow.state_dict().keys() - weights.keys():
        raise SrlibError(f"the network to start from has no {min(lacking)}: it must be the same one, as deep or deeper")
    shallow.load_state_dict({name: weights[name] for name in shallow.state_dict()})
    if isinstance(shallow, MFSRNetwork) and not shallow.config.divide_trunk:
        shallow.conv2.weight *= _block_gain(deep) ** (len(deep.trunk) - len(shallow.trunk))


def _block_gain(network: nn.Module) -> float:
    """An early exit makes up for the gain of the blocks that it skips."""
    return BLOCK_GAIN if isinstance(network, MFSRNetwork) else 1.0
