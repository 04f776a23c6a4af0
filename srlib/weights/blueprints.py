"""A built-in network as plain data, and back. This is what lets a weights file load by itself."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from srlib.data.routing import Router
from srlib.errors import SrlibError
from srlib.networks import PRESETS
from srlib.networks.base import build_blank, is_built_in
from srlib.networks.mmsr import MMSR
from srlib.networks.modules import Bicubic
from srlib.networks.photo import Photo
from srlib.networks.routed import RoutedMFSR

DESCRIPTIONS = {kind.__name__: kind for kind in (*map(type, PRESETS.values()), RoutedMFSR, Photo)}


def blueprint(model: Any) -> dict[str, Any] | None:
    """None for a module of the user's."""
    if type(model) is MMSR:
        models = [blueprint(member) for member in model.models]
        return {"network": "MMSR", "config": asdict(model.router), "models": models}
    if type(model) is Bicubic:
        return {"network": "Bicubic"}
    return {"network": type(model.config).__name__, "config": asdict(model.config)} if is_built_in(model) else None


def is_complete(stored: object) -> bool:
    """Whether it holds no module of the user's."""
    if not (isinstance(stored, dict) and "network" in stored):
        return False
    members = stored.get("models")
    return not isinstance(members, list) or all(map(is_complete, members))


def require_alike(stored: Any, given: dict[str, Any] | None, path: Path) -> None:
    """Tensors can fit a network that computes something else, such as one without the skip."""
    if not (given and isinstance(stored, dict) and stored.get("network") == given["network"]):
        return
    config = {"divide_trunk": False, "empty_edge": False} | stored.get("config", {})  # older files had these off
    for name, value in json.loads(json.dumps(given.get("config", {}), default=int)).items():
        if (saved := config.get(name, value)) != value and name not in ("overlap", "shuffle", "smooth_start"):
            raise SrlibError(f"{path}: its {given['network']} has {name}={saved}, and the module has {name}={value}")
    for members in zip(stored.get("models", ()), given.get("models", ()), strict=False):
        require_alike(*members, path)


def blank_for(stored: dict[str, Any], tensors: dict[str, Tensor], path: Path) -> nn.Module:
    """The network that a file's header describes. A header cannot claim more memory than the file's tensors have."""
    try:
        if _least_values(stored) > sum(tensor.numel() for tensor in tensors.values()):
            raise ValueError("it is larger than the tensors in the file")
        return build_blank(lambda: _build(stored))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise SrlibError(f"{path}: its header describes no network that srlib can build ({error})") from None


def _build(stored: dict[str, Any]) -> nn.Module:
    if stored["network"] == "MMSR":
        return MMSR(map(_build, stored["models"]), Router(**stored["config"]))
    return Bicubic() if stored["network"] == "Bicubic" else DESCRIPTIONS[stored["network"]](**stored["config"])()


def _least_values(stored: dict[str, Any]) -> int:
    """Every block has a 3×3 conv from the network's width to itself."""
    if stored["network"] == "MMSR":
        return sum(map(_least_values, stored["models"]))
    return 9 * int(stored["config"]["blocks"]) * int(stored["config"]["width"]) ** 2 if "config" in stored else 0
