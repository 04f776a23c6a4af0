"""Training steps a second on the CPU: srlib and BasicSR, with the same networks and BasicSR's recipes."""

import shutil
import statistics
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch

from benchmarks import peer_trainer
from benchmarks.common import SCRATCH, command, in_turn, now, save
from srlib.accel.gpu import mixed, training_precision
from srlib.data.pairs import read_pairs
from srlib.data.patches import Patches
from srlib.data.sets import ImageSet
from srlib.engine.loop import Trainee
from srlib.engine.recipes import FAST, PAPER, Stage
from srlib.networks import MFSR
from srlib.networks.base import build
from srlib.runs.stages import run_stage
from srlib.runs.watching import Watcher

CPU = torch.device("cpu")
_ESRGAN = FAST.for_peer("ESRGAN")  # its losses are BasicSR's
BASICSR_STAGES = {
    "pixel": Stage(1, _ESRGAN.pixel.loss, rate=2e-4, halve_at=(), ema=0.999),
    "perceptual": Stage(1, _ESRGAN.perceptual.loss, rate=1e-4, halve_at=(), ema=0.999),
}
SIZES = {"2 blocks, 32 wide": (MFSR(2, 32), 8), "ESRGAN-23": (MFSR(23), 3)}  # with the steps of a round


def patches_for(stage: Stage, images: str = "embedded-train") -> Patches:
    return Patches(ImageSet(images), stage.patch, SCRATCH / "decoded")


def our_run(network: MFSR, stage: Stage, device: torch.device) -> tuple[list[float], float, torch.nn.Module]:
    """The real trainer. Gives the time at the end of each step, the mean of the main loss term, and the network."""
    times: list[float] = []
    watcher, trainee = Watcher(), Trainee(build(network, 0), 0)
    watcher.after_step = lambda *_: times.append(now())
    outcome = run_stage(
        trainee,
        stage,
        patches_for(stage),
        list(read_pairs(ImageSet("embedded-select", crop=32))),
        seed=0,
        device=device,
        checkpoint=None,
        identity={},
        watcher=watcher,
    )
    return times, outcome.curve[-1]["perceptual" if stage.loss.perceptual else "pixel"], trainee.network


def basicsr_steps(network: MFSR, stage: Stage, device: torch.device, tuned: bool = False) -> list[float]:
    """BasicSR's model on batches from our sampler, which spares it its data loader. `tuned` adds mixed precision
    and channels-last."""
    torch.backends.cudnn.benchmark = True  # as its script sets
    model, patches, times = peer_trainer.build_model(network, stage, device), patches_for(stage), []
    if device.type == "cuda":
        patches.keep_on(device)
    layout = torch.channels_last if tuned else torch.contiguous_format
    for part in vars(model).values():
        if isinstance(part, torch.nn.Module):
            part.to(memory_format=layout)
    for step in range(stage.steps):
        batch = patches.cut(patches.choose(np.random.default_rng(step), stage.batch), device)
        with mixed(device, training_precision(device)) if tuned else nullcontext():
            peer_trainer.take_step(model, *(side.contiguous(memory_format=layout) for side in batch), step)
        times.append(now())
    return times


def step_seconds(contenders: dict[str, Callable[[], list[float]]], rounds: int, warm_up: int = 1) -> dict[str, float]:
    """The median step of each, after `warm_up` steps of every round."""
    steps: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            steps[name] += [later - earlier for earlier, later in pairwise(run()[warm_up - 1 :])]
    return {name: statistics.median(seconds) for name, seconds in steps.items()}


def in_python(network: MFSR, stage: Stage) -> dict[str, float]:
    """srlib in float32, and in the mixed precision that the `fast` recipe uses if this CPU has one."""
    contenders = {
        "basicsr": lambda: basicsr_steps(network, stage, CPU),
        "float32": lambda: our_run(network, stage, CPU)[0],
    }
    if training_precision(CPU) == torch.bfloat16:
        contenders["bfloat16"] = lambda: our_run(network, replace(stage, mixed_precision=True), CPU)[0]
    return step_seconds(contenders, rounds=2)


def on_the_command_line(network: MFSR, steps: int) -> dict[str, float]:
    """Whole commands, from start-up to the saved weights, in the `paper` recipe's pixel stage."""
    from srlib import save_model

    folder = SCRATCH / "command"
    shutil.rmtree(folder, ignore_errors=True)
    job = peer_trainer.write_job(network, replace(PAPER.pixel, steps=steps), folder)
    save_model(build(network, 0), folder / "start.safetensors")
    ours = ["--data", folder / "hr", "-o", folder / "run", "--model", folder / "start.safetensors", "--steps", steps]
    commands = {
        "float32": command("srlib", "train", *ours, "--recipe", "paper"),
        "basicsr": command("benchmarks.peer_trainer", "-opt", job),
    }
    return {name: seconds / steps for name, seconds in in_turn(commands, rounds=1).items()}


def main() -> None:
    rows = []
    for size, (network, steps) in SIZES.items():
        timings = {
            (name, "Python"): in_python(network, replace(stage, steps=steps, discriminator_width=network.width))
            for name, stage in BASICSR_STAGES.items()
        }
        whole_run = 100 if network.blocks < 10 else 10
        timings["pixel", f"command line, {whole_run} steps"] = on_the_command_line(network, whole_run)
        rows += [
            {"network": size, "stage": stage, "interface": interface, "srlib in": precision}
            | {"srlib steps a second": 1 / ours, "basicsr steps a second": 1 / seconds["basicsr"]}
            | {"ratio": seconds["basicsr"] / ours}
            for (stage, interface), seconds in timings.items()
            for precision, ours in seconds.items()
            if precision != "basicsr"
        ]
    save("training_steps", rows, "basicsr")


if __name__ == "__main__":
    main()
