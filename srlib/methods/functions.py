"""Cheap test functions over the box [−1, 1], each with its least value, 0, at `shift`.

Sparrow search is drawn to the origin, and adds the same step to every coordinate. So a fair test puts the optimum
elsewhere, at a different place in each coordinate.
"""

from collections.abc import Callable

import numpy as np

Function = Callable[[np.ndarray], np.ndarray]


def _rosenbrock(x: np.ndarray) -> np.ndarray:
    z = 2 * x + 1
    return (100 * (z[..., 1:] - z[..., :-1] ** 2) ** 2).sum(axis=-1) + ((1 - z) ** 2).sum(axis=-1)


def _rastrigin(x: np.ndarray) -> np.ndarray:
    z = 5.12 * x
    return (z**2 + 10 - 10 * np.cos(2 * np.pi * z)).sum(axis=-1)


def _ackley(x: np.ndarray) -> np.ndarray:
    z = 32 * x
    return 20 - 20 * np.exp(-0.2 * np.sqrt((z**2).mean(axis=-1))) + np.e - np.exp(np.cos(2 * np.pi * z).mean(axis=-1))


def _griewank(x: np.ndarray) -> np.ndarray:
    z = 600 * x
    return 1 + (z**2).sum(axis=-1) / 4000 - np.cos(z / np.sqrt(1 + np.arange(x.shape[-1]))).prod(axis=-1)


FOR_TESTING: dict[str, Function] = {
    "sphere": lambda x: (x**2).sum(axis=-1),
    "Rosenbrock": _rosenbrock,
    "Rastrigin": _rastrigin,
}
# PSO tunes the sparrows on these, so that it is never tested on what it was tuned on.
FOR_TUNING: dict[str, Function] = {
    "Schwefel 1.2": lambda x: (x.cumsum(axis=-1) ** 2).sum(axis=-1),
    "Ackley": _ackley,
    "Griewank": _griewank,
}


def shifted(function: Function, shift: np.ndarray) -> Function:
    return lambda x: function(x - shift)


def random_shift(dimensions: int, rng: np.random.Generator) -> np.ndarray:
    return rng.uniform(-0.8, 0.8, dimensions)
