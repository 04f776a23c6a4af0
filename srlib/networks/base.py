"""What every built-in network has: a frozen description, and a split between low and high resolution."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from torch import Tensor, nn

from srlib.errors import require_count


@dataclass(frozen=True)
class Description:
    """Calling it builds the network. `skip` adds the bicubic enlargement to the output and starts the last layer at
    zero. It belongs to the `fast` recipe, not to the papers."""

    blocks: int
    width: int = 64
    _: KW_ONLY
    skip: bool = False

    def __post_init__(self) -> None:
        require_count("blocks", self.blocks)
        require_count("width", self.width, 2)

    def __call__(self) -> "Generator":
        raise NotImplementedError


class Generator(nn.Module):
    config: Any
    trunk: nn.Sequential  # of `config.blocks` blocks
    reach = 3  # how far `reconstruct` sees, in LR pixels

    def forward(self, image: Tensor) -> Tensor:
        return self.reconstruct(self.encode(image))

    def encode(self, image: Tensor) -> dict[str, Tensor]:
        """All the work at low resolution: the maps that `reconstruct` enlarges."""
        raise NotImplementedError

    def reconstruct(self, maps: dict[str, Tensor]) -> Tensor:
        raise NotImplementedError


def is_built_in(network: nn.Module) -> bool:
    """Whether its `config` says all that it computes. That of a subclass of yours may not."""
    return isinstance(network, Generator) and type(network).__module__.startswith("srlib.")
