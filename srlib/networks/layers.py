"""What the networks share: the plain convolution, the bicubic skip, and seeding by name."""

import copy
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from srlib.data.resize import SCALE
from srlib.errors import SrlibError

Module = TypeVar("Module", bound=nn.Module)


def conv(inputs: int, outputs: int, size: int = 3) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, padding=size // 2)


def require_scale(lr: Tensor, sr: object) -> Tensor:
    """Hold a network to the contract."""
    wanted = (*lr.shape[:2], SCALE * lr.shape[2], SCALE * lr.shape[3])
    if not isinstance(sr, Tensor) or sr.shape != wanted:
        found = tuple(sr.shape) if isinstance(sr, Tensor) else f"a {type(sr).__name__}"
        raise SrlibError(f"not a ×4 RGB network: it maps {tuple(lr.shape)} to {found}, not to {wanted}")
    return sr


def bicubic_skip(image: Tensor) -> Tensor:
    return F.interpolate(image, scale_factor=SCALE, mode="bicubic")


def contrast_gate(image: Tensor) -> Tensor:
    """At high resolution: 0 where the 5×5 pixels around are all alike, and 1 where they differ by two levels.

    Zero padding makes a network draw an edge along a flat picture's border, which this takes away.
    """
    spread = (F.max_pool2d(image, 5, 1, 2) + F.max_pool2d(-image, 5, 1, 2)).amax(dim=1, keepdim=True)
    return F.interpolate((spread * 255 / 2).clamp(max=1), scale_factor=SCALE, mode="bilinear")


def start_at_zero(layer: nn.Module) -> None:
    """With its last layer at zero, a network with the skip starts as bicubic and learns only what that lacks."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Run a block on a seeded CPU generator, and leave the caller's random state as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def copy_of(network: Module) -> Module:
    """`deepcopy`, which by itself refuses the computed weights that `weight_norm` leaves on a layer."""
    attributes = (value for layer in network.modules() for value in vars(layer).values())
    return copy.deepcopy(network, {id(t): t.detach().clone() for t in attributes if isinstance(t, Tensor)})


def build_blank(network: Callable[[], Module]) -> Module:
    """A network to load weights into. Drawing random ones first would take longer than the loading."""

    class NotDrawing(TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return None if function in (nn.init.kaiming_uniform_, nn.init.uniform_) else function(*args, **kwargs or {})

    with seeded(0), NotDrawing():
        return network()


def view_with(network: Module, children: Mapping[str, nn.Module | None]) -> Module:
    """`network` with these children in place of its own. Everything else is shared, and `network` stays as it was."""
    view = copy.copy(network)
    view._modules = network._modules | dict(children)
    return view


def build(network: Callable[[], nn.Module], seed: int) -> nn.Module:
    with seeded(seed):
        return network()


@contextmanager
def seeded_by_name(network: nn.Module) -> Iterator[None]:
    """Layers made in this block get initial weights that depend on the seed and their own name alone.

    Two arms of a comparison then start alike in every layer that they share.
    """
    base = int(torch.randint(2**31, (), device="cpu"))
    with seeded(base):
        yield
        for name, layer in network.named_modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                torch.default_generator.manual_seed(zlib.crc32(name.encode(), base))
                layer.reset_parameters()
