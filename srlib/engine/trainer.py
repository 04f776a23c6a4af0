"""The training loop: one stage of one network, with its learning curve and checkpoints."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from srlib.data.pairs import Pair
from srlib.data.patches import Patches
from srlib.engine import gpu
from srlib.engine.checkpoints import load_checkpoint, save_checkpoint
from srlib.engine.health import diagnose, watch
from srlib.engine.interruption import Interruption
from srlib.engine.memory import reusing_memory
from srlib.engine.recipes import Stage
from srlib.engine.step import Trainee, TrainingStep
from srlib.networks.base import is_built_in
from srlib.storage import settings_of

# Raise this with any change that alters what training gives, a changed default included: it is part of every run's key.
TRAINING_REVISION = 1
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


def run_stage(
    trainee: Trainee,
    stage: Stage,
    patches: Patches,
    watched: list[Pair],
    *,
    seed: int,
    device: torch.device,
    checkpoint: Path,
    identity: dict[str, Any],
    report: Callable[[int], object] = lambda steps_done: None,
) -> Outcome:
    """Train, or go on from `checkpoint` if it was made with the same settings and `identity`.

    `trainee` ends with its averaged weights. A step depends on the seed and its number alone, so on the CPU,
    with the same threads, a resumed run equals an unbroken one bit for bit. A stop signal waits for the step's
    end and a checkpoint.
    """
    settings = identity | settings_of(stage) | {"seed": seed, "training revision": TRAINING_REVISION}
    take_step = TrainingStep(trainee, stage, seed, device)
    advance: Callable[..., dict[str, torch.Tensor]] = take_step
    if gpu.is_fast(device):
        torch.backends.cudnn.benchmark = True  # the shapes never change, so its search pays off
        patches.keep_on(device)
        advance = gpu.Captured(take_step) if is_built_in(trainee.network) else take_step
    # `sums` adds up the loss terms since the curve's last point.
    progress: dict[str, Any] = {"step": 0, "seconds": 0.0, "sums": {}, "curve": []}
    if checkpoint.exists():
        stored = load_checkpoint(checkpoint, settings)
        take_step.load_state_dict(stored["state"])
        progress = stored["progress"]
    curve, sums = progress["curve"], {name: value.to(device) for name, value in progress["sums"].items()}
    started, last_saved = time.perf_counter() - progress["seconds"], time.perf_counter()
    points = np.clip(round(0.44 * stage.steps**0.5), 1, 20)  # few in a short run: each costs several steps' time
    marks = np.linspace(0, stage.steps, points + 1).round().astype(int).tolist()

    def mark(step: int) -> None:
        means = {name: float(sums.pop(name)) / (step - curve[-1]["step"]) for name in list(sums)}
        curve.append({"step": step} | means | watch(take_step.average.network, watched))

    def outcome(norms: dict[str, float], seconds: float) -> Outcome:
        precision = str(take_step.precision).removeprefix("torch.")
        return Outcome(*diagnose(curve[0], curve[-1]), curve, norms, seconds, precision)

    def batch(step: int) -> tuple[torch.Tensor, torch.Tensor]:
        # Stage 2 has a stream of its own, or it would see stage 1's patches again.
        rng = np.random.default_rng([seed, bool(stage.loss.perceptual or stage.loss.adversarial), step])
        torch.manual_seed(int(rng.integers(2**63)))  # for dropout or noise in a network of the user's
        return patches.cut(patches.choose(rng, stage.batch), device)

    with (
        torch.random.fork_rng(devices=[device] if device.type == "cuda" else []),
        torch.enable_grad(),
        reusing_memory(),
        Interruption() as interruption,
    ):
        if not curve:
            mark(0)
        for step in range(progress["step"], stage.steps):
            schedule = torch.tensor([stage.rate_factor(step), stage.ema_decay(step)]).to(device, non_blocking=True)
            for name, value in advance(*batch(step), *schedule).items():
                sums[name] = sums.get(name, 0) + value
            done = step + 1
            report(done)
            due = done == stage.steps or time.perf_counter() - last_saved > CHECKPOINT_SECONDS or interruption.pending
            if done in marks or (due and not _is_finite(take_step, sums)):
                mark(done)
                if not all(map(math.isfinite, curve[-1].values())):
                    return outcome({}, time.perf_counter() - started)
            if due:
                progress |= {"step": done, "seconds": time.perf_counter() - started, "sums": sums}
                save_checkpoint(checkpoint, settings, {"state": take_step.state_dict(), "progress": progress})
                last_saved = time.perf_counter()
                interruption.deliver()
        norms = take_step.gradient_norms(*batch(stage.steps)) if stage.loss.perceptual else {}
    trainee.load_state_dict(take_step.average.state_dict())
    trainee.eval()
    return outcome(norms, progress["seconds"])


def _is_finite(take_step: TrainingStep, sums: dict[str, torch.Tensor]) -> bool:
    return bool(torch.nn.utils.get_total_norm([*take_step.trainee.parameters(), *sums.values()]).isfinite())
