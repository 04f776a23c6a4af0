"""The protocol's resizing: MATLAB's bicubic, which made the field's low-resolution test images."""

import numpy as np

SCALE = 4


def cubic(distance: np.ndarray) -> np.ndarray:
    """Keys' kernel with a = −0.5."""
    x = np.abs(distance)
    return np.where(x <= 1, 1.5 * x**3 - 2.5 * x**2 + 1, (-0.5 * x**3 + 2.5 * x**2 - 4 * x + 2) * (x < 2))


def crop_to_scale(image: np.ndarray) -> np.ndarray:
    """Keep the top left, with each side a multiple of 4."""
    return image[: image.shape[0] // SCALE * SCALE, : image.shape[1] // SCALE * SCALE]


def shrink(image: np.ndarray) -> np.ndarray:
    """H×W×C uint8 to a quarter of each side: antialiased, height first, rounded to 8 bits after each pass."""
    shorter = _shrink_height(crop_to_scale(image))
    return np.ascontiguousarray(_shrink_height(shorter.swapaxes(0, 1)).swapaxes(0, 1))


def _shrink_height(image: np.ndarray) -> np.ndarray:
    # The 16 taps are multiples of 1/4096, so integer sums are exact and ties round as in MATLAB.
    taps = (cubic((np.arange(16) - 7.5) / SCALE) / SCALE * 4096).astype(np.int32)
    padded = np.pad(np.ascontiguousarray(image), ((6, 6), (0, 0), (0, 0)), mode="symmetric")
    total = np.full((len(image) // SCALE, *image.shape[1:]), 2048, np.int32)
    for offset, tap in enumerate(taps):
        total += np.multiply(padded[offset : offset + len(image) : SCALE], tap, dtype=np.int32)
    return (total >> 12).clip(0, 255).astype(np.uint8)
