"""pyiqa's metrics by their names, with pyiqa's own settings and weights."""

import io
import logging
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache
from importlib.util import find_spec
from typing import Any, Literal

import torch
from torch import Tensor

from srlib.devices import is_out_of_memory
from srlib.errors import SrlibError, in_one_line
from srlib.networks.base import seeded

# By pyiqa's class. These give no score for a picture by itself.
REFUSED = {
    "FID": "judges a whole set at once",
    "InceptionScore": "judges a whole set at once",
    "CLIPScore": "compares a picture with a caption",
}


def require_installed() -> None:
    if not (find_spec("pyiqa") and find_spec("lpips")):
        raise SrlibError('scoring needs pyiqa and lpips: pip install ".[metrics]" in a clone of srlib')


def names() -> dict[str, str]:
    """pyiqa's spelling of each name, by its lower case."""
    return {name.lower(): name for name in _configurations()}


def better(name: str) -> Literal["higher", "lower"]:
    if name == "dmm":  # a distance, which pyiqa does not mark as one
        return "lower"
    return "lower" if _configurations()[name].get("lower_better") else "higher"


def needs_reference(name: str) -> bool:
    return _configurations()[name]["metric_mode"] == "FR"


def require_per_image(name: str) -> None:
    reason = REFUSED.get(_configurations()[name]["metric_opts"]["type"])
    if name == "fgresq_pair":
        reason = "ranks two outputs against each other"
    if reason:
        raise SrlibError(f"{name} {reason}, and srlib scores one picture at a time: call pyiqa itself for it")


@cache
def load(name: str, device: torch.device) -> Callable[..., Tensor]:
    """pyiqa downloads the weights on first use."""
    from pyiqa import create_metric
    from pyiqa.utils import get_root_logger

    get_root_logger().setLevel(logging.WARNING)
    try:
        with redirect_stdout(io.StringIO()), seeded(0):  # its remarks would land in our tables
            return create_metric(name, device=device).net  # the wrapper round it would turn TF32 back on
    except Exception as error:  # its downloaders and readers share no kind of error
        if is_out_of_memory(error):
            raise SrlibError(f"loading {name} ran out of memory") from None
        raise SrlibError(f"pyiqa could not load {name} or download its weights: {in_one_line(error)}") from error


def _configurations() -> dict[str, Any]:
    require_installed()
    from pyiqa.default_model_configs import DEFAULT_CONFIGS

    return DEFAULT_CONFIGS
