"""Training patches, cut and augmented for a whole batch at once."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor
from tqdm.auto import tqdm

from srlib.data.damage import Damage
from srlib.data.damaging import damaged, margin_for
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

    def __init__(
        self, images: ImageSet, size: int, folder: Path, only: TextureClass | None = None, draws: int = 1
    ) -> None:
        self.size, self.only, self.draws, self.is_paired = size, only, draws, images.is_paired
        folder = folder / images.digest
        pixels_file, shapes_file = folder / "pixels", folder / "shapes.npy"
        with FileLock(folder.with_suffix(".lock")):
            if not _is_packed(pixels_file, shapes_file):
                sweep(folder)
                _pack(images, size, pixels_file, shapes_file)
        self.shapes = np.load(shapes_file)  # each LR image's height and width
        if small := [path for path, shape in zip(images.files.values(), self.shapes, strict=True) if min(shape) < size]:
            raise SrlibError("\n".join(f"{path}: training needs {size * SCALE} pixels a side" for path in small))
        lengths = self.shapes.prod(axis=1) * (1 + SCALE**2)
        self.starts = lengths.cumsum() - lengths
        self._map(pixels_file)
        if only:
            self.corners = np.concatenate([self._corners_in(image, only) for image in range(len(self.shapes))])
            try:
                only.require(len(self.corners), "training")
            except SrlibError:
                self.close()
                raise

    def __getstate__(self) -> dict[str, Any]:
        """Another process maps the file for itself."""
        return {name: value for name, value in vars(self).items() if name not in ("_mapped", "pixels")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._map(self._file)

    def _map(self, file: Path) -> None:
        self._file = file
        self._mapped: np.ndarray = np.memmap(file, np.uint8, mode="c").view(np.ndarray).reshape(-1, 3)
        self.pixels = torch.from_numpy(self._mapped)

    def close(self) -> None:
        """Let go of the file, which Windows cannot delete while it is mapped."""
        del self._mapped, self.pixels

    def keep_on(self, device: torch.device) -> None:
        """Hold the pixels on a GPU if they take little of it, so that a batch needs no copy."""
        if self.pixels.nbytes < torch.cuda.mem_get_info(device)[0] / 8:
            self.pixels = self.pixels.to(device)

    def draw(
        self, rng: np.random.Generator, batch: int, device: torch.device, damage: Damage | None = None
    ) -> tuple[Tensor, Tensor]:
        """A batch of LR patches and their HR patches, as N×3×H×W floats in 0–1."""
        if damage is None:
            return self.cut(self.choose(rng, batch), device)
        spots, lr = self.damaged_inputs(rng, batch, damage)
        hr = self._cut(self._places(spots)[1].to(self.pixels.device, non_blocking=True), self.size * SCALE, device)
        return _as_batch(torch.from_numpy(lr), device), hr

    def damaged_inputs(self, rng: np.random.Generator, batch: int, damage: Damage) -> tuple[np.ndarray, np.ndarray]:
        """Where a batch lies, and its N×H×W×3 inputs. This is the slow part of drawing one."""
        spots = self._draw_spots(rng, batch)  # first, so that a seed's patches are the same with damage and without
        return spots, np.stack([self._damaged(spot, damage, rng) for spot in spots.T])

    def choose(self, rng: np.random.Generator, batch: int) -> Tensor:
        """Where a batch lies: 2×N×3 integers, for LR and HR, of (first pixel, step down, step across).

        A flip negates a step and a transposition swaps the two, which gives all eight symmetries.
        """
        return self._places(self._draw_spots(rng, batch))

    def cut(self, places: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        """The LR and HR batches at `places`, as N×3×H×W floats in 0–1."""
        places = places.to(self.pixels.device, non_blocking=True)
        return self._cut(places[0], self.size, device), self._cut(places[1], self.size * SCALE, device)

    def _draw_spots(self, rng: np.random.Generator, batch: int) -> np.ndarray:
        """6×N: each patch's image, top and left, and whether to flip its rows, flip its columns and transpose it."""
        drawn = self.draws * batch
        spots = np.stack([*self._draw_corners(rng, drawn), *rng.integers(2, size=(3, drawn))])
        if self.draws == 1:
            return spots
        return spots[:, np.argsort([self._detail(*spot[:3]) for spot in spots.T], kind="stable")[-batch:]]

    def _detail(self, image: int, top: int, left: int) -> int:
        """The squared steps between neighbours in the HR patch's green. A flat patch has little to teach."""
        side = SCALE * self.size
        green = self._pair(image)[1][SCALE * top :, SCALE * left :][:side, :side, 1].astype(np.int64)
        return sum(int(np.square(np.diff(green, axis=axis)).sum()) for axis in (0, 1))

    def _places(self, spots: np.ndarray) -> Tensor:
        image, top, left, flip_rows, flip_columns, transpose = spots
        height, width = self.shapes[image].T
        places = []
        for scale, start in ((1, self.starts[image]), (SCALE, self.starts[image] + height * width)):
            last, row = self.size * scale - 1, width * scale
            first = start + (top * scale + flip_rows * last) * row + left * scale + flip_columns * last
            steps = np.stack([row * (1 - 2 * flip_rows), 1 - 2 * flip_columns])
            places.append(np.stack([first, *np.where(transpose, steps[::-1], steps)], axis=1))
        return torch.from_numpy(np.stack(places))

    def _damaged(self, spot: np.ndarray, damage: Damage, rng: np.random.Generator) -> np.ndarray:
        """One LR patch. It is damaged with a margin of its neighbours, so that its border is like its middle."""
        image, top, left, flip_rows, flip_columns, transpose = spot
        margin, (lr, hr) = margin_for(damage), self._pair(image)
        square = np.array([top - margin, left - margin, self.size + 2 * margin])
        patch = _square(lr, *square)
        if rng.random() >= damage.clean:
            patch = damaged(patch, None if self.is_paired else _square(hr, *SCALE * square), damage, rng, is_patch=True)
        patch = patch[margin:-margin, margin:-margin]
        if flip_rows:
            patch = patch[::-1]
        if flip_columns:
            patch = patch[:, ::-1]
        return np.ascontiguousarray(patch.swapaxes(0, 1) if transpose else patch)

    def _pair(self, image: int) -> tuple[np.ndarray, np.ndarray]:
        height, width = self.shapes[image]
        lr, hr = np.split(self._mapped[self.starts[image] :][: height * width * (1 + SCALE**2)], [height * width])
        return lr.reshape(height, width, 3), hr.reshape(SCALE * height, SCALE * width, 3)

    def _draw_corners(self, rng: np.random.Generator, batch: int) -> tuple[np.ndarray, ...]:
        if self.only:
            image, *corner = self.corners[rng.integers(len(self.corners), size=batch)].T
            return image, *(corner + rng.integers(self.only.router.fragment - self.size + 1, size=(2, batch)))
        image = rng.integers(len(self.shapes), size=batch)
        return image, *(rng.integers(side - self.size + 1) for side in self.shapes[image].T)

    def _corners_in(self, image: int, only: TextureClass) -> np.ndarray:
        """N×3: the image's number, and each fragment's top and left."""
        return np.insert(only.corners(self._pair(image)[0]), 0, image, axis=1)

    def _cut(self, places: Tensor, side: int, device: torch.device) -> Tensor:
        first, down, across = places.T[..., None, None]
        offsets = torch.arange(side, device=places.device)
        return _as_batch(self.pixels[first + down * offsets[:, None] + across * offsets], device)


def _as_batch(patches: Tensor, device: torch.device) -> Tensor:
    return patches.to(device, non_blocking=True).permute(0, 3, 1, 2) / 255


def _square(pixels: np.ndarray, top: int, left: int, side: int) -> np.ndarray:
    """Beyond the image's edge it is mirrored, as in the protocol's shrinking."""
    inside = pixels[max(top, 0) : top + side, max(left, 0) : left + side]
    above, before = max(-top, 0), max(-left, 0)
    missing = (above, side - above - inside.shape[0]), (before, side - before - inside.shape[1]), (0, 0)
    return np.pad(inside, missing, "symmetric")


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
