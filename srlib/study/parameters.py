"""What a notebook's parameters may be, so that a wrong one is refused before any work."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from srlib.data.sets import EMBEDDED, PUBLISHED, ImageSet
from srlib.errors import SrlibError
from srlib.methods.mmsr import X_Y


@dataclass(frozen=True)
class Kind:
    words: str
    admits: Callable[[Any], object]

    def require(self, name: str, value: object) -> None:
        if not self.admits(value):
            raise SrlibError(f"{name} must be {self.words}, not {value!r}")

    def or_none(self) -> "Kind":
        return Kind(f"{self.words}, or None", lambda value: value is None or self.admits(value))


def whole(least: int = 1, most: float = math.inf) -> Kind:
    span = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
    return Kind(f"a whole number {span}", lambda value: _is_a(Integral, value) and least <= value <= most)


def above(least: float) -> Kind:
    return Kind(f"a number above {least:g}", lambda value: _is_a(Real, value) and least < value < math.inf)


def list_of(item: Kind, least: int = 0, most: float = math.inf) -> Kind:
    if least == most:
        length = f" of {least}"
    elif most < math.inf:
        length = f" of {least} to {most}"
    else:
        length = f" of {least} or more" if least else ""
    return Kind(
        f"a list{length}, each {item.words}",
        lambda value: (
            isinstance(value, list | tuple | range) and least <= len(value) <= most and all(map(item.admits, value))
        ),
    )


def rising(items: Kind) -> Kind:
    return Kind(
        f"{items.words}, in rising order", lambda value: items.admits(value) and all(a < b for a, b in pairwise(value))
    )


def _is_a(kind: type, value: object) -> bool:
    """Python counts True and False as numbers."""
    return isinstance(value, kind) and not isinstance(value, bool)


def _is_model(value: object) -> bool:
    found = X_Y.fullmatch(value) if isinstance(value, str) else None
    return bool(found and int(found[1]) >= 1 and 1 <= int(found[2]) <= 8)


def _is_set(source: str) -> bool:
    return source in PUBLISHED or source in EMBEDDED or Path(source).is_dir()


def _exists(value: object) -> bool:
    return isinstance(value, str | os.PathLike) and Path(value).expanduser().exists()


MODEL = Kind("a name like '4-6': one block or more, and 1 to 8 convs", _is_model)
_SET = Kind(
    "a set's name or a folder that exists",
    lambda value: isinstance(value, str | os.PathLike | ImageSet) and _is_set(ImageSet.of(value).source),
)
SETS = Kind(
    f"{_SET.words}, or a list of those",
    lambda value: (isinstance(value, str) and _SET.admits(value)) or list_of(_SET, 1).admits(value),
)
NAMED_PATHS = Kind(
    "a dict from names to files or folders that exist",
    lambda value: isinstance(value, dict) and all(isinstance(k, str) and _exists(v) for k, v in value.items()),
)
