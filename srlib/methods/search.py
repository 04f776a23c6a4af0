"""`srlib.mfs`: minimise a function by MFS, in one call."""

import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from srlib.errors import SrlibError
from srlib.methods.flock import ALL_PARTS, Flock, Parts
from srlib.methods.space import Bounds
from srlib.runs.reach import Reach
from srlib.storage import read_json, require_same, write_json

Objective = Callable[[np.ndarray], Any]


def mfs(
    objective: Objective,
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
    The journal of another objective is refused.

    The result has scipy's `x`, `fun`, `nfev` and `nit`; every evaluation in `points` and `fitness`; what the
    failed ones raised, in `errors`; and the sparrows' `settings`.
    """
    flock = Flock(bounds, population, iterations, seed, parts)
    asked = {"population": population, "iterations": iterations, "seed": seed, "parts": asdict(parts)}
    log = _Journal(
        None if journal is None else Path(journal), asked | {"bounds": list(map(asdict, flock.space.dimensions))}
    )
    with log.kept_for(objective, vectorized):
        errors = _search(flock, objective, vectorized, executor, log)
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


def _search(
    flock: Flock, objective: Objective, vectorized: bool, executor: Executor | None, log: "_Journal"
) -> list[Exception]:
    errors: list[Exception] = []
    while flock.generations_left:
        points, start = flock.ask(), len(flock.points) * flock.population
        waiting = points[log.check(points, start) :]
        for point, value in zip(waiting, _evaluate(objective, waiting, vectorized, executor), strict=True):
            if isinstance(value, Exception):
                errors.append(value)
            log.add(point, math.nan if isinstance(value, Exception) else value)
        if len(errors) == len(log.values):  # a bug, not bad luck: say so, and remember none of it
            log.forget()
            raise errors[0]
        flock.tell(log.values[start : start + flock.population])
    return errors


def _evaluate(
    objective: Objective, points: np.ndarray, vectorized: bool, executor: Executor | None
) -> Iterator[float | Exception]:
    if not vectorized:
        return (executor.map if executor else map)(partial(_attempt, objective), points)
    values = np.asarray(objective(points.copy()) if len(points) else [], dtype=float)
    if values.shape != (len(points),):
        raise SrlibError(f"a vectorized objective must give one number for each of {len(points)} points")
    return iter(values.tolist())


def _attempt(objective: Objective, point: np.ndarray) -> float | Exception:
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
        self.objectives: list[dict[str, str]] = []  # its digests, which change if it keeps a state, such as a count
        if path and path.exists():
            stored = read_json("search", path)
            require_same(stored.get("settings", settings), settings, f"{path} is the journal of a search")
            self.points, self.values = stored["points"], stored["values"]
            self.objectives = stored.get("objectives", [])  # release 0.1.0 noted none

    @contextmanager
    def kept_for(self, objective: Objective, vectorized: bool) -> Iterator[None]:
        """Refuse another objective. If only srlib's code has changed, or nothing was noted, a few points decide."""
        if not self.path:
            yield
            return
        now = _digests(objective)
        if self.values and now not in self.objectives:
            is_edited = self.objectives and now["yours"] not in (one["yours"] for one in self.objectives)
            if is_edited or not self._agrees_with(objective, vectorized):
                raise SrlibError(
                    f"{self.path} is the journal of another objective: its code, or a value that it uses, has changed. "
                    "Undo that to resume the search, or choose another file"
                )
        self._note(now)
        try:
            yield
        finally:
            self._note(_digests(objective))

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
        self._write()

    def forget(self) -> None:
        self.points, self.values = [], []
        if self.path:
            self.path.unlink()

    def _agrees_with(self, objective: Objective, vectorized: bool) -> bool:
        """On the best point and the worst. One that disagrees with itself is noisy, and cannot be told from another."""
        finite = np.flatnonzero(np.isfinite(self.values))
        order = finite[np.argsort(np.take(self.values, finite))]
        chosen = [*order[:1], *order[1:][-1:]]

        def evaluated() -> list[float]:
            found = _evaluate(objective, np.take(self.points, chosen, axis=0), vectorized, None) if chosen else []
            return [math.nan if isinstance(value, Exception) else value for value in found]

        same = partial(np.allclose, rtol=1e-6, atol=0, equal_nan=True)
        return same(now := evaluated(), [self.values[i] for i in chosen]) or not same(now, evaluated())

    def _note(self, digests: dict[str, str]) -> None:
        if digests not in self.objectives:
            self.objectives.append(digests)
            self._write()

    def _write(self) -> None:
        if self.path and self.values:
            content = {"objectives": self.objectives, "points": self.points, "values": self.values}
            write_json("search", self.path, {"settings": self.settings} | content)


def _digests(objective: Objective) -> dict[str, str]:
    return {"yours": Reach(objective, into_srlib=False).digest, "with srlib": Reach(objective).digest}
