"""The measured time of a training step, for claims about how long training takes."""

import time
from collections.abc import Callable, Mapping, Sequence
from multiprocessing import get_context

import pandas as pd
import torch

from srlib.accel.memory import reusing_memory
from srlib.data.resize import SCALE
from srlib.devices import default_device
from srlib.engine.loop import Trainee, TrainingStep
from srlib.engine.recipes import Recipe
from srlib.networks.base import Description, build
from srlib.runs.workers import LocalExecutor

Models = Mapping[str, tuple[Description, Recipe]]


def time_training(models: Models, together: Sequence[str], rounds: int) -> pd.DataFrame:
    """The `seconds` of a step for each `model`, `stage` and `round`, with `devices` = 1.

    If there is a GPU for each of the models `together`, those are also timed while all of them run.
    """
    tables = [_time_steps(models, rounds).assign(devices=1)]
    if torch.cuda.device_count() >= len(together):
        tables.append(time_side_by_side([{name: models[name]} for name in together], rounds))
    return pd.concat(tables)


def time_side_by_side(groups: Sequence[Models], rounds: int) -> pd.DataFrame:
    with get_context("spawn").Manager() as manager, LocalExecutor(len(groups)) as workers:
        start_line = manager.Barrier(len(groups), timeout=600)
        futures = [workers.submit(_time_steps, group, rounds, start_line.wait) for group in groups]
        return pd.concat(future.result() for future in futures).assign(devices=len(groups))


def _time_steps(models: Models, rounds: int, before_each: Callable[[], object] = lambda: None) -> pd.DataFrame:
    """The models take turns, so that a slow spell of the machine falls on all alike."""
    device, rows = default_device(), []
    steps = {
        (name, number, stage): TrainingStep(Trainee(build(network, 0), 0), stage, 0, device)
        for name, (network, recipe) in models.items()
        for number, stage in enumerate((recipe.pixel, recipe.perceptual), 1)
    }
    schedule = torch.tensor([1e-3, 0.9], device=device)
    with reusing_memory():
        for round_ in range(-1, rounds):  # the first only warms up
            for (name, number, stage), take_step in steps.items():
                sides = (stage.patch, SCALE * stage.patch)
                lr, hr = (torch.rand(stage.batch, 3, side, side, device=device) for side in sides)
                before_each()
                started = time.perf_counter()
                take_step(lr, hr, *schedule)["pixel"].item()  # reading a value waits for a GPU
                seconds = time.perf_counter() - started
                rows += [{"model": name, "stage": number, "round": round_, "seconds": seconds}] * (round_ >= 0)
    return pd.DataFrame(rows)
