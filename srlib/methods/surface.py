"""A response surface: a cheap, smooth stand-in for a costly objective, fitted to its real evaluations."""

from itertools import product

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from srlib.errors import SrlibError
from srlib.methods.space import Bounds, Space

LENGTHS, NOISES = (0.5, 1.0, 2.0, 4.0), (1e-3, 1e-2, 1e-1, 1.0, 10.0)
FOLDS = 5


class Surface:
    """The mean of a Gaussian process over the search box, with the length and noise that leave-one-out prefers.

    Evaluations that failed are left out.
    """

    def __init__(self, bounds: Bounds, points: ArrayLike, values: ArrayLike) -> None:
        self.bounds, self.space, finite = bounds, Space(bounds), np.isfinite(np.asarray(values, dtype=float))
        self.points, self.values = np.asarray(points, dtype=float)[finite], np.asarray(values, dtype=float)[finite]
        if len(self.values) < 2:
            raise SrlibError("a response surface needs at least two evaluations that did not fail")
        self._places, self._mean = self.space.positions(self.points), self.values.mean()
        fits = []
        for length, noise in product(LENGTHS, NOISES):
            inverse = np.linalg.inv(self._kernel(self._places, length) + noise * np.eye(len(self.values)))
            weights = inverse @ (self.values - self._mean)
            fits.append((np.mean((weights / inverse.diagonal()) ** 2), length, weights))
        _, self._length, self._weights = min(fits, key=lambda fit: fit[0])

    def __call__(self, points: np.ndarray) -> np.ndarray:
        places = self.space.positions(np.atleast_2d(points))
        return (self._mean + self._kernel(places, self._length) @ self._weights).reshape(np.shape(points)[:-1])

    def held_out_error(self) -> float:
        """The RMS error on points that took no part in a fit. Repeats of one point are held out together."""
        fold = np.unique(self.points, axis=0, return_inverse=True)[1].ravel() % FOLDS
        errors = [
            Surface(self.bounds, self.points[fold != out], self.values[fold != out])(self.points[fold == out])
            - self.values[fold == out]
            for out in np.unique(fold)
        ]
        return float(np.sqrt(np.mean(np.concatenate(errors) ** 2)))

    def _kernel(self, places: np.ndarray, length: float) -> np.ndarray:
        return np.exp(-cdist(places, self._places, "sqeuclidean") / (2 * length**2))
