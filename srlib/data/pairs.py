"""A set's images as low- and high-resolution pairs, made by the protocol."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np

from srlib.data.images import read_rgb
from srlib.data.resize import SCALE, crop_to_scale, shrink
from srlib.data.routing import TextureClass
from srlib.data.sets import ImageSet
from srlib.errors import SrlibError


@dataclass(frozen=True)
class Pair:
    """H×W×3 uint8 pixels. `hr` has exactly four times the sides of `lr`."""

    name: str
    lr: np.ndarray
    hr: np.ndarray


def read_reference(images: ImageSet, name: str, least_side: int = SCALE, purpose: str = "shrinking") -> np.ndarray:
    """One HR image. If it is under `least_side` pixels a side, the error says that `purpose` needs them."""
    hr = read_rgb(images.files[name])
    if images.crop:
        top, left = (max(side - images.crop, 0) // 2 for side in hr.shape[:2])
        hr = hr[top : top + images.crop, left : left + images.crop]
    height, width = hr.shape[:2]
    if min(height, width) < least_side:
        raise SrlibError(
            f"{images.files[name]}: {width}×{height} pixels, but {purpose} needs at least {least_side}×{least_side}"
        )
    return np.ascontiguousarray(crop_to_scale(hr))


def read_pair(images: ImageSet, name: str, least_side: int = SCALE, purpose: str = "shrinking") -> Pair:
    hr = read_reference(images, name, least_side, purpose)
    return Pair(name, shrink(hr), hr)


def read_pairs(images: ImageSet, least_side: int = SCALE, purpose: str = "shrinking") -> Iterator[Pair]:
    """Every image. If any cannot be used, this ends in one error, with a line for each of them."""
    problems = []
    for name in images.files:
        try:
            yield read_pair(images, name, least_side, purpose)
        except SrlibError as error:
            problems.append(str(error))
    if problems:
        raise SrlibError("\n".join(problems))


def fragment_pairs(images: ImageSet, only: TextureClass, most: int = 24) -> list[Pair]:
    """Fragments of one class, a few from each image, for that class's learning curve."""
    side, found = only.router.fragment, []
    for pair in read_pairs(images):
        corners = only.corners(pair.lr)
        for top, left in corners[:: ceil(len(corners) / ceil(most / len(images.files))) or 1]:
            lr, hr = (
                pixels[scale * top : scale * (top + side), scale * left : scale * (left + side)].copy()
                for pixels, scale in ((pair.lr, 1), (pair.hr, SCALE))
            )
            found.append(Pair(pair.name, lr, hr))
        if len(found) >= most:
            break
    only.require(len(found), "selection", least=1)
    return found
