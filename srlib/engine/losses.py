"""The terms of AMFSR's Eqs. 2–7."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from srlib.engine.backbones import pretrained_convs
from srlib.networks.layers import conv

NORMS = {"mse": F.mse_loss, "l1": F.l1_loss}
VGG_CONVS_PER_SCALE = {"vgg16": (2, 2, 3, 3, 3), "vgg19": (2, 2, 4, 4, 4)}


def relativistic_loss(favoured: Tensor, other: Tensor) -> Tensor:
    """Eq. 2 for logits (real, fake), and Eq. 3 for (fake, real). The two terms are averaged, as in ESRGAN."""
    return (F.softplus(other.mean() - favoured).mean() + F.softplus(other - favoured.mean()).mean()) / 2


class VGGFeatures(nn.Module):
    """Eq. 5's Conv(·): VGG's last conv before its ReLU (conv5_4 in VGG19), on ImageNet-normalised pixels."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, backbone: str) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        inputs = 3
        with torch.device("meta"):  # no random weights are ever drawn
            for width, count in zip((64, 128, 256, 512, 512), VGG_CONVS_PER_SCALE[backbone], strict=True):
                for _ in range(count):
                    layers += [conv(inputs, width), nn.ReLU(inplace=True)]
                    inputs = width
                layers.append(nn.MaxPool2d(2))
        self.layers = nn.Sequential(*layers[:-2])
        self.layers.load_state_dict(pretrained_convs(backbone), assign=True)
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))
        self.requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        return self.layers((images - self.mean) / self.deviation)
