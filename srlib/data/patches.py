"""Training patches, cut and augmented for a whole batch at once."""

from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor
from tqdm.auto import tqdm

from srlib.data.damage import Damage
from srlib.data.pairs import read_pairs
from srlib.data.resize import SCALE
from srlib.data.routing import TextureClass
from srlib.data.sets import ImageSet
from srlib.errors import SrlibError
from srlib.storage import replacing, sweep


class Patches:
    """Samples `size`-pixel LR patches and their HR patches from a set, or from `only` one class of its fragments.

    The decoded pixels lie in one file in `folder`, mapped into memory. Workers share it and the system
    pages it, so the 7 GB of DIV2K never have to fit in a process.
    """

    def __init__(self, images: ImageSet, size: int, folder: Path, only: TextureClass | None = None) -> None:
        images.require_unpaired()
        self.size, self.only = size, only
        folder = folder / images.digest
        pixels_file, shapes_file = folder / "pixels", folder / "shapes.npy"
        with FileLock(folder.with_suffix(".lock")):
            if not _is_packed(pixels_file, shapes_file):
                sweep(folder)
                _pack(images, size, pixels_file, shapes_file)
        self.shapes = np.load(shapes_file)  # each LR image's height and width
        if small := [path for path, shape in zip(images.files.values(), self.shapes, strict=True) if min(shape) < size]:
            raise SrlibError("\n".join(f"{path}: training needs {size * SCALE} pixels a side" for path in small))
        self.pixels = torch.from_numpy(np.memmap(pixels_file, np.uint8, mode="c")).view(-1, 3)
        lengths = self.shapes.prod(axis=1) * (1 + SCALE**2)
        self.starts = lengths.cumsum() - lengths
        if only:
            self.corners = np.concatenate([self._corners_in(image, only) for image in range(len(self.shapes))])
            only.require(len(self.corners), "training")

    def keep_on(self, device: torch.device) -> None:
        """Hold the pixels on a GPU if they take little of it, so that a batch needs no copy."""
        if self.pixels.nbytes < torch.cuda.mem_get_info(device)[0] / 8:
            self.pixels = self.pixels.to(device)

    def draw(
        self, rng: np.random.Generator, batch: int, device: torch.device, damage: Damage | None = None
    ) -> tuple[Tensor, Tensor]:
        """A batch of LR patches and their HR patches, as N×3×H×W floats in 0–1."""
        return self.cut(self.choose(rng, batch), device)

    def choose(self, rng: np.random.Generator, batch: int) -> Tensor:
        """Where a batch lies: 2×N×3 integers, for LR and HR, of (first pixel, step down, step across).

        A flip negates a step and a transposition swaps the two, which gives all eight symmetries.
        """
        image, top, left = self._draw_corners(rng, batch)
        height, width = self.shapes[image].T
        flip_rows, flip_columns, transpose = rng.integers(2, size=(3, batch))
        places = []
        for scale, start in ((1, self.starts[image]), (SCALE, self.starts[image] + height * width)):
            last, row = self.size * scale - 1, width * scale
            first = start + (top * scale + flip_rows * last) * row + left * scale + flip_columns * last
            steps = np.stack([row * (1 - 2 * flip_rows), 1 - 2 * flip_columns])
            places.append(np.stack([first, *np.where(transpose, steps[::-1], steps)], axis=1))
        return torch.from_numpy(np.stack(places))

    def cut(self, places: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        """The LR and HR batches at `places`, as N×3×H×W floats in 0–1."""
        places = places.to(self.pixels.device, non_blocking=True)
        return self._cut(places[0], self.size, device), self._cut(places[1], self.size * SCALE, device)

    def _draw_corners(self, rng: np.random.Generator, batch: int) -> tuple[np.ndarray, ...]:
        if self.only:
            image, *corner = self.corners[rng.integers(len(self.corners), size=batch)].T
            return image, *(corner + rng.integers(self.only.router.fragment - self.size + 1, size=(2, batch)))
        image = rng.integers(len(self.shapes), size=batch)
        return image, *(rng.integers(side - self.size + 1) for side in self.shapes[image].T)

    def _corners_in(self, image: int, only: TextureClass) -> np.ndarray:
        """N×3: the image's number, and each fragment's top and left."""
        lr = self.pixels[self.starts[image] :][: self.shapes[image].prod()].view(*self.shapes[image], 3)
        return np.insert(only.corners(lr.numpy()), 0, image, axis=1)

    def _cut(self, places: Tensor, side: int, device: torch.device) -> Tensor:
        first, down, across = places.T[..., None, None]
        offsets = torch.arange(side, device=places.device)
        patches = self.pixels[first + down * offsets[:, None] + across * offsets]
        return patches.to(device, non_blocking=True).permute(0, 3, 1, 2) / 255


def _is_packed(pixels_file: Path, shapes_file: Path) -> bool:
    try:
        return pixels_file.stat().st_size == 3 * (1 + SCALE**2) * np.load(shapes_file).prod(axis=1).sum()
    except (OSError, ValueError, EOFError):
        return False


def _pack(images: ImageSet, size: int, pixels_file: Path, shapes_file: Path) -> None:
    shapes = []
    pairs = read_pairs(images, size * SCALE, "training")
    with replacing(pixels_file) as aside, aside.open("wb") as file:
        for pair in tqdm(pairs, "reading images", len(images.files), leave=False, delay=2):
            file.write(pair.lr.data)
            file.write(pair.hr.data)
            shapes.append(pair.lr.shape[:2])
        images.require_unchanged()
    with replacing(shapes_file) as aside, aside.open("wb") as file:
        np.save(file, np.array(shapes, np.int64))
