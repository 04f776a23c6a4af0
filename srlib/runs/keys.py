"""What a job's key says of a network, a loss or a function, so that editing one of your own makes another job."""

import ast
import dis
import hashlib
import inspect
import textwrap
from collections.abc import Callable
from dataclasses import asdict, fields, is_dataclass
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from srlib.data.resize import SCALE
from srlib.devices import default_device
from srlib.engine.losses import OwnTerm
from srlib.engine.recipes import Stage, Term
from srlib.errors import SrlibError
from srlib.networks import PRESETS
from srlib.networks.base import Description, copy_of, require_scale, seeded
from srlib.runs.reach import Reach, is_a_librarys_function, is_routine, owner_of
from srlib.storage import digest, settings_of

# Options that release 0.1.0 lacked. While they are off, they stay out of keys, so that its runs are still found.
LATER_OPTIONS = {
    **dict.fromkeys(("divide_trunk", "empty_edge", "smooth_start", "steadies_peers", "whitens"), False),
    **dict.fromkeys(("damage", "lr", "rank", "branch"), None),
    "own": (),
    "sizes": (),
    "colour": 0.0,
    "pixel_range": 1,
    "draws": 1,
}
LATER_PRESETS = ("eusr", "ppon", "cx", "ranksrgan")  # likewise, for a probe that reads `PRESETS`


def without_later_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if not _is_off(name, value)}


def describe_network(network: Description | nn.Module, with_weights: bool = True) -> dict[str, Any]:
    """A built-in description as plain data, or a module's class and fingerprint."""
    if isinstance(network, nn.Module):
        return {"class": type(network).__name__, "fingerprint": fingerprint(network, with_weights)}
    options = without_later_options(asdict(network))
    if not options.get("flat_gate"):
        options.pop("flat_gate", None)
    return {"class": type(network).__name__} | options


def describe_stage(stage: Stage) -> dict[str, Any]:
    """Its settings that are not the defaults, with a fingerprint for each term of your own."""
    settings = settings_of(stage)
    if stage.loss.own:
        settings["loss"]["own"] = {
            term.name: {"weight": term.weight, "fingerprint": _fingerprint_of_term(term, SCALE * stage.patch)}
            for term in stage.loss.own
        }
    return settings


def fingerprint(network: nn.Module, with_weights: bool = True) -> str:
    """Covers the weights, and every operation of a forward pass in training and in evaluation."""
    network = copy_of(network).cpu()
    found = hashlib.sha256(repr([parameter.requires_grad for parameter in network.parameters()]).encode())
    for name, tensor in network.state_dict().items():
        found.update(
            name.encode() + (tensor.float().numpy().tobytes() if with_weights else repr(tensor.shape).encode())
        )
    for training in (True, False):
        with seeded(0), torch.no_grad():
            probe = torch.rand(2, 3, 16, 16)
            network.train(training)
            found.update(_operations(lambda lr: require_scale(lr, network(lr)), probe))
    return found.hexdigest()[:12]


def _fingerprint_of_term(term: Term, side: int) -> str:
    device = default_device()  # a function may hold tensors there
    own = OwnTerm(term, device)
    with seeded(0), torch.no_grad():
        sr, hr = torch.rand(2, 2, 3, side, side).to(device)
        return hashlib.sha256(_operations(lambda sr, hr: own(sr, hr), sr, hr)).hexdigest()[:12]


def _operations(function: Callable[..., Tensor], *inputs: Tensor) -> bytes:
    """What it does to these inputs. Source text would miss its helpers and globals, and change with its comments."""
    from torch.fx.experimental.proxy_tensor import make_fx

    # Before dispatch, the operations are the function's own, and do not change with torch's version.
    graph = make_fx(function, pre_dispatch=True, _error_on_data_dependent_ops=False)(*inputs)
    constants = graph.buffers()  # tensors that it reads without owning them
    return graph.code.encode() + b"".join(constant.float().numpy(force=True).tobytes() for constant in constants)


def _is_off(name: str, value: object) -> bool:
    """A dataclass of the user's may have a field of the same name, of any type."""
    return name in LATER_OPTIONS and type(value) is type(LATER_OPTIONS[name]) and value == LATER_OPTIONS[name]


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
    value = inspect.unwrap(value) if is_routine(value) else value
    if isinstance(value, FunctionType) and value.__module__ == home and value not in seen:
        seen.add(value)
        tree = ast.parse(textwrap.dedent(inspect.getsource(value)))
        used = sorted(_global_names(value.__code__) & value.__globals__.keys())
        values = {name: value.__globals__[name] for name in used} | dict(inspect.getclosurevars(value).nonlocals)
        return [_syntax(tree), _meaning([values, value.__defaults__, value.__kwdefaults__], home, seen)]
    if isinstance(value, type) and value.__module__ == home:
        return _meaning({n: v for n, v in vars(value).items() if n[:2] != "__" or inspect.isfunction(v)}, home, seen)
    if isinstance(value, ModuleType | type) or (is_routine(value) and _has_a_telling_name(value, seen)):
        return value.__name__
    if is_dataclass(value) and not isinstance(value, type):
        options = {field.name: getattr(value, field.name) for field in fields(value)}
        value = {"class": type(value).__name__} | without_later_options(options)
    if value is PRESETS:
        value = {name: preset for name, preset in PRESETS.items() if name not in LATER_PRESETS}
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
