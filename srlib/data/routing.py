"""MMSR's classification stage (§3.2): cutting an LR image into fragments, and giving each a class by its TVAT."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from srlib.data.texture import CLASS_EDGES, SCALES, classify, fragment_tvats, fragments
from srlib.data.tiles import Tile
from srlib.errors import SrlibError, require_choice, require_count

LEAST_FRAGMENTS = 16  # one batch of the papers' recipe


@dataclass(frozen=True)
class Router:
    """`fragment` is a side, in LR pixels. At reconstruction, a network sees `overlap` more on each side of it.

    `shuffle` is the control: a seed with which an image's classes are dealt out to its fragments at random.
    """

    edges: Sequence[float] = CLASS_EDGES
    threshold: float = 5.0
    scale: str = "imagenet"
    fragment: int = 32
    overlap: int = 4
    shuffle: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "edges", tuple(map(float, self.edges)))
        require_choice("scale", self.scale, SCALES)
        require_count("a fragment's side", self.fragment)
        require_count("the overlap", self.overlap, 0)
        if self.overlap > self.fragment:
            raise SrlibError(f"the overlap, {self.overlap}, must not exceed a fragment's side, {self.fragment}")
        if np.isnan([*self.edges, self.threshold]).any() or any(low > high for low, high in pairwise(self.edges)):
            raise SrlibError(f"the edges must be rising numbers and the threshold a number, not as in {self}")

    @property
    def labels(self) -> list[str]:
        """Each class's range of TVAT, smoothest first."""
        bounds = [f"{edge:.3g}" for edge in (0, *self.edges)]
        return [f"TVAT {low}–{high}" for low, high in pairwise(bounds)] + [f"TVAT ≥ {bounds[-1]}"]

    def tvats(self, lr: np.ndarray) -> np.ndarray:
        """Rows × columns of fragments. One that the border cuts short borrows pixels from its neighbour."""
        whole = Tile(0, lr.shape[0], 0, lr.shape[1])
        pieces = np.stack(
            [lr[cell.window(self.fragment, 0, whole).inside(whole)] for cell in whole.grid(self.fragment)]
        )
        return fragment_tvats(pieces, self.threshold, self.scale).reshape(-(-whole.height // self.fragment), -1)

    def classes(self, lr: np.ndarray) -> np.ndarray:
        found = classify(self.tvats(lr), self.edges)
        if self.shuffle is None:
            return found
        return np.random.default_rng(self.shuffle).permutation(found.ravel()).reshape(found.shape)


@dataclass(frozen=True)
class TextureClass:
    """The whole fragments that `router` puts in the class `number`: what one of MMSR's models trains on."""

    router: Router
    number: int

    def __post_init__(self) -> None:
        require_choice("class", self.number, range(len(self.router.labels)))

    @property
    def spec(self) -> dict[str, object]:
        """All that training depends on. The overlap is for reconstruction alone."""
        names = ("edges", "threshold", "scale", "fragment")
        return {"number": self.number} | {name: getattr(self.router, name) for name in names}

    def corners(self, lr: np.ndarray) -> np.ndarray:
        """N×2: the top and left of each such fragment of an image."""
        side = self.router.fragment
        if min(lr.shape[:2]) < side:
            return np.empty((0, 2), int)
        tvats = fragment_tvats(fragments(lr, side), self.router.threshold, self.router.scale)
        return side * np.argwhere(classify(tvats, self.router.edges).reshape(len(lr) // side, -1) == self.number)

    def require(self, found: int, role: str, least: int = LEAST_FRAGMENTS) -> None:
        if found < least:
            raise SrlibError(
                f"the class {self.router.labels[self.number]} has {found} fragments of {self.router.fragment}×"
                f"{self.router.fragment} LR pixels in the {role} images, and needs {least}: add images, "
                "or choose smaller fragments or other edges (`quantile_edges` gives classes of equal size)"
            )
