"""MMSR (Fig. 3): a network for each class of texture, and a router that shares an image out among them."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from srlib.data.resize import SCALE
from srlib.data.routing import Router
from srlib.errors import SrlibError
from srlib.networks.base import is_built_in
from srlib.networks.fragments import by_fragment, classes_of
from srlib.networks.layers import require_scale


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
