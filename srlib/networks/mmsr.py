"""MMSR (Fig. 3): a network for each class of texture, and a router that shares an image out among them.

The router cuts the image into fragments and classes each by its TVAT (`data/routing.py`). Each class goes through its
own network, and the enlarged fragments are blended where they overlap (§3.4).
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from srlib.data.resize import SCALE
from srlib.data.routing import Router
from srlib.data.tiles import Tile
from srlib.errors import SrlibError
from srlib.networks.base import is_built_in, require_scale

BATCH_PIXELS = {"cpu": 2**12, "cuda": 2**17}  # on a CPU, larger batches fall out of the cache and run slower


class MMSR(nn.Module):
    """`models` are any ×4 networks, for the smoothest class first."""

    def __init__(self, models: Iterable[nn.Module], router: Router | None = None) -> None:
        super().__init__()
        self.models, self.router = nn.ModuleList(models), router or Router()
        require_one_each(len(self.models), self.router)

    def forward(self, image: Tensor) -> Tensor:
        functions = [partial(_enlarge, model) for model in self.models]
        return by_fragment(image, classes_of(image, self.router), functions, self.router, SCALE)

    def routed(self, **changes: Any) -> "MMSR":
        """The same networks under a changed router: `mmsr.routed(overlap=8)`."""
        return MMSR(self.models, replace(self.router, **changes))


def require_one_each(models: int, router: Router) -> None:
    if models != len(router.labels):
        raise SrlibError(f"the router has {len(router.labels)} classes, so it needs as many models, not {models}")


def _enlarge(model: nn.Module, batch: Tensor) -> Tensor:
    layout = torch.channels_last if is_built_in(model) else torch.contiguous_format  # a user's module may `view`
    return require_scale(batch, model(batch.contiguous(memory_format=layout)))


def classes_of(images: Tensor, router: Router) -> np.ndarray:
    """N × fragments, for a batch of N×3×H×W images."""
    pixels = images.detach().float().clamp(0, 1).permute(0, 2, 3, 1).numpy(force=True)
    return np.stack([router.classes(image).ravel() for image in pixels])


def by_fragment(
    maps: Tensor, classes: np.ndarray, functions: Sequence[Callable[[Tensor], Tensor]], router: Router, scale: int
) -> Tensor:
    """Apply `functions[class]` to each fragment of N×C×H×W `maps`. Each keeps C, and enlarges `scale` times."""
    whole = Tile(0, maps.shape[2], 0, maps.shape[3])
    cells = whole.grid(router.fragment)
    windows = [cell.window(router.fragment, router.overlap, whole) for cell in cells]
    batch = max(BATCH_PIXELS.get(maps.device.type, BATCH_PIXELS["cpu"]) // windows[0].area, 1)
    down, across = (_fades(length, router, scale).to(maps) for length in maps.shape[2:])
    result = maps.new_zeros(len(maps), scale * whole.height, scale * whole.width, maps.shape[1]).permute(0, 3, 1, 2)
    for number, function in enumerate(functions):
        members = np.argwhere(classes == number).tolist()  # each is an image, and a fragment's place in it
        for start in range(0, len(members), batch):
            chosen = members[start : start + batch]
            outputs = function(torch.stack([maps[image, :, *windows[place].inside(whole)] for image, place in chosen]))
            for (image, place), output in zip(chosen, outputs, strict=True):
                kept = cells[place].grown(ceil(router.overlap / 2), whole)
                rows, columns = kept.inside(whole, scale)
                row, column = divmod(place, len(across))
                weight = down[row, rows, None] * across[column, columns]
                result[image, :, rows, columns] += weight * output[:, *kept.inside(windows[place], scale)]
    return result


def _fades(length: int, router: Router, scale: int) -> Tensor:
    """Fragments × output pixels along one side: each fragment's share of each pixel. A pixel's shares sum to 1.

    Neighbours cross-fade over the inner half of the overlap. The outer half, which padding spoils most, is dropped.
    """
    centres = (torch.arange(scale * length) + 0.5) / scale
    starts = torch.arange(0, length, router.fragment)[:, None]
    depth = torch.minimum(centres - starts, starts + router.fragment - centres)  # negative outside the fragment
    shares = (0.5 + depth / (router.overlap or 1e-6)).clamp(0, 1)
    return shares / shares.sum(dim=0)
