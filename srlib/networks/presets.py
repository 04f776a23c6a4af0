"""The networks that have names."""

from torch import nn

from srlib.networks.mfsr import MFSR, MFSRNetwork
from srlib.networks.srgan import SRGAN, SRGANNetwork

PRESETS: dict[str, MFSR | SRGAN] = {
    "mfsr-small": MFSR(blocks=2, width=32, refine="parallel", edge="parallel"),  # ours: trains on a laptop
    "amfsr": MFSR(blocks=17, refine="parallel", edge="parallel"),
    "esrgan": MFSR(blocks=23),
    "esrgan-17": MFSR(blocks=17),
    "srgan": SRGAN(blocks=16),
}


def is_built_in(network: nn.Module) -> bool:
    """Whether its `config` says all that it computes. A subclass's may not."""
    return type(network) in (MFSRNetwork, SRGANNetwork)


def count_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())
