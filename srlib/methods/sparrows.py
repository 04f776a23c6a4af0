"""AMFSR's Eqs. 8 and 10–13: how sparrows start and move. Each row is a bird, and all chance comes in as arguments."""

import numpy as np

EPSILON = 1e-12


def tent_sequence(start: np.ndarray, nudges: np.ndarray) -> np.ndarray:
    """Eq. 8, in 0–1. Each step shifts a bit out of a float, so without `nudges` it is 0 within 54 steps."""
    sequence = [start]
    for nudge in nudges:
        z = sequence[-1]
        sequence.append((np.where(z <= 0.5, 2 * z, 2 * (1 - z)) + nudge) % 1)
    return np.array(sequence)


def produce(
    x: np.ndarray, rank: np.ndarray, iterations: int, is_safe: bool, alpha: np.ndarray, q: np.ndarray
) -> np.ndarray:
    """Eq. 10. `rank` is i, from 1 for the fittest. The safe move shrinks every coordinate towards the origin."""
    return x * np.exp(-rank / (alpha * iterations))[:, None] if is_safe else x + q[:, None]


def scrounge(
    x: np.ndarray,
    rank: np.ndarray,
    population: int,
    leader: np.ndarray,
    worst: np.ndarray,
    q: np.ndarray,
    a: np.ndarray,
) -> np.ndarray:
    """Eq. 11. `leader` is X_P, the best producer's new place. `a` holds ±1, so that A⁺ = Aᵀ / d."""
    starving = q[:, None] * np.exp((worst - x) / rank[:, None] ** 2)  # within the box, the exponent is at most 2
    following = leader + (np.abs(x - leader) * a).mean(axis=1, keepdims=True)
    return np.where(rank[:, None] > population / 2, starving, following)


def keep_watch(
    x: np.ndarray,
    fitness: np.ndarray,
    best: tuple[np.ndarray, float],
    worst: tuple[np.ndarray, float],
    beta: np.ndarray,
    k: np.ndarray,
) -> np.ndarray:
    """Eq. 12. `best` and `worst` are each a place and its fitness."""
    towards_the_best = best[0] + beta * np.abs(x - best[0])
    gap = best[1] - worst[1] + EPSILON or EPSILON  # this branch is for f_i = f_g
    away = x + k[:, None] * np.abs(x - worst[0]) / gap
    return np.where(fitness[:, None] > best[1], towards_the_best, away)


def sentinel_count(population: int, share: float, least_share: float, progress: float) -> int:
    """Eq. 13, with `progress` as t / T and `least_share` as p. At least one bird keeps watch."""
    return max(round(population * max(least_share, share * (1 - progress))), 1)
