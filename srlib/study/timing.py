"""What full-size networks cost: parameters, operations and measured time. No weights need training for this."""

import time
from collections.abc import Mapping
from typing import Any

import pandas as pd
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from srlib.accel.memory import reusing_memory
from srlib.devices import default_device
from srlib.networks import count_parameters
from srlib.networks.base import Description, build


@torch.no_grad()
def time_networks(networks: Mapping[str, Description], height: int, width: int, rounds: int) -> pd.DataFrame:
    """One row for each network and round, with the seconds of a forward pass and of each of its top-level parts.

    The networks take turns. They run as plain float32 modules, since our fast layers would favour the RRDB ones.
    """
    device = default_device()
    image = torch.rand(1, height, width, 3, device=device).permute(0, 3, 1, 2)
    built: dict[str, Any] = {name: build(description, 0).eval() for name, description in networks.items()}
    sizes = {
        name: {"parameters": count_parameters(network), "G multiplications": _per_pixel(network) * height * width / 1e9}
        for name, network in built.items()
    }
    rows = []
    with reusing_memory():
        for round_ in range(-1, rounds):  # the first only warms up
            for name, network in built.items():
                seconds = _time_parts(network.to(device, memory_format=torch.channels_last), image)
                rows += [{"network": name, "round": round_} | sizes[name] | seconds] * (round_ >= 0)
    return pd.DataFrame(rows)


def _per_pixel(network: nn.Module) -> float:
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 3, 4, 4))
    return counter.get_total_flops() / 2 / 16


def _time_parts(network: nn.Module, image: torch.Tensor) -> dict[str, float]:
    seconds: dict[str, float] = {}

    def clock(name: str, sign: int) -> Any:
        def hook(*_: object) -> None:
            if image.is_cuda:
                torch.cuda.synchronize()
            seconds[name] = seconds.get(name, 0.0) + sign * time.perf_counter()

        return hook

    hooks = []
    for name, part in {"seconds": network, **dict(network.named_children())}.items():
        hooks += [part.register_forward_pre_hook(clock(name, -1)), part.register_forward_hook(clock(name, 1))]
    network(image)
    for hook in hooks:
        hook.remove()
    return seconds
