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

    def grown(self, halo: int, within: "Tile", multiple: int = 1) -> "Tile":
        """With `halo` more pixels on each side, and on to a `multiple`, as far as `within` reaches."""
        return Tile(
            max((self.top - halo) // multiple * multiple, within.top),
            min(ceil((self.bottom + halo) / multiple) * multiple, within.bottom),
            max((self.left - halo) // multiple * multiple, within.left),
            min(ceil((self.right + halo) / multiple) * multiple, within.right),
        )

    def overlap(self, other: "Tile") -> "Tile | None":
        top, left = max(self.top, other.top), max(self.left, other.left)
        bottom, right = min(self.bottom, other.bottom), min(self.right, other.right)
        return Tile(top, bottom, left, right) if top < bottom and left < right else None

    def grid(self, side: int) -> list["Tile"]:
        """Squares of this side, row by row. The last row and column take what is left."""
        rows, columns = (
            [*range(self.top, self.bottom, side), self.bottom],
            [*range(self.left, self.right, side), self.right],
        )
        return _between(rows, columns)

    def window(self, side: int, halo: int, within: "Tile") -> "Tile":
        """A square of `grid(side)` with its halo, moved inside `within`. All are of one size, so they make a batch."""
        height, width = min(side + 2 * halo, within.height), min(side + 2 * halo, within.width)
        top = min(max(self.top - halo, within.top), within.bottom - height)
        left = min(max(self.left - halo, within.left), within.right - width)
        return Tile(top, top + height, left, left + width)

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
        margin = 2 * halo if rows > 1 else 0
        height = ceil(self.height / rows) + margin
        height = ceil(height / row_multiple) * row_multiple
        columns = 1 if self.width <= area // height else ceil(self.width / max(area // height - 2 * halo, 1))
        tops = [*range(self.top, self.bottom, height - margin), self.bottom]
        lefts = [self.left + self.width * column // columns for column in range(columns + 1)]
        return _between(tops, lefts)


def _between(rows: list[int], columns: list[int]) -> list[Tile]:
    return [Tile(*vertical, *horizontal) for vertical, horizontal in product(pairwise(rows), pairwise(columns))]
