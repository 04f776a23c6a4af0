"""Doing a `Damage` to pixels."""

import io
from math import ceil
from typing import Any

import numpy as np
from PIL import Image, ImageFilter
from scipy.ndimage import gaussian_filter

from srlib.data.damage import Amount, Damage
from srlib.data.resize import SCALE, shrink

BLOCK = 16  # the side of WebP's blocks, and of JPEG's at 4:2:0
SHARPENING_SIGMA = 1.0


def damaged(
    lr: np.ndarray, hr: np.ndarray | None, damage: Damage, rng: np.random.Generator, is_patch: bool = False
) -> np.ndarray:
    """The damaged version of `lr`, in H×W×3 uint8. It is shrunk anew from `hr`; a given LR image comes without one.

    A whole picture is compressed as a file would be. A patch may lie anywhere on the grid of blocks.
    """
    pixels = _blurred_and_shrunk(lr, hr, damage, rng).astype(np.float32)
    grain = _draw(damage.grain, rng)
    for amount, channels in ((damage.noise, 3), (damage.grey_noise, 1)):
        if sigma := _draw(amount, rng):
            pixels += sigma * _noise((*pixels.shape[:2], channels), grain, rng)
    if strength := _draw(damage.sharpen, rng):
        pixels += strength * (pixels - _smoothed(pixels, SHARPENING_SIGMA, SHARPENING_SIGMA))
    result = pixels.round().clip(0, 255).astype(np.uint8)
    if quality := _draw(damage.jpeg, rng):
        chroma = "4:4:4" if rng.random() < damage.full_chroma else "4:2:0"
        result = _compressed(result, _phase(rng, is_patch), format="JPEG", quality=round(quality), subsampling=chroma)
    if quality := _draw(damage.webp, rng):
        result = _compressed(result, _phase(rng, is_patch), format="WEBP", quality=round(quality))
    return result


def margin_for(damage: Damage) -> int:
    """The LR pixels round a patch that reach into it, through the blur, the shrinking and the sharpening."""
    widest_blur = damage.blur.high if isinstance(damage.blur, Amount) else 0
    return ceil(3 * widest_blur) + 6


def _draw(amount: Any, rng: np.random.Generator) -> float:
    """A strength, or 0 if this input is spared."""
    if amount is None or rng.random() >= amount.chance:
        return 0.0
    return float(rng.uniform(amount.low, amount.high))


def _blurred_and_shrunk(lr: np.ndarray, hr: np.ndarray | None, damage: Any, rng: np.random.Generator) -> np.ndarray:
    down = across = _draw(damage.blur, rng)
    if down and rng.random() < 0.5:  # a shaken camera blurs more in one direction
        across = rng.uniform(damage.blur.low, damage.blur.high)
    if hr is None:
        return _smoothed(lr.astype(np.float32), down, across)
    kind = damage.shrinking[rng.integers(len(damage.shrinking))]
    if kind == "bicubic" and not down:
        return lr
    image = Image.fromarray(hr)
    if down:
        image = image.filter(ImageFilter.GaussianBlur((SCALE * across, SCALE * down)))
    return _shrunk(image, kind)


def _shrunk(image: Image.Image, kind: str) -> np.ndarray:
    """Each kind centres an LR pixel on its 4×4 HR pixels. Taking the nearest pixel could not, so it is no kind."""
    if kind == "bicubic":
        return shrink(np.asarray(image))
    size = image.width // SCALE, image.height // SCALE
    if kind == "aliased":  # the mean of the central 2×2, as from a resizer with no antialiasing
        matrix = SCALE, 0, 0, 0, SCALE, 0
        return np.asarray(image.transform(size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR))
    return np.asarray(image.resize(size, Image.Resampling[kind.upper()]))


def _smoothed(pixels: np.ndarray, down: float, across: float) -> np.ndarray:
    return gaussian_filter(pixels, (down, across, 0))


def _noise(shape: tuple[int, ...], grain: float, rng: np.random.Generator) -> np.ndarray:
    """With σ = 1."""
    noise = rng.standard_normal(shape, np.float32)
    if not grain:
        return noise
    coarse = _smoothed(noise, grain, grain)
    return coarse / np.sqrt(np.mean(coarse**2))


def _phase(rng: np.random.Generator, is_patch: bool) -> tuple[int, int]:
    if not is_patch:
        return 0, 0
    return int(rng.integers(BLOCK)), int(rng.integers(BLOCK))


def _compressed(pixels: np.ndarray, phase: tuple[int, int], **options: Any) -> np.ndarray:
    (top, left), file = phase, io.BytesIO()
    Image.fromarray(np.pad(pixels, ((top, 0), (left, 0), (0, 0)), "symmetric")).save(file, **options)
    return np.array(Image.open(file).convert("RGB"))[top:, left:]
