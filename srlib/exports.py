"""How `srlib` and `srlib.study` offer names without loading them: torch takes seconds, and may not be installed yet."""

import ast
import inspect
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any


def on_first_use(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """A package's `__getattr__`, `__dir__` and `__all__`, for the imports under its `if TYPE_CHECKING`.

    Editors and mypy read those same lines, so a name is listed in one place.
    """
    source = ast.parse(inspect.getsource(sys.modules[package]))
    [imports] = [statement.body for statement in source.body if isinstance(statement, ast.If)]
    homes = {name.name: line.module for line in imports if isinstance(line, ast.ImportFrom) for name in line.names}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if homes[name] == package:
            return import_module(f"{package}.{name}")
        return getattr(import_module(str(homes[name])), name)

    return find, lambda: sorted(homes), sorted(homes)
