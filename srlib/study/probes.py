"""What a measurement does with one image: score it, keep its output, or run a function from a notebook."""

import ast
import base64
import dis
import hashlib
import inspect
import pickle
import textwrap
from dataclasses import asdict, dataclass, is_dataclass
from types import CodeType, FunctionType, ModuleType
from typing import Any

import imagecodecs
import numpy as np
from torch import nn

from srlib.data.pairs import Pair
from srlib.engine.metrics import Scorer
from srlib.engine.upscaling import upscale
from srlib.errors import SrlibError
from srlib.storage import digest


@dataclass(frozen=True)
class Scores:
    metrics: tuple[str, ...]

    def __call__(self, network: nn.Module, pair: Pair) -> dict[str, float]:
        return Scorer(self.metrics)(upscale(pair.lr, network, quiet=True), pair.hr)


@dataclass(frozen=True)
class Output:
    """Keeps the square at `top`, `left` of the output, as a PNG in base64."""

    top: int
    left: int
    side: int

    def __call__(self, network: nn.Module, pair: Pair) -> dict[str, str]:
        kept = np.ascontiguousarray(self.cut(upscale(pair.lr, network, quiet=True)))
        return {"png": base64.b64encode(imagecodecs.png_encode(kept, level=9)).decode()}

    def cut(self, image: np.ndarray) -> np.ndarray:
        return image[self.top : self.top + self.side, self.left : self.left + self.side]


def decode_output(png: str) -> np.ndarray:
    return imagecodecs.png_decode(base64.b64decode(png))


def describe_probe(probe: Any) -> dict[str, Any]:
    if isinstance(probe, Scores | Output):
        return {"name": type(probe).__name__} | asdict(probe)
    if not isinstance(probe, FunctionType):
        raise SrlibError(f"a measurement takes a plain function of (network, pair), not {probe!r}")
    return {"name": probe.__name__, "fingerprint": digest(_meaning(probe, probe.__module__, set()))}


def _meaning(value: Any, home: str, seen: set[FunctionType]) -> Any:
    """A function's code without its comments, with the helpers and values that it uses from its own module."""
    value = inspect.unwrap(value) if inspect.isroutine(value) else value
    if isinstance(value, FunctionType) and value.__module__ == home and value not in seen:
        seen.add(value)
        tree = ast.parse(textwrap.dedent(inspect.getsource(value)))
        used = sorted(_global_names(value.__code__) & value.__globals__.keys())
        values = {name: value.__globals__[name] for name in used} | dict(inspect.getclosurevars(value).nonlocals)
        return [ast.unparse(tree), _meaning([values, value.__defaults__, value.__kwdefaults__], home, seen)]
    if isinstance(value, type) and value.__module__ == home:
        return _meaning({n: v for n, v in vars(value).items() if n[:2] != "__" or inspect.isfunction(v)}, home, seen)
    if isinstance(value, ModuleType | type) or inspect.isroutine(value):
        return value.__name__
    if is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if isinstance(value, dict):
        return [[str(name), _meaning(item, home, seen)] for name, item in value.items()]
    if isinstance(value, list | tuple | range):
        return [_meaning(item, home, seen) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    return hashlib.sha256(pickle.dumps(value)).hexdigest()


def _global_names(code: CodeType) -> set[str]:
    names = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    return names.union(*(_global_names(inner) for inner in code.co_consts if inspect.iscode(inner)))
