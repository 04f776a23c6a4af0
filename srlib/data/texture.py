"""MMSR's measure of texture: the total variance above a threshold, TVAT (§3.2.1)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from srlib.data.images import to_unit
from srlib.errors import SrlibError, require_choice, require_count

# What each channel of a 0–1 pixel is multiplied by. ImageNet's means cancel in a difference.
SCALES = {"imagenet": (1 / 0.229, 1 / 0.224, 1 / 0.225), "0-255": (255.0,) * 3, "0-1": (1.0,) * 3}
CLASS_EDGES = (2.0, 4.0)
BAND_PIXELS = 2**15  # rows are taken in bands that stay in the cache


def vsp(image: ArrayLike, scale: str = "imagenet") -> np.ndarray:
    """Eq. 1: each pixel's squared differences from its 8 neighbours, summed over RGB. Edges are replicated."""
    require_choice("scale", scale, SCALES)
    pixels = np.asarray(image)
    if pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise SrlibError(f"TVAT takes an H×W×3 image, not one of shape {pixels.shape}")
    return _vsps(pixels[None], scale)[0]


def tvat(image: ArrayLike, threshold: float | Sequence[float] = 5, scale: str = "imagenet") -> float | np.ndarray:
    """Eqs. 2–3: the sum of the VSPs at or above `threshold`, over the number of pixels.

    `image` is H×W×3, uint8 or floats in 0–1. Several thresholds give an array, for about the cost of one.
    """
    thresholds = np.asarray(threshold, dtype=float)
    if np.isnan(thresholds).any():
        raise SrlibError("a threshold must be a number, not NaN")
    values = vsp(image, scale).ravel()
    values.sort()
    sums_from = np.append(values[::-1].cumsum()[::-1], 0.0)
    totals = sums_from[np.searchsorted(values, thresholds)] / values.size
    return totals if thresholds.ndim else float(totals)


def fragment_tvats(pieces: np.ndarray, threshold: float, scale: str) -> np.ndarray:
    """The TVAT of each of N×H×W×3 fragments, in one pass."""
    values = _vsps(pieces, scale)
    return values.sum(axis=(1, 2), where=values >= threshold) / values[0].size


def classify(tvats: ArrayLike, edges: Sequence[float] = CLASS_EDGES) -> np.ndarray:
    """The class of each TVAT, from 0 for the smoothest. A value on an edge belongs to the class above."""
    return np.digitize(np.asarray(tvats), edges)


def quantile_edges(tvats: ArrayLike, classes: int = 3) -> tuple[float, ...]:
    """Edges that split these TVATs, taken from training fragments, into classes of equal size, as ties allow."""
    quantiles = np.quantile(np.asarray(tvats), np.arange(1, classes) / classes)
    return tuple(np.nextafter(quantiles, np.inf).tolist())  # the many TVATs of 0 stay in the smoothest class


def fragments(image: np.ndarray, size: int = 32) -> np.ndarray:
    """The whole `size`-pixel squares of an H×W×C image, row by row, as N×size×size×C."""
    require_count("a fragment's size", size)
    rows, columns, channels = image.shape[0] // size, image.shape[1] // size, image.shape[2]
    grid = image[: rows * size, : columns * size].reshape(rows, size, columns, size, channels)
    return grid.swapaxes(1, 2).reshape(-1, size, size, channels)


def _vsps(images: np.ndarray, scale: str) -> np.ndarray:
    count, height, width, _ = images.shape
    # 8-bit pixels stay whole numbers, which float32 holds exactly, so a VSP on the threshold counts as Eq. 3 says.
    peak = 255 if images.dtype == np.uint8 else 1
    weights = (np.array(SCALES[scale]) / peak) ** 2
    planes = np.moveaxis(images if peak == 255 else to_unit(images), 3, 1).reshape(-1, height, width)
    padded = np.pad(planes, ((0, 0), (1, 1), (1, 1)), "edge")
    result = np.empty((count, height, width))
    rows = max(BAND_PIXELS // (count * width), 8)
    for top in range(0, height, rows):
        squares = _squared_differences(padded[:, top : top + rows + 2].astype(np.float32, order="C"))
        result[:, top : top + rows] = np.einsum("c,nchw->nhw", weights, squares.reshape(count, 3, -1, width))
    return result


def _squared_differences(band: np.ndarray) -> np.ndarray:
    # Two neighbours share their difference, so four directions serve all eight.
    across = (band[:, 1:-1, 1:] - band[:, 1:-1, :-1]) ** 2
    down = (band[:, 1:, 1:-1] - band[:, :-1, 1:-1]) ** 2
    falling = (band[:, 1:, 1:] - band[:, :-1, :-1]) ** 2
    rising = (band[:, 1:, :-1] - band[:, :-1, 1:]) ** 2
    total = across[..., 1:] + across[..., :-1]
    for part in (down[:, 1:], down[:, :-1], falling[:, 1:, 1:], falling[:, :-1, :-1]):
        total += part
    return total + rising[:, 1:, :-1] + rising[:, :-1, 1:]


def busiest_corner(lr: np.ndarray, side: int) -> np.ndarray:
    """The top and left of the square with the largest sum of √VSP. The root lets texture outweigh one hard edge."""
    sums = np.sqrt(vsp(lr))
    for axis in (0, 1):
        sums = np.lib.stride_tricks.sliding_window_view(sums, min(side, sums.shape[axis]), axis).sum(axis=-1)
    return np.array(np.unravel_index(sums.argmax(), sums.shape))
