"""Stand-ins for the modules that count pixels in Python. These compute the same in tensors, so a graph can hold it."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from srlib.data.resize import SCALE
from srlib.data.texture import SCALES, _squared_differences
from srlib.errors import SrlibError
from srlib.networks.base import copy_of, view_with
from srlib.networks.mmsr import MMSR, _fades
from srlib.networks.modules import Bicubic
from srlib.networks.routed import RoutedNetwork
from srlib.weights.foreign import Foreign


def as_graph(module: nn.Module) -> nn.Module:
    """A view of `module`, with a stand-in for each such part of it."""
    if isinstance(module, RoutedNetwork):
        raise SrlibError("the routed AMFSR chooses its blocks in Python; export the elastic one that it was made from")
    if type(module) is Bicubic:
        return BicubicGraph()
    if type(module) is MMSR:
        return MMSRGraph(module)
    if type(module) is Foreign:
        return ForeignGraph(module)
    return view_with(module, {name: as_graph(child) for name, child in module.named_children()})


class BicubicGraph(Bicubic):
    def _widen(self, image: Tensor) -> Tensor:
        padded = torch.cat([image[..., :1], image, image[..., -1:]], dim=3)
        padded = torch.cat([padded[..., 2:3], padded, padded[..., -3:-2]], dim=3)  # now symmetric, by two pixels
        windows = [padded[..., start : start - 4 or None] for start in range(5)]
        return (torch.stack(windows, dim=4) @ self.taps).flatten(3)


class ForeignGraph(nn.Module):
    """Pads as spandrel does: by reflection as far as that reaches, and then with the last pixel."""

    def __init__(self, foreign: Foreign) -> None:
        super().__init__()
        self.foreign, self.needs = copy_of(foreign), foreign.descriptor.size_requirements
        self.foreign.descriptor.size_requirements = type(self.needs)()  # or its own test of the size stays in the graph

    def forward(self, image: Tensor) -> Tensor:
        needs, (height, width) = self.needs, image.shape[2:]
        for axis, side in ((2, height), (3, width)):
            least = torch.sym_max(torch.sym_max(height, width) if needs.square else side, needs.minimum)
            places = torch.arange((least + needs.multiple_of - 1) // needs.multiple_of * needs.multiple_of)
            image = image.index_select(axis, (side - 1 - (side - 1 - places).abs()).clamp(min=0))
        return self.foreign(image)[..., : SCALE * height, : SCALE * width]


class MMSRGraph(nn.Module):
    def __init__(self, mmsr: MMSR) -> None:
        super().__init__()
        if mmsr.router.shuffle is not None:
            raise SrlibError("a shuffled router draws its classes in Python; export mmsr.routed(shuffle=None)")
        self.models, self.router = nn.ModuleList(map(as_graph, mmsr.models)), mmsr.router

    def forward(self, image: Tensor) -> Tensor:
        classes = self._classes(self._fragments(image.clamp(0, 1), halo=0).flatten(0, 2))
        grid = self._fragments(image, self.router.overlap)
        fragments, outputs, places = grid.flatten(0, 2), [], []
        for number, model in enumerate(self.models):
            places.append((classes == number).nonzero()[:, 0])
            # Not every operator takes an empty batch, so each class gets a spare fragment.
            outputs.append(model(torch.cat([fragments[:1], fragments[places[-1]]]))[1:])
        enlarged = torch.cat(outputs)[torch.cat(places).argsort()]
        enlarged = enlarged.view(*grid.shape[:3], *enlarged.shape[1:])
        side_by_side = enlarged.permute(0, 3, 1, 4, 2, 5).flatten(4, 5).flatten(2, 3)
        strips = self._joined(side_by_side, image.shape[3])
        return self._joined(strips.mT, image.shape[2]).mT

    def _windows(self, side: int, halo: int) -> Tensor:
        """Fragments × their pixels, along one side. See `Tile.window`."""
        size = torch.sym_min(side, self.router.fragment + 2 * halo)
        firsts = (torch.arange(0, side, self.router.fragment) - halo).clamp(min=0).clamp(max=side - size)
        return firsts[:, None] + torch.arange(size)

    def _fragments(self, image: Tensor, halo: int) -> Tensor:
        """N × rows × columns × 3 × height × width."""
        rows, columns = self._windows(image.shape[2], halo), self._windows(image.shape[3], halo)
        return image[:, :, rows][..., columns].permute(0, 2, 4, 1, 3, 5)

    def _classes(self, fragments: Tensor) -> Tensor:
        planes: Any = F.pad(fragments, (1, 1, 1, 1), "replicate").flatten(0, 1)
        squares: Any = _squared_differences(planes)  # which only slices and adds, so it takes tensors too
        weights = torch.tensor(SCALES[self.router.scale], dtype=torch.float64)[:, None, None] ** 2
        vsps = (squares.view(fragments.shape).double() * weights).sum(dim=1)
        tvats = (vsps * (vsps >= self.router.threshold)).mean(dim=(1, 2))
        return (tvats[:, None] >= torch.tensor(self.router.edges, dtype=torch.float64)).long().sum(dim=1)

    def _joined(self, side_by_side: Tensor, side: int) -> Tensor:
        """Cross-fade the fragments that lie along the last axis. At most two have a share of any pixel."""
        windows = self._windows(side, self.router.overlap)
        count, size = windows.shape[0], SCALE * windows.shape[1]
        shares, owners = F.pad(_fades(side, self.router, SCALE), (0, 0, 0, 1)).topk(2, dim=0)
        owners = owners.clamp(max=count - 1)  # the second of a lone fragment, whose share is 0
        within = (torch.arange(SCALE * side) - SCALE * windows[:, 0][owners]).clamp(min=0).clamp(max=size - 1)
        return (side_by_side[..., owners * size + within] * shares).sum(dim=3)
