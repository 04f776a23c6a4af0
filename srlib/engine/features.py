"""The perceptual loss: distances between VGG's maps of two images, as AMFSR (Eq. 5) and its peers take them."""

from collections.abc import Collection
from math import gcd

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from srlib.engine.recipes import Loss
from srlib.networks.layers import conv
from srlib.weights.pretrained import pretrained_convs

NORMS = {"mse": F.mse_loss, "l1": F.l1_loss}
VGG_CONVS_PER_SCALE = {"vgg16": (2, 2, 3, 3, 3), "vgg19": (2, 2, 4, 4, 4)}
# The layers that each kind of perceptual loss compares, with their weights. "conv5" is the last conv of scale 5.
FEATURE_LAYERS = {
    "esrgan": {"conv5": 1.0},
    "srgan": {"relu5": 1.0},
    "srgan22": {"relu2": 1.0},  # the other form in SRGAN's paper
    "enhancenet": {"pool2": 0.2, "pool5": 0.02},
}
TEXTURE_PATCH = 16
# EnhanceNet's weights are for Gram matrices summed over a patch, and ours are averaged.
TEXTURE_LAYERS = {"relu1_1": 3e-7 * 256**2, "relu2_1": 1e-6 * 256**2, "relu3_1": 1e-6 * 256**2}


def feature_terms(vgg: "VGGFeatures", sr: Tensor, hr: Tensor, loss: Loss) -> dict[str, Tensor]:
    """Eq. 5, and EnhanceNet's texture loss if it has weight."""
    layers, textured = FEATURE_LAYERS[loss.features], TEXTURE_LAYERS if loss.texture else {}
    ours, theirs = vgg(sr, layers | textured), vgg(hr, layers | textured)
    if loss.features == "enhancenet":  # which scales each layer's activations to a mean of one
        means = {name: maps.mean() + 1e-6 for name, maps in theirs.items()}
        ours, theirs = ({name: side[name] / mean for name, mean in means.items()} for side in (ours, theirs))
    distances = {
        "perceptual": [weight * NORMS[loss.feature_norm](ours[name], theirs[name]) for name, weight in layers.items()],
        "texture": [weight * F.mse_loss(grams(ours[name]), grams(theirs[name])) for name, weight in textured.items()],
    }
    return {term: torch.stack(parts).sum() for term, parts in distances.items() if parts}


def grams(maps: Tensor) -> Tensor:
    """The mean product of each two channels, within each square patch."""
    side = gcd(TEXTURE_PATCH, *maps.shape[2:])
    patches = maps.unfold(2, side, side).unfold(3, side, side).movedim(1, 3).flatten(4).flatten(0, 2) / side
    return patches @ patches.mT


class VGGFeatures(nn.Module):
    """Eq. 5's Conv(·): VGG's maps of ImageNet-normalised pixels."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, backbone: str) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        self.places: dict[str, int] = {}
        inputs = 3
        with torch.device("meta"):  # no random weights are ever drawn
            for scale, (width, count) in enumerate(
                zip((64, 128, 256, 512, 512), VGG_CONVS_PER_SCALE[backbone], strict=True), 1
            ):
                self.places[f"relu{scale}_1"] = len(layers) + 1
                for _ in range(count):
                    layers += [conv(inputs, width), nn.ReLU(inplace=True)]
                    inputs = width
                self.places |= {
                    f"{kind}{scale}": len(layers) + i for i, kind in enumerate(("conv", "relu", "pool"), -2)
                }
                layers.append(nn.MaxPool2d(2))
        self.layers = nn.Sequential(*layers)
        self.layers.load_state_dict(pretrained_convs(backbone), assign=True)
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))
        self.requires_grad_(False)

    def forward(self, images: Tensor, names: Collection[str]) -> dict[str, Tensor]:
        """A conv's own output survives only if it is the deepest that is asked for, since the ReLUs work in place."""
        wanted, found = {self.places[name]: name for name in names}, {}
        maps = (images - self.mean) / self.deviation
        for place in range(max(wanted) + 1):
            maps = self.layers[place](maps)
            if place in wanted:
                found[wanted[place]] = maps
        return found
