"""Cutting an image into tiles that overlap, so that work on each can stand for work on the whole."""

from dataclasses import dataclass
from itertools import pairwise, product
from math import ceil, isqrt

Window = tuple[slice, slice]


@dataclass(frozen=True)
class Tile:
    """A rectangle of an image: rows `top` to `bottom`, columns `left` to `right`."""

    top: int
    bottom: int
    left: int
    right: int

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def area(self) -> int:
        return self.height * self.width

    def grown(self, halo: int, within: "Tile") -> "Tile":
        """With `halo` more pixels on each side, as far as `within` reaches."""
        return Tile(
            max(self.top - halo, within.top),
            min(self.bottom + halo, within.bottom),
            max(self.left - halo, within.left),
            min(self.right + halo, within.right),
        )

    def inside(self, outer: "Tile", scale: int = 1) -> Window:
        """The slices that take this tile from an array that holds `outer`, at `scale` pixels for each of its own."""
        top, left = self.top - outer.top, self.left - outer.left
        return slice(top * scale, (top + self.height) * scale), slice(left * scale, (left + self.width) * scale)

    def split(self, area: int, halo: int = 0, row_multiple: int = 1) -> list["Tile"]:
        """Near-equal tiles of about `area` pixels at most, halo included. A tile that fits stays whole."""
        if self.area <= area:
            return [self]
        side = isqrt(area)
        rows = 1 if self.height <= side else ceil(self.height / max(side - 2 * halo, 1))
        if self.width <= side:  # a narrow strip takes longer tiles
            rows = ceil(self.height / max(area // self.width - 2 * halo, 1))
        height = ceil(self.height / rows) + 2 * halo * (rows > 1)
        height = ceil(height / row_multiple) * row_multiple
        columns = 1 if self.width <= area // height else ceil(self.width / max(area // height - 2 * halo, 1))
        tops = [*range(self.top, self.bottom, height - 2 * halo * (rows > 1)), self.bottom]
        lefts = [self.left + self.width * column // columns for column in range(columns + 1)]
        return [Tile(*vertical, *horizontal) for vertical, horizontal in product(pairwise(tops), pairwise(lefts))]
