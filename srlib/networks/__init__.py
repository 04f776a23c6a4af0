"""The networks. Each maps N×3×H×W floats in 0–1 to N×3×4H×4W.

`MFSR`, `SRGAN` and the peers are frozen descriptions. Calling one builds the network, as calling a class does.
"""

from srlib.networks.bicubic import Bicubic
from srlib.networks.discriminator import Discriminator
from srlib.networks.mfsr import MFSR
from srlib.networks.mmsr import MMSR
from srlib.networks.peers import EDSR, VDSR, EnhanceNet
from srlib.networks.presets import PRESETS, count_parameters
from srlib.networks.srgan import SRGAN

__all__ = [
    "EDSR",
    "MFSR",
    "MMSR",
    "PRESETS",
    "SRGAN",
    "VDSR",
    "Bicubic",
    "Discriminator",
    "EnhanceNet",
    "count_parameters",
]
