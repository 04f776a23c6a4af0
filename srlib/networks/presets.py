"""The networks that have names."""

from torch import nn

from srlib.networks.base import Description
from srlib.networks.mfsr import MFSR
from srlib.networks.peers import EDSR, VDSR, EnhanceNet
from srlib.networks.srgan import SRGAN

PRESETS: dict[str, Description] = {
    "mfsr-small": MFSR(blocks=2, width=32, refine="parallel", edge="parallel"),  # ours: trains on a laptop
    "amfsr": MFSR(blocks=17, refine="parallel", edge="parallel"),
    "esrgan": MFSR(blocks=23),
    "esrgan-17": MFSR(blocks=17),
    "srgan": SRGAN(blocks=16),
    "vdsr": VDSR(),
    "edsr": EDSR(),
    "enhancenet": EnhanceNet(),
}


def count_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())
