"""The training loop: one stage of one network, with its learning curve and checkpoints."""

import math
import time
from collections.abc import Callable, Sequence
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
from srlib.engine.staleness import Code, changed, notes_on
from srlib.engine.step import Trainee, TrainingStep
from srlib.errors import SrlibError
from srlib.networks.base import is_built_in
from srlib.networks.layers import copy_of
from srlib.storage import settings_of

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
    checkpoint: Path | None,
    identity: dict[str, Any],
    code: Sequence[Code] = (),
    report: Callable[[int], object] = lambda steps_done: None,
) -> Outcome:
    """Train, or go on from `checkpoint` if it was made with the same settings, `identity` and `code`.

    `trainee` ends with its averaged weights. A step depends on the seed and its number alone, so on the CPU,
    with the same threads, a resumed run equals an unbroken one bit for bit. A stop signal waits for the step's
    end and a checkpoint.
    """
    settings = identity | settings_of(stage) | {"seed": seed}
    take_step = TrainingStep(trainee, stage, seed, device)
    advance: Callable[..., dict[str, torch.Tensor]] = take_step
    if gpu.is_fast(device):
        torch.backends.cudnn.benchmark = True  # the shapes never change, so its search pays off
        patches.keep_on(device)
        advance = gpu.Captured(take_step) if is_built_in(trainee.network) else take_step
    # `sums` adds up the loss terms since the curve's last point.
    progress: dict[str, Any] = {"step": 0, "seconds": 0.0, "sums": {}, "curve": []}
    stored = _resume(take_step, checkpoint, settings, code) if checkpoint and checkpoint.exists() else {}
    progress, notes = stored.get("progress", progress), notes_on(code, stored.get("code"))
    curve, sums = progress["curve"], {name: value.to(device) for name, value in progress["sums"].items()}
    started, last_saved = time.perf_counter() - progress["seconds"], time.perf_counter()
    points = np.clip(round(0.44 * stage.steps**0.5), 1, 20)  # few in a short run: each costs several steps' time
    marks = np.linspace(0, stage.steps, points + 1).round().astype(int).tolist()

    def mark(step: int) -> None:
        means = {name: float(sums.pop(name)) / (step - curve[-1]["step"]) for name in list(sums)}
        evaluated = copy_of(take_step.average).eval()  # a new copy, since a module may fuse its weights in `eval`
        curve.append({"step": step} | means | watch(evaluated.network, watched))

    def outcome(norms: dict[str, float], seconds: float) -> Outcome:
        precision = str(take_step.precision).removeprefix("torch.")
        return Outcome(*diagnose(curve[0], curve[-1]), curve, norms, seconds, precision)

    def batch(step: int) -> tuple[torch.Tensor, torch.Tensor]:
        # Stage 2 has a stream of its own, or it would see stage 1's patches again.
        rng = np.random.default_rng([seed, bool(stage.loss.perceptual or stage.loss.adversarial), step])
        set_seed = torch.default_generator.manual_seed if device.type == "cpu" else torch.manual_seed
        set_seed(int(rng.integers(2**63)))  # for dropout or noise in a network of the user's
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
            if due and checkpoint:
                progress |= {"step": done, "seconds": time.perf_counter() - started, "sums": sums}
                content = {"state": take_step.state_dict(), "progress": progress, "code": notes}
                save_checkpoint(checkpoint, settings, content)
                last_saved = time.perf_counter()
                interruption.deliver()
        norms = take_step.gradient_norms(*batch(stage.steps)) if stage.loss.perceptual else {}
    trainee.load_state_dict(take_step.average.state_dict())
    trainee.eval()
    return outcome(norms, progress["seconds"])


def _resume(
    take_step: TrainingStep, checkpoint: Path, settings: dict[str, Any], code: Sequence[Code]
) -> dict[str, Any]:
    stored = load_checkpoint(checkpoint, settings)
    roles = changed(code, stored.get("code"))
    if stored["state"]["trainee"].keys() != take_step.trainee.state_dict().keys():
        roles = ["layers in training"]
    if roles:
        raise SrlibError(
            f"{checkpoint.parent} holds a run, and the {' and the '.join(roles)} changed since it began. "
            "Undo that to resume it, or choose another place"
        )
    take_step.load_state_dict(stored["state"])
    return stored


def _is_finite(take_step: TrainingStep, sums: dict[str, torch.Tensor]) -> bool:
    return bool(torch.nn.utils.get_total_norm([*take_step.trainee.parameters(), *sums.values()]).isfinite())
