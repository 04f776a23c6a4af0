"""Both papers in one network: an AMFSR with elastic depth, whose trunk each fragment leaves where its TVAT says."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from srlib.data.routing import Router
from srlib.errors import SrlibError
from srlib.networks.base import build_blank
from srlib.networks.mfsr import BLOCK_GAIN, MFSR, MFSRNetwork
from srlib.networks.mmsr import by_fragment, classes_of


@dataclass(frozen=True)
class RoutedMFSR(MFSR):
    """A fragment of class k goes through the first `exits[k]` blocks. Everything but the trunk sees the whole image."""

    exits: Sequence[int] = ()
    router: Router = field(default_factory=Router)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "exits", tuple(map(int, self.exits)))
        if isinstance(self.router, dict):  # as a weights file has it
            object.__setattr__(self, "router", Router(**self.router))
        if len(self.exits) != len(self.router.labels) or not 1 <= min(self.exits) <= max(self.exits) <= self.blocks:
            raise SrlibError(f"give an exit from 1 to {self.blocks} for each class of the router, not {self.exits}")

    def __call__(self) -> "RoutedNetwork":
        return RoutedNetwork(self)


class RoutedNetwork(MFSRNetwork, built_in=True):
    @property
    def router(self) -> Router:
        return self.config.router

    def deepen(self, shallow: Tensor, image: Tensor) -> Tensor:
        classes, exits = classes_of(image, self.router), self.config.exits
        used = {exits[number] for number in classes.ravel()}
        shared = self.trunk[: min(used)](shallow)  # every fragment needs these blocks, so they need no overlap
        if len(used) == 1:
            return self._leave(shared, min(used), min(used))
        functions = [partial(self._leave, first=min(used), last=last) for last in exits]
        return by_fragment(shared, classes, functions, self.router, scale=1)

    def _leave(self, features: Tensor, first: int, last: int) -> Tensor:
        deep = self.trunk[first:last](features.contiguous(memory_format=torch.channels_last))
        return deep * BLOCK_GAIN ** (len(self.trunk) - last)


def with_exits(elastic: Any, exits: Sequence[int], router: Router) -> RoutedNetwork:
    """A routed copy of an MFSR that was trained with elastic depth."""
    settings: dict[str, Any] = asdict(elastic.config) | {"exits": exits, "router": router}
    network = build_blank(RoutedMFSR(**settings))
    network.load_state_dict(elastic.state_dict())
    return network.to(elastic.conv1.weight.device).eval()
