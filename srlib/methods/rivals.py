"""Optuna's searches, behind MFS's own kind of call, for comparisons at equal evaluations."""

from collections.abc import Callable

import numpy as np
import optuna
from scipy.optimize import OptimizeResult

from srlib.methods.space import Bounds, Space

SAMPLERS = {"random search": "RandomSampler", "TPE": "TPESampler", "CMA-ES": "CmaEsSampler"}


def rival_search(
    name: str, objective: Callable[[np.ndarray], float], bounds: Bounds, evaluations: int, seed: int
) -> OptimizeResult:
    """Minimise with that sampler at its defaults, in the same box as the sparrows."""
    space, points, values = Space(bounds), [], []

    def evaluate(trial: optuna.Trial) -> float:
        points.append(space.values(np.array([trial.suggest_float(f"x{i}", -1, 1) for i in range(len(space))])))
        values.append(float(objective(points[-1])))
        return values[-1]

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=getattr(optuna.samplers, SAMPLERS[name])(seed=seed))
    study.optimize(evaluate, n_trials=evaluations)
    best = study.best_trial.number
    return OptimizeResult(
        x=points[best], fun=values[best], nfev=len(values), points=np.array(points), fitness=np.array(values)
    )
