"""A digest of what a network computes, so that editing a module of your own makes it another network."""

import hashlib
from dataclasses import asdict
from typing import Any

import torch
from torch import nn

from srlib.networks.base import Description
from srlib.networks.layers import copy_of, require_scale, seeded


def describe_network(network: Description | nn.Module, with_weights: bool = True) -> dict[str, Any]:
    """A built-in description as plain data, or a module's class and fingerprint."""
    details = {"fingerprint": fingerprint(network, with_weights)} if isinstance(network, nn.Module) else asdict(network)
    for option in ("flat_gate", "divide_trunk"):
        if not details.get(option):  # an option that is off must not change the keys of stored runs
            details.pop(option, None)
    return {"class": type(network).__name__} | details


def fingerprint(network: nn.Module, with_weights: bool = True) -> str:
    """Covers the weights, and every operation of a forward pass in training and in evaluation.

    Source text would miss the helpers and globals that a module uses, and would change with its comments.
    """
    from torch.fx.experimental.proxy_tensor import make_fx

    network = copy_of(network).cpu()
    found = hashlib.sha256(repr([parameter.requires_grad for parameter in network.parameters()]).encode())
    for name, tensor in network.state_dict().items():
        found.update(
            name.encode() + (tensor.float().numpy().tobytes() if with_weights else repr(tensor.shape).encode())
        )
    for training in (True, False):
        with seeded(0), torch.no_grad():
            probe = torch.rand(2, 3, 16, 16)
            network.train(training)
            # Before dispatch, the operations are the module's own, and do not change with torch's version.
            graph = make_fx(
                lambda lr: require_scale(lr, network(lr)), pre_dispatch=True, _error_on_data_dependent_ops=False
            )(probe)
        found.update(graph.code.encode())
        for constant in graph.buffers():  # tensors that the module reads without owning them
            found.update(constant.float().numpy().tobytes())
    return found.hexdigest()[:12]
