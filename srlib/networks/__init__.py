"""The networks. Each maps N×3×H×W floats in 0–1 to N×3×4H×4W.

`MFSR` and `SRGAN` are frozen descriptions. Calling one builds the network, as calling a class of your own does.
"""

from srlib.networks.bicubic import Bicubic
from srlib.networks.discriminator import Discriminator
from srlib.networks.mfsr import MFSR
from srlib.networks.presets import PRESETS, count_parameters
from srlib.networks.srgan import SRGAN

__all__ = ["MFSR", "PRESETS", "SRGAN", "Bicubic", "Discriminator", "count_parameters"]
