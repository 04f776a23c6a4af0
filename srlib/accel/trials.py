"""Learning how much memory a module needs, and which sizes it takes, by trying it on small squares."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from srlib.accel.memory import peak_bytes
from srlib.data.resize import SCALE
from srlib.devices import device_of
from srlib.weights.foreign import Foreign

TRIED_SIDES = range(64, 193)
COMMON_GRID = 32  # a module that pads for itself takes any size, but its windows still start at the corner
SCRATCH = 2  # for the space inside torch's operations, which a trial cannot see


class Trials:
    """A module that takes none of the squares counts as small, and so gets every image whole."""

    def __init__(self, network: nn.Module) -> None:
        self.network = network
        self._accepted = self._try_sides()
        self.side, peak = next(self._accepted, (TRIED_SIDES[0], 0))
        self.bytes_per_pixel = SCRATCH * max(peak / self.side**2, 4 * 3 * SCALE**2)
        self._peak = peak

    def bytes_for(self, area: int) -> float:
        """Attention over the whole image grows faster than the area, which a second size shows."""
        if not self._peak:
            return 0
        larger = self._peak_at(2 * self.side) or self._peak
        power = max(math.log(larger / self._peak, 4), 1)
        return self.bytes_per_pixel * self.side**2 * (area / self.side**2) ** power

    def size_multiple(self) -> int:
        """The grid that tiles must keep to, found as the step between two sides that the module takes."""
        if isinstance(self.network, Foreign):
            needed = self.network.descriptor.size_requirements.multiple_of
        else:
            needed = next(self._accepted, (2 * self.side, 0))[0] - self.side
        return needed * max(COMMON_GRID // needed, 1)

    def _try_sides(self) -> Iterator[tuple[int, int]]:
        return ((side, peak) for side in TRIED_SIDES if (peak := self._peak_at(side)) is not None)

    def _peak_at(self, side: int) -> int | None:
        try:
            return peak_bytes(self.network, self._square(side))
        except Exception:  # a module refuses a size with an assertion, a failed reshape or an error of its own
            return None

    def _square(self, side: int) -> Tensor:
        return torch.full((1, 3, side, side), 0.5, dtype=weight_type(self.network), device=device_of(self.network))


def weight_type(network: nn.Module) -> torch.dtype:
    return next((weight.dtype for weight in network.parameters() if weight.is_floating_point()), torch.float32)
