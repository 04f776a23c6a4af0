"""The perceptual loss of the shipped model. It is ours, and no experiment on the papers uses it.

Eq. 4 is slow to draw texture. These terms ask for texture directly, and get there in an hour. All but the
last share one pass through VGG16. AlexNet, whose LPIPS is the judge, has no part in them.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from srlib.engine.features import VGGFeatures
from srlib.weights.pretrained import lpips_heads

LAYERS = {"relu1": 64, "relu2": 128, "relu3": 256, "relu4": 512}  # LPIPS's fifth only added time in our trials
TEXTURED = 3  # the finest of them
TEXTURE_WINDOW = 12  # HR pixels


class DetailFeatures(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.vgg = VGGFeatures("vgg16")
        self.channel_weights = nn.ParameterList(
            head.flatten() for head in list(lpips_heads("vgg").values())[: len(LAYERS)]
        )
        self.requires_grad_(False)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Each layer's maps, of unit length along the channels as in LPIPS."""
        found = self.vgg(images, LAYERS).values()
        return [maps * (maps.square().sum(dim=1, keepdim=True) + 1e-10).rsqrt() for maps in found]

    def terms(self, ours: list[Tensor], theirs: list[Tensor]) -> dict[str, Tensor]:
        """LPIPS-VGG's distance; and the same between local means, which asks for the texture but not for its phase."""
        differences = [a - b for a, b in zip(ours, theirs, strict=True)]
        local_means = [F.avg_pool2d(maps, TEXTURE_WINDOW >> scale) for scale, maps in enumerate(differences[:TEXTURED])]
        return {"perceptual": self._distance(differences), "texture": self._distance(local_means)}

    def _distance(self, differences: list[Tensor]) -> Tensor:
        layers = zip(differences, self.channel_weights, strict=False)
        return torch.stack([(d.square().mean((0, 2, 3), dtype=torch.float32) * w).sum() for d, w in layers]).sum()


class FeatureDiscriminator(nn.Module):
    """Small heads on the finest VGG maps, with a logit for each place. With no features to learn, it is soon of use."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(channels, width, first, stride=first),
                nn.LeakyReLU(0.2),
                nn.Conv2d(width, width, 3, stride=second, padding=1),
                nn.LeakyReLU(0.2),
                nn.Conv2d(width, 1, 1),
            )
            for channels, (first, second) in zip(LAYERS.values(), ((2, 2), (2, 1), (1, 1)), strict=False)
        )

    def forward(self, layers: list[Tensor]) -> Tensor:
        return torch.cat([head(maps * maps.shape[1] ** 0.5) for head, maps in zip(self.heads, layers, strict=False)])


def energy_loss(sr: Tensor, hr: Tensor) -> Tensor:
    """How far the local energy of the three finest octaves is from the original's, on a log scale."""
    distances, images = [], torch.cat([sr, hr]).float()
    for window in (8, 4, 4):
        coarser = F.avg_pool2d(images, 2)
        octave = images - F.interpolate(coarser, images.shape[2:], mode="bilinear")
        ours, theirs = (F.avg_pool2d(octave.square(), window) + 1e-5).log().chunk(2)
        distances.append(F.l1_loss(ours, theirs))
        images = coarser
    return torch.stack(distances).sum()
