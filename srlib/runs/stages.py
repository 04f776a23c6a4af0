"""Running one stage: the loop of `engine/loop.py`, with a learning curve, checkpoints, and a way to stop."""

import math
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from srlib.accel.crowding import FittedThreads
from srlib.accel.memory import reusing_memory
from srlib.data.pairs import Pair
from srlib.data.patches import Patches
from srlib.engine.health import diagnose, vgg_distance, watch
from srlib.engine.loop import Trainee, TrainingStep, draw_batch, train_stage
from srlib.engine.recipes import Stage
from srlib.errors import SrlibError
from srlib.networks.base import copy_of
from srlib.runs.ahead import damaged_ahead, spare_cores
from srlib.runs.drive import saving_seconds
from srlib.runs.interruption import Interruption
from srlib.runs.keys import describe_stage
from srlib.runs.staleness import Code, changed, notes_on
from srlib.runs.watching import Watcher
from srlib.storage import require_same
from srlib.weights.blueprints import blueprint
from srlib.weights.checkpoints import load_checkpoint, save_checkpoint

CHECKPOINT_SECONDS = 30.0


@dataclass(frozen=True)
class Outcome:
    """How a stage ended. A point of `curve` has the step, each loss term since the last point, and `watch`."""

    status: str
    reason: str
    curve: list[dict[str, float]]
    gradient_norms: dict[str, float]
    seconds: float
    precision: str


class _Diverged(Exception):
    """Ends the loop, and leaves the last good checkpoint as it is."""


def run_stage(
    trainee: Trainee,
    stage: Stage,
    patches: Patches,
    watched: list[Pair],
    *,
    seed: int,
    device: torch.device,
    checkpoint: Path | None,
    identity: dict[str, Any],
    code: Sequence[Code] = (),
    watcher: Watcher | None = None,
    shared: Path | None = None,
) -> Outcome:
    """Train, or go on from `checkpoint` if it was made with the same settings, `identity` and `code`.

    `trainee` ends with its averaged weights. A stop signal waits for the step's end and a checkpoint.
    `shared` is a folder for work that other runs on the same batches can use.
    """
    take_step, norms = TrainingStep(trainee, stage, seed, device), {}
    if shared:
        take_step.speed.share_maps(take_step.objective, shared)
    settings = identity | describe_stage(stage) | {"seed": seed}
    progress = StageProgress(take_step, watched, checkpoint, settings, code, watcher or Watcher())
    with (
        torch.random.fork_rng(devices=[device] if device.type == "cuda" else []),
        torch.enable_grad(),
        reusing_memory(),
        take_step.speed.whole_stage(patches),
        closing(progress.threads),
        progress.interruption,
        suppress(_Diverged),
    ):
        progress.begin()
        steps_left = range(progress.steps_done, stage.steps)
        with damaged_ahead(patches, stage, seed, steps_left, spare_cores(device)) as prepared:
            train_stage(take_step, prepared, seed, progress)
        if stage.loss.perceptual:
            norms = take_step.gradient_norms(*draw_batch(patches, stage, seed, stage.steps, device))
        trainee.load_state_dict(take_step.average.module.state_dict())
        trainee.eval()
    curve, precision = progress.curve, str(take_step.speed.precision).removeprefix("torch.")
    best = max(curve, key=lambda point: point["rgb_psnr"])  # without the skip, even a ruined run beats its step 0
    return Outcome(*diagnose(best, curve[-1]), curve, norms, progress.seconds, precision)


