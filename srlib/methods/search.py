"""`srlib.mfs`: minimise a function by MFS, in one call."""

import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from srlib.errors import SrlibError
from srlib.methods.flock import ALL_PARTS, Flock, Parts
from srlib.methods.space import Bounds
from srlib.storage import read_json, require_same, write_json


def mfs(
    objective: Callable[[np.ndarray], Any],
    bounds: Bounds,
    population: int = 20,
    iterations: int = 10,
    seed: int = 0,
    *,
    parts: Parts = ALL_PARTS,
    vectorized: bool = False,
    executor: Executor | None = None,
    journal: str | os.PathLike[str] | None = None,
) -> OptimizeResult:
    """Minimise `objective(x)` in exactly `population × iterations` evaluations.

    Each bound is `(low, high)` or a `Dimension`. A generation is spread over `executor`, or, if `vectorized`, given
    to the objective at once, one point a row. An evaluation that raises or is not finite never wins.
    With a `journal` file, an interrupted search goes on without evaluating anything twice.

    The result has scipy's `x`, `fun`, `nfev` and `nit`; every evaluation in `points` and `fitness`; what the
    failed ones raised, in `errors`; and the sparrows' `settings`.
    """
    flock = Flock(bounds, population, iterations, seed, parts)
    asked = {"population": population, "iterations": iterations, "seed": seed, "parts": asdict(parts)}
    log = _Journal(
        None if journal is None else Path(journal), asked | {"bounds": list(map(asdict, flock.space.dimensions))}
    )
    errors: list[Exception] = []
    while flock.generations_left:
        points, start = flock.ask(), len(flock.points) * population
        waiting = points[log.check(points, start) :]
        for point, value in zip(waiting, _evaluate(objective, waiting, vectorized, executor), strict=True):
            if isinstance(value, Exception):
                errors.append(value)
            log.add(point, math.nan if isinstance(value, Exception) else value)
        if len(errors) == len(log.values):  # a bug, not bad luck: say so, and remember none of it
            log.forget()
            raise errors[0]
        flock.tell(log.values[start : start + population])
    x, fun = flock.best()
    every = {"points": np.concatenate(flock.points), "fitness": np.concatenate(flock.fitness)}
    return OptimizeResult(
        x=x,
        fun=fun,
        nfev=len(every["fitness"]),
        nit=iterations,
        errors=errors,
        settings=asdict(flock.settings),
        **every,
    )


def _evaluate(
    objective: Callable[[np.ndarray], Any], points: np.ndarray, vectorized: bool, executor: Executor | None
) -> Iterator[float | Exception]:
    if not vectorized:
        return (executor.map if executor else map)(partial(_attempt, objective), points)
    values = np.asarray(objective(points.copy()) if len(points) else [], dtype=float)
    if values.shape != (len(points),):
        raise SrlibError(f"a vectorized objective must give one number for each of {len(points)} points")
    return iter(values.tolist())


def _attempt(objective: Callable[[np.ndarray], Any], point: np.ndarray) -> float | Exception:
    try:
        return float(objective(point.copy()))
    except Exception as error:
        return error


class _Journal:
    """Every evaluation so far, in order, kept in a file if there is one."""

    def __init__(self, path: Path | None, settings: dict[str, Any]) -> None:
        self.path, self.settings = path, settings
        self.points: list[list[float]] = []
        self.values: list[float] = []
        if path and path.exists():
            stored = read_json("search", path)
            require_same(stored.get("settings", settings), settings, f"{path} is the journal of a search")
            self.points, self.values = stored["points"], stored["values"]

    def check(self, generation: np.ndarray, start: int) -> int:
        """How many of this generation's points are already evaluated."""
        known = np.array(self.points[start : start + len(generation)])
        asked = generation[: len(known)]
        if len(known) and not (known.shape == asked.shape and np.allclose(known, asked, rtol=1e-9, atol=0)):
            raise SrlibError(f"{self.path} is the journal of a search with other bounds, sizes, parts or seed")
        return len(known)

    def add(self, point: np.ndarray, value: float) -> None:
        self.points.append(point.tolist())
        self.values.append(value)
        if self.path:
            write_json("search", self.path, {"settings": self.settings, "points": self.points, "values": self.values})

    def forget(self) -> None:
        if self.path:
            self.path.unlink()
