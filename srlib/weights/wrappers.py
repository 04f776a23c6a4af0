"""Finding a network inside its trainer's wrappers: DataParallel, torch.compile, or a module that holds several."""

import re
import sys
from pathlib import Path

from torch import Tensor, nn

from srlib.errors import SrlibError, some_of

DEEPEST_PREFIX = 3  # as in state_dict.model.generator.
AVERAGED = re.compile(r"(?<![a-z])ema(?![a-z])", re.I)


def unwrapped(model: nn.Module) -> nn.Module:
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    compiled = model._modules.get("_orig_mod")
    return model if compiled is None else unwrapped(compiled)


def plain_name(name: str) -> str:
    """A tensor's name without what torch.compile put into it, and DataParallel before it."""
    return re.sub(r"^(module\.)+", "", name.replace("_orig_mod.", ""))


def networks_in(tensors: dict[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    """Each group of tensors that could be a network, under plain names, by its prefix. Outer ones come first."""
    groups: dict[str, dict[str, Tensor]] = {}
    for depth in range(DEEPEST_PREFIX + 1):
        for name, tensor in tensors.items():
            *parts, rest = plain_name(name).split(".", depth)
            if len(parts) == depth and not any(part.isdigit() for part in parts):  # a numbered layer is no network
                groups.setdefault("".join(f"{part}." for part in parts), {})[plain_name(rest)] = tensor
    return groups


def the_one_meant(prefixes: list[str], tensors: dict[str, Tensor], path: Path) -> str:
    """Of the prefixes under which a network was found, the only one, or that of the averaged weights."""
    found = [
        prefix for prefix in prefixes if not any(prefix.startswith(outer) for outer in prefixes if outer != prefix)
    ]
    meant = [prefix for prefix in found if AVERAGED.search(prefix)] or found
    if len(meant) > 1:
        names = some_of([prefix.rstrip(".") for prefix in meant])
        raise SrlibError(f"{path}: holds several networks ({names}); save the one that you want by itself")
    [prefix] = meant
    if left_out := sum(not plain_name(name).startswith(prefix) for name in tensors):
        print(f"srlib: {path}: using {prefix.rstrip('.')}, and not the {left_out} tensors beside it", file=sys.stderr)
    return prefix
