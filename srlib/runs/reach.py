"""A digest of all the code and values that a function or an object can reach, as they are loaded in this process.

It follows your own files and srlib's, and takes installed libraries by name. Comments, layout, the names of functions
and variables, and the files that they lie in do not count.
"""

import copyreg
import ctypes
import dis
import hashlib
import inspect
import re
import sys
import sysconfig
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache, cached_property, partial
from importlib import import_module
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path, PurePath
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Literal

import numpy as np
from tqdm import tqdm

from srlib.storage import CHECKOUT

Owner = Literal["user", "srlib", "library"]
# These depend on a function's layout, or on what was compiled together with it.
INCIDENTAL = {"NOP", "RESUME", "NOT_TAKEN", "PUSH_NULL", "EXTENDED_ARG"}
# Python 3.13 joins two such operations if they are on one line, with four bits for each argument.
JOINED = re.compile(r"((?:LOAD|STORE)_FAST)_((?:LOAD|STORE)_FAST)")
GLOBAL_LOADS = {"LOAD_GLOBAL", "LOAD_NAME"}


class Reach:
    """`digest` covers what `value` reaches, and `files` are the source files on the way."""

    def __init__(self, value: object, *, into_srlib: bool = True) -> None:
        self._followed = {"user", "srlib"} if into_srlib else {"user"}
        self.files: set[str] = set()
        found, waiting = hashlib.sha256(), deque([value])
        seen: dict[int, tuple[int, object]] = {}  # it holds each object, so that no other can get its id
        while waiting:
            value = waiting.popleft()
            if value is None or isinstance(value, str | bytes | int | float | complex | range):
                found.update(ascii(value).encode() + b"\0")
            elif id(value) in seen:
                found.update(b"again %d\0" % seen[id(value)][0])
            else:
                if not isinstance(value, tuple | frozenset):  # whether equal ones are shared is an accident
                    seen[id(value)] = len(seen), value
                contents = self._contents(value)
                found.update(b"holds %d\0" % len(contents))
                waiting.extend(contents)
        self.digest = found.hexdigest()[:12]

    def _contents(self, value: Any) -> list[Any]:
        if type(value) in (list, tuple):
            return [type(value).__name__, *value]
        if type(value) is dict:
            return ["dict", *value, *value.values()]
        if isinstance(value, set | frozenset):
            return ["set", *sorted(Reach(item).digest for item in value)]
        if issubclass(value if isinstance(value, type) else type(value), tqdm):  # a kernel has another kind
            return ["a progress bar"]
        if isinstance(value, ModuleType):
            return self._of_module(value)
        if isinstance(value, type):
            return self._of_class(value)
        if isinstance(value, FunctionType):
            return self._of_function(value)
        if is_a_librarys_function(value):
            return [value.__name__]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, BuiltinMethodType):
            return [value.__name__, value.__self__]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, cached_property):
            return [value.func]
        if is_routine(value) and hasattr(value, "__wrapped__"):  # a static method, or a cached function
            return [type(value), value.__wrapped__]
        return _state_of(value)

    def _of_module(self, module: ModuleType) -> list[Any]:
        if owner_of(module) not in self._followed:
            return [module.__name__]
        members = {name: getattr(module, name) for name in dir(module) if not name.startswith("__")}
        return [{n: one for n, one in members.items() if not isinstance(one, ModuleType) or owner_of(one) == "user"}]

    def _of_class(self, kind: type) -> list[Any]:
        if owner_of(kind) not in self._followed:
            return [kind.__qualname__]
        members = [(name, member) for name, member in sorted(vars(kind).items()) if not name.startswith("__annotate")]
        return [kind.__bases__, {n: member for n, member in members if n[:2] != "__" or inspect.isfunction(member)}]

    def _of_function(self, function: FunctionType) -> list[Any]:
        enclosed = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # it has no value yet
                enclosed.append(cell.cell_contents)
        if owner_of(function) not in self._followed:  # a decorator's function may still call one that is followed
            return [function.__wrapped__] if hasattr(function, "__wrapped__") else [function.__qualname__, *enclosed]
        self.files.add(function.__code__.co_filename)
        operations, paths = _read(function.__code__)
        used = [self._look_up(path, function.__globals__) for path in paths]
        return [operations, used, enclosed, function.__defaults__, function.__kwdefaults__, vars(function)]

    def _look_up(self, path: tuple[str, ...], names: Mapping[str, Any]) -> Any:
        """What a dotted name stands for, as far as it goes through modules that are followed."""
        first, *rest = path
        if first == "import":
            first, *rest = rest
            value: Any = first
            if first.startswith(".") or _owner_of_package(first.partition(".")[0]) in self._followed:
                with suppress(ImportError):
                    value = import_module(first, names.get("__package__"))
                    if rest and not hasattr(value, rest[0]):  # a package's file that nothing has imported yet
                        import_module(f"{value.__name__}.{rest[0]}")
        elif first == "__file__" and first in names:
            value = Path(names[first])  # as text, it would hold the clone's place
        else:
            value = names.get(first, first)  # or it is a built-in
        while rest and isinstance(value, ModuleType) and owner_of(value) in self._followed:
            self.files.add(getattr(value, "__file__", None) or "")
            value = getattr(value, rest.pop(0), None)
        return value


