"""Watching a run on images that it does not train on, and telling a failed run from a weak one."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from srlib.accel.tiling import NotFinite
from srlib.data.pairs import Pair
from srlib.devices import device_of
from srlib.engine.losses import COLOUR_BLOCK, Objective
from srlib.engine.upscaling import upscale

LEAST_VGG_SIDE = 32
COLLAPSE_LEVELS = 6.0
DIVERGENCE_DB = 6.0  # a sound perceptual stage gives up 1 to 4 dB


def watch(network: nn.Module, pairs: list[Pair]) -> dict[str, float]:
    """The RGB PSNR, and the colour error: the RMS error of block means, in 8-bit levels.

    Errors are pooled before the logarithm, or one flat fragment would decide the curve.
    """
    squares = []
    for pair in pairs:
        try:
            sr = upscale(pair.lr, network, quiet=True)
        except NotFinite:
            return {"rgb_psnr": math.nan, "colour_error": math.nan}
        error = torch.from_numpy(sr.astype(np.float32) - pair.hr).permute(2, 0, 1)
        squares.append([float(e.square().mean()) for e in (error, F.avg_pool2d(error, COLOUR_BLOCK, ceil_mode=True))])
    of_pixels, of_blocks = np.mean(squares, axis=0).tolist()
    # No finer than 8-bit rounding, so that a flat image stays finite.
    return {"rgb_psnr": 10 * math.log10(255**2 / max(of_pixels, 1 / 12)), "colour_error": math.sqrt(of_blocks)}


@torch.no_grad()
def vgg_distance(network: nn.Module, pairs: list[Pair], objective: Objective) -> float:
    """The mean of Eq. 5 over these images."""
    distances = []
    for pair in pairs:
        pixels = np.stack([upscale(pair.lr, network, quiet=True), pair.hr])
        images = torch.from_numpy(pixels).to(device_of(objective)).permute(0, 3, 1, 2) / 255
        short_by = [max(LEAST_VGG_SIDE - side, 0) for side in pair.hr.shape[:2]]
        sr, hr = F.pad(images, (0, short_by[1], 0, short_by[0]), "replicate").chunk(2)
        distances.append(float(objective.perceptual(sr, hr)))
    return float(np.mean(distances))


def diagnose(first: dict[str, float], last: dict[str, float]) -> tuple[str, str]:
    """The status ("ok", "collapsed" or "diverged") and its reason, from a curve's best point and its last."""
    if broken := [name for name, value in last.items() if not math.isfinite(value)]:
        return "diverged", f"the curve was not finite by step {last['step']}, in {', '.join(broken)}"
    if last["colour_error"] > max(COLLAPSE_LEVELS, 2 * first["colour_error"]):
        return (
            "collapsed",
            f"colour error rose from {first['colour_error']:.1f} to {last['colour_error']:.1f} levels",
        )
    if last["rgb_psnr"] < first["rgb_psnr"] - DIVERGENCE_DB:
        return "diverged", f"PSNR fell from {first['rgb_psnr']:.1f} to {last['rgb_psnr']:.1f} dB"
    return "ok", ""
