"""Checks on what a network gives: that it is finite, that it is in 0–1, and that its tiles agree where they meet."""

import warnings
from contextlib import AbstractContextManager, nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from srlib.data.resize import SCALE
from srlib.data.tiles import Tile
from srlib.errors import SrlibError, SrlibWarning
from srlib.weights.foreign import Foreign

OTHER_RANGES = {"0–255": (0, 255), "0–65535": (0, 65535), "−1 to 1": (-1, 1)}
OVERSHOOT, FAR_OUTSIDE = 0.25, 3.0


class NotFinite(SrlibError):
    """A network gave NaN or infinity."""


def require_finite(sr: Tensor) -> Tensor:
    if not sr.sum(dtype=torch.float32).isfinite():
        raise NotFinite("the network's output is not finite: its weights are damaged, or its training diverged")
    return sr


def checking_before_the_clamp(network: nn.Module) -> AbstractContextManager[object]:
    """spandrel clamps its models' output to 0–1, which would turn an infinity into white."""

    def check(_: nn.Module, __: object, output: object) -> None:
        if isinstance(output, Tensor):
            require_finite(output)

    return network.network.register_forward_hook(check) if isinstance(network, Foreign) else nullcontext()


def check_range(lr: Tensor, sr: Tensor) -> None:
    """The right picture in another range is a mistake. Any other output may be that of a run's first steps."""
    low, high = map(float, sr.aminmax())
    excess = max(-low, high - 1)
    if excess <= OVERSHOOT:
        return
    lr, shrunk = lr.float(), F.avg_pool2d(sr.float(), SCALE)
    tolerance = max(float(lr.std(correction=0)) / 2, 1 / 255)
    for name, (black, white) in OTHER_RANGES.items():
        error = float(((shrunk - black) / (white - black) - lr).abs().mean())
        of_zeros = float((-black / (white - black) - lr).abs().mean())  # read as 0–255, any faint output is a dark sky
        if error < min(tolerance, of_zeros / 2) and 4 * error < float((shrunk - lr).abs().mean()):
            raise SrlibError(
                f"the network gives pixels in {name} (here {low:.3g} to {high:.3g}), and must give them in 0–1"
            )
    if excess > FAR_OUTSIDE:
        message = (
            f"the network's output runs from {low:.3g} to {high:.3g}, and is clipped to 0–1, where pixels must lie"
        )
        warnings.warn(message, SrlibWarning, stacklevel=1)


class Seams:
    """Compares each region's output with what its neighbours, in their halos, made of its outermost pixels.

    They agree if the module sees no farther than the halo, and then its tiles are as good as the whole image.
    """

    def __init__(self) -> None:
        self.levels = 0.0  # the largest difference so far, of 255
        self._beyond: list[tuple[Tile, Tensor]] = []

    def compare(self, region: Tile, outer: Tile, sr: Tensor) -> None:
        """`sr` is the 3×4H×4W output for `outer`."""
        for strip, theirs in self._beyond:
            if shared := strip.overlap(region):
                ours = sr[:, *shared.inside(outer, SCALE)].clamp(0, 1)
                difference = (ours - theirs[:, *shared.inside(strip, SCALE)]).abs().max()
                self.levels = max(self.levels, 255 * float(difference))
        top, bottom, left, right = region.top, region.bottom, region.left, region.right
        for around in (
            Tile(top - 1, top, left, right),
            Tile(bottom, bottom + 1, left, right),
            Tile(top, bottom, left - 1, left),
            Tile(top, bottom, right, right + 1),
        ):
            if found := around.overlap(outer):
                self._beyond.append((found, sr[:, *found.inside(outer, SCALE)].clamp(0, 1)))

    def mention(self, whole: Tile) -> None:
        if self.levels > 1:
            warnings.warn(
                f"{whole.width}×{whole.height} pixels do not fit in memory whole, and tiles change this network's "
                f"output: they differ by up to {self.levels:.0f} of 255 levels where they meet",
                SrlibWarning,
                stacklevel=1,
            )
