"""The one tiled upscaler: an image of any size through a network, in bounded memory.

An image is cut into *regions* that fit in memory, and each region into *pieces* that fit in the cache.
A built-in network's trunk sees a whole region, and only its upsampler works piece by piece, which is exact.
So the result is exact whenever one region holds the image. Beyond that, regions overlap by a halo.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from srlib.data.resize import SCALE
from srlib.data.routing import Router
from srlib.data.tiles import Tile
from srlib.devices import device_of
from srlib.engine import gpu
from srlib.engine.memory import peak_bytes, release_memory
from srlib.engine.precision import inference_precision, mixed
from srlib.errors import SrlibError
from srlib.networks.base import is_built_in
from srlib.networks.bicubic import Bicubic
from srlib.networks.fast import with_fast_layers
from srlib.networks.layers import require_scale
from srlib.networks.mmsr import MMSR

REGION_BYTES = 1_100_000_000
REGION_HALO = 32
TRUNK_MAPS = 11  # maps of its own width that a built-in trunk holds at once, with the holes that they leave
PIECE_VALUES = {"cpu": 2**18, "cuda": 2**21}  # LR pixels times the network's width
PROBE_SIDE = 64
LEAST_REGION = (3 * REGION_HALO) ** 2


class NotFinite(SrlibError):
    """A network gave NaN or infinity."""


def enlarge(
    network: nn.Module, whole: Tile, read: Callable[[Tile], Tensor], report: Callable[[float], object]
) -> Iterator[tuple[Tile, Tensor]]:
    """Yield tiles that cover `whole`, each with its 3×4H×4W output, and `report` the LR pixels done.

    `read` gives a tile's pixels as 1×3×H×W. A tile comes again if its region had to be done again.
    """
    device = device_of(network)
    area = _region_area(network, whole, device)
    first_try = torch.float32 if isinstance(network, Bicubic) else inference_precision(device)  # it rounds to 8 bits
    halo, multiple = _halo(network)
    todo = [(region, first_try) for region in reversed(whole.split(area, halo))]
    while todo:
        region, precision = todo.pop()
        outer = region.grown(halo, whole, multiple)
        if region != whole:
            release_memory()  # regions differ in size, so one cannot fill the holes of another
        try:
            with mixed(device, precision):
                yield from _enlarge_region(
                    network, read(outer).to(device, _weight_type(network)), region, outer, report
                )
        except NotFinite:
            if precision == torch.float32:
                raise
            todo.append((region, torch.float32))  # an overflow
        except torch.OutOfMemoryError:
            if outer.area <= LEAST_REGION:
                raise SrlibError(f"the GPU has too little free memory for even {outer.area} pixels") from None
            area = outer.area // 2
            todo = [
                (part, precision)
                for larger, precision in (*todo, (region, precision))
                for part in larger.split(max(min(area, region.area // 2), 1))
            ]


def _enlarge_region(
    network: Any, lr: Tensor, region: Tile, outer: Tile, report: Callable[[float], object]
) -> Iterator[tuple[Tile, Tensor]]:
    if not is_built_in(network):  # contiguous, since a module may `view` its input
        sr = require_scale(lr, network(lr.contiguous()))[0, :, *region.inside(outer, SCALE)]
        for piece in region.split(PIECE_VALUES["cpu"]):
            yield piece, _finite(sr[:, *piece.inside(region, SCALE)])
        report(region.area)
        return
    if lr.is_cpu or gpu.is_fast(lr.device):
        network = with_fast_layers(network)
    share = 1 / (len(network.trunk) + 2)  # of the work, for a block; the upsampler costs about two

    def report_block(*_: object) -> None:
        report(share * region.area)

    hooks = [block.register_forward_hook(report_block) for block in network.trunk]
    try:
        maps = network.encode(lr)
    finally:
        for hook in hooks:
            hook.remove()
    for piece in region.split(
        PIECE_VALUES.get(lr.device.type, PIECE_VALUES["cpu"]) // network.config.width, network.reach
    ):
        seen = piece.grown(network.reach, outer)
        sr = network.reconstruct({name: values[..., *seen.inside(outer)] for name, values in maps.items()})
        yield piece, _finite(sr[0, :, *piece.inside(seen, SCALE)])
        report(2 * share * piece.area)


def _halo(network: nn.Module) -> tuple[int, int]:
    """How far a region is grown, and on to which multiple. A routed network must see the whole image's fragments."""
    router = getattr(network, "router", None)
    if not isinstance(router, Router):
        return REGION_HALO, 1
    return router.fragment + 2 * router.overlap + REGION_HALO * is_built_in(network), router.fragment


def _region_area(network: Any, whole: Tile, device: torch.device) -> int:
    if isinstance(network, MMSR):  # its models see a few fragments at a time, so only the output counts
        return max(REGION_BYTES // (4 * 4 * 3 * SCALE**2), (4 * _halo(network)[0]) ** 2)
    if is_built_in(network):
        return REGION_BYTES // (4 * TRUNK_MAPS * network.config.width)
    if whole.area <= 4 * PROBE_SIDE**2:
        return whole.area
    per_pixel = (
        peak_bytes(network, torch.full((1, 3, PROBE_SIDE, PROBE_SIDE), 0.5, dtype=_weight_type(network), device=device))
        / PROBE_SIDE**2
    )
    # Half is left for the scratch space inside torch's operations, which the probe cannot see.
    return max(int(REGION_BYTES / 2 / max(per_pixel, 4 * 3 * SCALE**2)), 2 * LEAST_REGION)


def _weight_type(network: nn.Module) -> torch.dtype:
    return next((weight.dtype for weight in network.parameters() if weight.is_floating_point()), torch.float32)


def _finite(sr: Tensor) -> Tensor:
    if not sr.sum(dtype=torch.float32).isfinite():
        raise NotFinite("the network's output is not finite: its weights are damaged, or its training diverged")
    return sr
