"""`srlib.upscale`: any kind of image through an RGB network, and back to the kind that it was."""

from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from srlib.data.images import Picture, from_pil, from_unit, split_alpha, to_pil, to_unit
from srlib.devices import device_of
from srlib.errors import SrlibError
from srlib.networks.bicubic import Bicubic
from srlib.networks.layers import require_scale
from srlib.networks.weights import ModelLike, as_model

AnyImage = TypeVar("AnyImage", Image.Image, np.ndarray, Tensor, Picture)


class NotFinite(SrlibError):
    """A network gave NaN or infinity."""


def upscale(image: AnyImage, model: ModelLike) -> AnyImage:
    """The image at four times each side, of the same kind, type and channels.

    Takes a PIL image, an H×W or H×W×C array, or a C×H×W or N×C×H×W tensor. Pixels are uint8, uint16 or floats
    in 0–1; channels are grey or RGB, with or without alpha. The network runs on its own device.
    """
    network = as_model(model)
    if isinstance(image, Picture):
        return replace(image, pixels=_upscale_pixels(image.pixels, network))
    if isinstance(image, Image.Image):
        return to_pil(upscale(from_pil(image), network))
    if isinstance(image, np.ndarray):
        return (
            _upscale_pixels(image[..., None], network)[..., 0] if image.ndim == 2 else _upscale_pixels(image, network)
        )
    if not isinstance(image, Tensor):
        raise SrlibError(f"upscale takes a PIL image, an array or a tensor, not a {type(image).__name__}")
    if image.ndim == 4:
        return torch.stack([upscale(one, network) for one in image])
    if image.ndim != 3 or not 1 <= len(image) <= 4:
        raise SrlibError(f"a tensor must be C×H×W or N×C×H×W with 1 to 4 channels, not {tuple(image.shape)}")
    pixels = (image.float() if image.is_floating_point() else image).permute(1, 2, 0).numpy(force=True)
    return torch.from_numpy(_upscale_pixels(pixels, network)).permute(2, 0, 1).to(image)


def _upscale_pixels(pixels: np.ndarray, network: nn.Module) -> np.ndarray:
    if pixels.ndim != 3 or pixels.shape[2] > 4 or not pixels.size:
        raise SrlibError(f"an array must be H×W or H×W×C with 1 to 4 channels, not {pixels.shape}")
    colour, alpha = split_alpha(to_unit(pixels))
    if alpha is not None:
        colour = _spread_visible_colour(colour, alpha)
    enlarged = _run(network, np.broadcast_to(colour, (*colour.shape[:2], 3)))
    if colour.shape[2] == 1:
        enlarged = enlarged.mean(axis=2, keepdims=True)
    if alpha is not None:
        enlarged = np.concatenate([enlarged, _run(Bicubic(), alpha)], axis=2)
    return from_unit(enlarged, pixels.dtype)


def _spread_visible_colour(colour: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Give each transparent pixel the nearest visible colour, so that its hidden one cannot bleed."""
    from scipy.ndimage import distance_transform_edt

    hidden = alpha[..., 0] == 0
    if hidden.all() or not hidden.any():
        return colour
    return colour[tuple(distance_transform_edt(hidden, return_distances=False, return_indices=True))]


@torch.no_grad()
def _run(network: nn.Module, pixels: np.ndarray) -> np.ndarray:
    modes = {module: module.training for module in network.modules()}
    lr = torch.tensor(pixels, device=device_of(network)).permute(2, 0, 1)[None]
    try:
        sr = require_scale(lr, network.eval()(lr))
    finally:
        for module, training in modes.items():
            module.training = training
    if not sr.isfinite().all():
        raise NotFinite("the network's output is not finite: its weights are damaged, or its training diverged")
    return sr[0].permute(1, 2, 0).numpy(force=True)