def owner_of(value: Any) -> Owner:
    """Whose a function, class or module is. A notebook's are the user's."""
    if isinstance(value, FunctionType):
        return _owner_of_file(value.__code__.co_filename)
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None) or "builtins"
    return _owner_of_package(name.partition(".")[0])


def is_routine(value: Any) -> bool:
    """Since Python 3.14 a partial passes for one, which would hide its arguments."""
    return inspect.isroutine(value) and not isinstance(value, partial)


def is_a_librarys_function(value: Any) -> bool:
    """Whether this is a method that a library offers as a function, like `random.random`. Its object's state drifts."""
    if not (is_routine(value) and hasattr(value, "__self__")):
        return False
    kind = type(value.__self__)
    homes = (sys.modules.get(name) for name in (kind.__module__, kind.__module__.partition(".")[0]))
    return owner_of(kind) == "library" and any(getattr(home, value.__name__, None) is value for home in homes)


def _owner_of_package(name: str) -> Owner:
    with suppress(ImportError, ValueError):  # a notebook has no file
        if name != "__main__" and (spec := find_spec(name)):
            return _owner_of_file(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
    return "user"


@cache
def _owner_of_file(file: str) -> Owner:
    if file.startswith(("<frozen", "frozen", "built-in")):
        return "library"
    path = Path(file)
    if path.is_absolute() and path.resolve().is_relative_to(CHECKOUT / "srlib"):
        return "srlib"
    if {"site-packages", "dist-packages"} & set(path.parts) or path.is_relative_to(sysconfig.get_path("stdlib")):
        return "library"
    return "user"


def _state_of(value: Any) -> list[Any]:
    """An object's class and state, as pickle would take them."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor) and not value.is_meta:
        known_to_numpy = torch.promote_types(value.dtype, torch.float32) if value.is_floating_point() else value.dtype
        return [str(value.dtype), value.to_dense().to(known_to_numpy).numpy(force=True)]
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()]
    if isinstance(value, PurePath):  # so that the clone can be moved
        return [str(value).removeprefix(str(CHECKOUT))]
    if isinstance(value, ctypes.CDLL):  # its state is an address
        return [type(value)]
    if is_dataclass(value) and hasattr(value, "__dict__"):
        kept = {n: v for n, v in vars(value).items() if not isinstance(getattr(type(value), n, None), cached_property)}
        return [type(value), kept]
    try:
        reduce = copyreg.dispatch_table.get(type(value))
        state = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception:  # a lock or an open file, which has nothing to compare
        return [type(value)]
    if isinstance(state, str):
        return [state]
    return [type(value), *(list(part) if isinstance(part, Iterator) else part for part in state)]


def _steps_of(code: CodeType) -> Iterator[dis.Instruction]:
    """Its instructions, the same however its lines are wrapped."""
    for step in dis.get_instructions(code):
        opname = step.opname.replace("_BORROW", "")  # whether Python 3.14 counts the reference
        if joined := JOINED.fullmatch(opname):
            for name, argument in zip(joined.groups(), divmod(step.arg or 0, 16), strict=True):
                yield step._replace(opname=name, arg=argument)
        elif opname not in INCIDENTAL:
            yield step._replace(opname=opname)


@cache
def _read(code: CodeType) -> tuple[str, list[tuple[str, ...]]]:
    """A digest of the operations, and the dotted names that they use from outside, such as ("np", "mean")."""
    steps = list(_steps_of(code))
    offsets = [step.offset for step in steps]
    assigned = {step.argval for step in steps if step.opname == "STORE_GLOBAL"}  # its own counters and caches
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    operations: list[Any] = [arguments, code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)]
    paths: list[tuple[str, ...]] = []
    for number, step in enumerate(steps):
        argument: object = step.arg
        if step.opname in GLOBAL_LOADS and step.argval not in assigned:
            attributes = takewhile(lambda later: later.opname == "LOAD_ATTR", steps[number + 1 :])
            paths.append((step.argval, *(attribute.argval for attribute in attributes)))
            argument = None
        elif step.opname == "IMPORT_NAME":
            module, members = "." * (steps[number - 2].argval or 0) + step.argval, steps[number - 1].argval
            paths += [("import", module, member) for member in members] if members else [("import", module)]
            if "." in module and steps[number + 1].opname != "IMPORT_FROM":  # `import a.b` gives all of `a`
                paths.append(("import", module.partition(".")[0]))
            argument = None
        elif step.opcode in dis.hasconst:
            constant = code.co_consts[step.arg or 0]
            argument, inner_paths = _read(constant) if isinstance(constant, CodeType) else (Reach(constant).digest, [])
            paths += inner_paths
        elif step.opcode in dis.hasname:
            argument = step.argval
        elif step.opcode in dis.hasjrel:
            argument = bisect_left(offsets, step.argval)
        operations.append((step.opname, argument))
    return hashlib.sha256(ascii(operations).encode()).hexdigest(), paths
