"""ESRGAN, AMFSR and every wiring between them, as one generator (AMFSR Figs. 2 and 3)."""

from dataclasses import dataclass, field
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from srlib.errors import SrlibError, require_choice
from srlib.networks.base import Description, Generator
from srlib.networks.layers import bicubic_skip, contrast_gate, conv, seeded_by_name, start_at_zero
from srlib.networks.modules import EdgeEnhancer, RefineLayer
from srlib.networks.rrdb import BLOCK_GAIN, RRDB, SLOPE, start_small, upsampler

Wiring = Literal["series", "parallel"] | None


@dataclass(frozen=True)
class MFSR(Description):
    """With neither module this is ESRGAN; with 17 blocks and both in parallel, AMFSR.

    The dense blocks' growth and the edge module's width are half of `width`, as in the papers.
    `flat_gate` is ours, for the shipped models: where the input is flat, the skip alone gives the output.
    `divide_trunk` is ours too: it takes out the gain of 1.2 a block before Conv2, whose weights could as well hold
    that factor. So the network can compute the same functions, and a deep one starts level with a shallow one.
    """

    blocks: int = 23
    refine: Wiring = None
    edge: Wiring = None
    flat_gate: bool = field(default=False, kw_only=True)
    divide_trunk: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        for wiring in (self.refine, self.edge):
            require_choice("wiring", wiring, (None, "series", "parallel"))
        if self.flat_gate and not self.skip:
            raise SrlibError("the flat gate needs the bicubic skip")
        if self.refine and self.width % 4:
            raise SrlibError(f"the refine module splits the width in four, and {self.width} does not divide")

    def __call__(self) -> "MFSRNetwork":
        return MFSRNetwork(self)


class MFSRNetwork(Generator):
    def __init__(self, config: MFSR) -> None:
        super().__init__()
        self.config = config
        width, half = config.width, config.width // 2
        with seeded_by_name(self):
            self.conv1 = conv(3, width)
            self.trunk = nn.Sequential(*(RRDB(width, half) for _ in range(config.blocks)))
            self.conv2 = conv(width, width)
            self.upsample = upsampler(2 * width if config.refine == "parallel" else width, width)
            self.conv3 = conv(width, width)
            self.conv4 = conv(width, 3)
            if config.refine:
                self.refine = RefineLayer(width)
            if config.edge:
                self.edge = EdgeEnhancer(3 if config.edge == "parallel" else width, half)
            if config.edge == "parallel":
                self.edge_upsample = nn.Sequential(conv(3, width), *upsampler(width, width))
        start_small(self.trunk)
        if config.skip:
            start_at_zero(self.conv4)

    def encode(self, image: Tensor) -> dict[str, Tensor]:
        shallow = self.conv1(image)
        deep = self.deepen(shallow, image)
        if self.config.divide_trunk:
            deep = deep / BLOCK_GAIN**self.config.blocks
        features = shallow + self.conv2(deep)
        if self.config.refine == "series":
            features = features + self.refine(features)
        if self.config.edge == "series":
            features = self.edge(features)
        if self.config.refine == "parallel":
            features = torch.cat([features, self.refine(shallow)], dim=1)
        maps = {"image": image, "features": features}
        if self.config.edge == "parallel":
            maps["edges"] = self.edge(image)
        return maps

    def deepen(self, shallow: Tensor, image: Tensor) -> Tensor:
        return self.trunk(shallow)

    def reconstruct(self, maps: dict[str, Tensor]) -> Tensor:
        return self.reconstruct_with_edges(maps)[0]

    def reconstruct_with_edges(self, maps: dict[str, Tensor]) -> tuple[Tensor, Tensor | None]:
        """The output, and the parallel edge module's features, which the edge loss (Eq. 7) needs."""
        features = F.leaky_relu(self.conv3(self.upsample(maps["features"])), SLOPE, inplace=True)
        edges = self.edge_upsample(maps["edges"]) if "edges" in maps else None
        output = self.conv4(features if edges is None else features + edges)
        if self.config.flat_gate:
            output = output * contrast_gate(maps["image"])
        return (output + bicubic_skip(maps["image"]) if self.config.skip else output), edges
