"""What a measurement does with one image: score it, keep its output, or run a function from a notebook."""

import ast
import base64
import dis
import inspect
import textwrap
from dataclasses import asdict, dataclass, fields, is_dataclass
from types import CodeType, FunctionType, ModuleType
from typing import Any

import imagecodecs
import numpy as np
from torch import nn

from srlib.data.pairs import Pair
from srlib.data.resize import SCALE
from srlib.data.texture import vsp
from srlib.engine.metrics import Scorer
from srlib.engine.upscaling import upscale
from srlib.errors import SrlibError
from srlib.reach import Reach, is_a_librarys_function, owner_of
from srlib.storage import digest


@dataclass(frozen=True)
class Scores:
    metrics: tuple[str, ...]

    def __call__(self, network: nn.Module, pair: Pair) -> dict[str, float]:
        return Scorer(self.metrics)(upscale(pair.lr, network, quiet=True), pair.hr)


@dataclass(frozen=True)
class Output:
    """Keeps a square of the output, or of the reference: the one at `corner`, or else the one with the most texture."""

    side: int
    corner: tuple[int, int] | None = None
    of_reference: bool = False

    def __call__(self, network: nn.Module, pair: Pair) -> dict[str, str]:
        top, left = self.corner or busiest_corner(pair.lr, self.side // SCALE) * SCALE
        image = pair.hr if self.of_reference else upscale(pair.lr, network, quiet=True)
        return {"png": encode_picture(image[top : top + self.side, left : left + self.side])}


def busiest_corner(lr: np.ndarray, side: int) -> np.ndarray:
    """The top and left of the square with the largest sum of √VSP. The root lets texture outweigh one hard edge."""
    sums = np.sqrt(vsp(lr))
    for axis in (0, 1):
        sums = np.lib.stride_tricks.sliding_window_view(sums, min(side, sums.shape[axis]), axis).sum(axis=-1)
    return np.array(np.unravel_index(sums.argmax(), sums.shape))


def encode_picture(pixels: np.ndarray) -> str:
    """uint8 pixels as a PNG in base64, for a column named `png`."""
    return base64.b64encode(imagecodecs.png_encode(np.ascontiguousarray(pixels), level=9)).decode()


def decode_picture(png: str) -> np.ndarray:
    return imagecodecs.png_decode(base64.b64decode(png))


def describe_probe(probe: Any) -> dict[str, Any]:
    return (
        {"name": type(probe).__name__} | asdict(probe)
        if isinstance(probe, Scores | Output)
        else describe_function(probe)
    )


def describe_function(function: Any, *arguments: Any) -> dict[str, Any]:
    """For a job's key. It leaves out the code of srlib's helpers, so that published records outlive edits to those."""
    if not callable(function):
        raise SrlibError(f"a study takes a function here, not {function!r}")
    home = function.__module__ if isinstance(function, FunctionType) else ""
    return {
        "name": getattr(function, "__name__", type(function).__name__),
        "fingerprint": digest(_meaning([function, arguments], home, set())),
    }


def _syntax(node: Any) -> Any:
    """A syntax tree without its empty fields, which differ between versions of Python."""
    if isinstance(node, ast.AST):
        return [type(node).__name__, {name: _syntax(v) for name, v in ast.iter_fields(node) if v not in (None, [])}]
    return [_syntax(item) for item in node] if isinstance(node, list) else repr(node)


def _meaning(value: Any, home: str, seen: set[FunctionType]) -> Any:
    """A function's code without its comments, with the helpers and values that it uses from its own module."""
    value = inspect.unwrap(value) if inspect.isroutine(value) else value
    if isinstance(value, FunctionType) and value.__module__ == home and value not in seen:
        seen.add(value)
        tree = ast.parse(textwrap.dedent(inspect.getsource(value)))
        used = sorted(_global_names(value.__code__) & value.__globals__.keys())
        values = {name: value.__globals__[name] for name in used} | dict(inspect.getclosurevars(value).nonlocals)
        return [_syntax(tree), _meaning([values, value.__defaults__, value.__kwdefaults__], home, seen)]
    if isinstance(value, type) and value.__module__ == home:
        return _meaning({n: v for n, v in vars(value).items() if n[:2] != "__" or inspect.isfunction(v)}, home, seen)
    if isinstance(value, ModuleType | type) or (inspect.isroutine(value) and _has_a_telling_name(value, seen)):
        return value.__name__
    if is_dataclass(value) and not isinstance(value, type):
        value = {"class": type(value).__name__} | {field.name: getattr(value, field.name) for field in fields(value)}
        if not value.get("divide_trunk"):  # a newer option that is off must not change the keys of stored runs
            value.pop("divide_trunk", None)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return [[str(name), _meaning(item, home, seen)] for name, item in value.items()]
    if isinstance(value, list | tuple | range):
        return [_meaning(item, home, seen) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    return Reach(value, into_srlib=False).digest


def _has_a_telling_name(routine: Any, seen: set[FunctionType]) -> bool:
    """Two closures, two objects' methods, or functions of two of the user's files can share a name."""
    if isinstance(routine, FunctionType):
        return routine in seen or (owner_of(routine) != "user" and not routine.__closure__)
    bound_to = getattr(routine, "__self__", None)
    return bound_to is None or isinstance(bound_to, ModuleType) or is_a_librarys_function(routine)


def _global_names(code: CodeType) -> set[str]:
    names = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    return names.union(*(_global_names(inner) for inner in code.co_consts if inspect.iscode(inner)))
