"""Two ×4 super-resolution papers, AMFSR and MMSR, reproduced and put to the test."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from srlib.errors import SrlibError

if TYPE_CHECKING:
    from srlib.data.texture import tvat
    from srlib.engine.evaluation import evaluate
    from srlib.engine.recipes import Term
    from srlib.engine.upscaling import upscale
    from srlib.methods.mmsr import train_mmsr
    from srlib.methods.search import mfs
    from srlib.methods.space import Dimension
    from srlib.runs.training import train
    from srlib.weights.files import load_model, save_model

__version__ = "0.1.0"
__all__ = [
    "Dimension",
    "SrlibError",
    "Term",
    "evaluate",
    "load_model",
    "mfs",
    "save_model",
    "train",
    "train_mmsr",
    "tvat",
    "upscale",
]

# Imported on first use, because torch takes seconds to load.
_HOMES = {
    "Term": "engine.recipes",
    "evaluate": "engine.evaluation",
    "load_model": "weights.files",
    "mfs": "methods.search",
    "Dimension": "methods.space",
    "save_model": "weights.files",
    "train": "runs.training",
    "train_mmsr": "methods.mmsr",
    "tvat": "data.texture",
    "upscale": "engine.upscaling",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'srlib' has no attribute {name!r}")
    return getattr(import_module(f"srlib.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
