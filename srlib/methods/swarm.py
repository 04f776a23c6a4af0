"""Particle swarm optimisation, which MFS uses to set the sparrows' own settings."""

from collections.abc import Callable

import numpy as np

INERTIA, PULL = 0.7298, 1.49618  # Clerc and Kennedy's constriction


def particle_swarm(
    objective: Callable[[np.ndarray], float], start: np.ndarray, rounds: int, rng: np.random.Generator
) -> np.ndarray:
    """The best place in [−1, 1] that particles from `start`, one a row, find in `rounds` evaluations each."""
    places, speeds = start, np.zeros_like(start)
    best_places, best_values = start.copy(), np.full(len(start), np.inf)
    for _ in range(rounds):
        values = np.array([objective(place) for place in places])
        better = values < best_values
        best_places[better], best_values[better] = places[better], values[better]
        own, shared = PULL * rng.random((2, *start.shape))
        speeds = INERTIA * speeds + own * (best_places - places) + shared * (best_places[best_values.argmin()] - places)
        places = (places + speeds).clip(-1, 1)
    return best_places[best_values.argmin()]