class StageProgress:
    """What the loop reports to. It starts from the checkpoint, if there is one."""

    def __init__(
        self,
        take_step: TrainingStep,
        watched: list[Pair],
        checkpoint: Path | None,
        settings: dict[str, Any],
        code: Sequence[Code],
        watcher: Watcher,
    ) -> None:
        self.take_step, self.watched, self.watcher = take_step, watched, watcher
        self.checkpoint, self.settings, self.interruption = checkpoint, settings, Interruption()
        self.threads = FittedThreads(take_step.device)
        self.steps_done, self.seconds = 0, 0.0
        self.curve: list[dict[str, float]] = []
        self.sums: dict[str, Tensor] = {}  # of each term, since the curve's last point
        self.best: dict[str, Any] = {}  # its `step`, `score` and `weights`, if the watcher keeps it
        stored_notes = self._resume(checkpoint, code) if checkpoint and checkpoint.exists() else None
        self.notes = notes_on(code, stored_notes)
        steps = take_step.stage.steps
        points = max(round(0.44 * steps**0.5), 1)  # few in a short run: each costs several steps' time
        self.marks = set(np.linspace(0, steps, points + 1).round().astype(int).tolist())

    def begin(self) -> None:
        self._saving_seconds = saving_seconds(self.checkpoint, CHECKPOINT_SECONDS)
        self._last_saved = time.perf_counter()
        self._started = self._last_saved - self.seconds
        if not self.curve:
            self._add_point()
        elif self.best:
            self.watcher.keep_best(self.best, self.take_step.trainee.network)
        self.threads.fit()

    def after_step(self, terms: dict[str, Tensor]) -> None:
        self.steps_done += 1
        self.threads.fit()
        for name, value in terms.items():
            self.sums[name] = self.sums.get(name, 0) + value
        self.watcher.after_step(self.steps_done, self._mean_loss, self.curve[-1]["rgb_psnr"])
        is_last = self.steps_done == self.take_step.stage.steps
        is_due = is_last or self.interruption.pending or time.perf_counter() - self._last_saved > self._saving_seconds
        if self.steps_done in self.marks or (is_due and not self._is_finite()):
            self._add_point()
        self.seconds = time.perf_counter() - self._started
        if not all(map(math.isfinite, self.curve[-1].values())):
            raise _Diverged
        if is_due and self.checkpoint:
            self._save(self.checkpoint)
            self.interruption.deliver()

    def _mean_loss(self) -> float:
        """Eq. 4, since the curve's last point."""
        total = sum(self.take_step.objective.weighted(self.sums).values())
        return float(total) / (self.steps_done - self.curve[-1]["step"])

    def _is_finite(self) -> bool:
        tensors = [*self.take_step.trainee.parameters(), *self.sums.values()]
        return bool(torch.nn.utils.get_total_norm(tensors).isfinite())

    def _add_point(self) -> None:
        point: dict[str, float] = {"step": self.steps_done}
        for name in list(self.sums):
            point[name] = float(self.sums.pop(name)) / (self.steps_done - self.curve[-1]["step"])
        averaged = self.take_step.average.module.network
        network = copy_of(averaged).eval()  # a new copy, since a module may fuse its weights in `eval`
        point |= watch(network, self.watched)
        score = point["rgb_psnr"]
        if self.watcher.keeps_best and self.take_step.stage.loss.perceptual and math.isfinite(score):
            point["vgg_distance"] = vgg_distance(network, self.watched, self.take_step.objective)
            score = -point["vgg_distance"]  # this stage gives up PSNR on purpose
        self.curve.append(point)
        self.watcher.after_point(self.curve, network, self.watched)
        if self.watcher.keeps_best and score > self.best.get("score", -math.inf):
            weights = {name: tensor.cpu().clone() for name, tensor in averaged.state_dict().items()}
            self.best = {"step": self.steps_done, "score": score, "weights": weights}
            self.watcher.keep_best(self.best, averaged)

    def _save(self, checkpoint: Path) -> None:
        content = {
            "blueprint": blueprint(self.take_step.trainee.network),
            "state": {name: part.state_dict() for name, part in self.take_step.stateful.items()},
            "progress": {"step": self.steps_done, "seconds": self.seconds, "sums": self.sums, "curve": self.curve},
            "best": self.best,
            "code": self.notes,
        }
        save_checkpoint(checkpoint, self.settings, content)
        self._last_saved = time.perf_counter()

    def _resume(self, checkpoint: Path, code: Sequence[Code]) -> Any:
        """Gives the checkpoint's notes on its code. A run may go on to more steps than it began with."""
        stored = load_checkpoint(checkpoint)
        steps = max(stored["settings"]["steps"], self.settings["steps"])
        require_same(stored["settings"] | {"steps": steps}, self.settings, f"{checkpoint.parent} holds a run")
        roles = changed(code, stored.get("code"))
        if stored["state"]["trainee"].keys() != self.take_step.trainee.state_dict().keys():
            roles = ["layers in training"]
        if roles:
            raise SrlibError(
                f"{checkpoint.parent} holds a run, and the {' and the '.join(roles)} changed since it began. "
                "Undo that to resume it, or choose another place"
            )
        for name, part in self.take_step.stateful.items():
            if name in stored["state"]:  # another machine may have had no use for a scaler
                part.load_state_dict(stored["state"][name])
        progress, self.best = stored["progress"], stored.get("best", {})
        self.steps_done, self.seconds, self.curve = progress["step"], progress["seconds"], progress["curve"]
        self.sums = {name: value.to(self.take_step.device) for name, value in progress["sums"].items()}
        return stored.get("code")
