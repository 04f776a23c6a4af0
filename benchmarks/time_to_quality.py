"""How soon srlib reaches the Set14 PSNR that BasicSR's recipe has after 20 minutes, and which change gains what.

Both train the same trunk on the same images and cores. A schedule depends on its length, so each of our variants
is run at rising lengths, and its time is that of the first whole `srlib.train` call that reaches the target.
"""

import argparse
import shutil
from dataclasses import replace
from itertools import count

import numpy as np
import torch
from tqdm import tqdm

import srlib
from benchmarks import peer_trainer
from benchmarks.common import SCRATCH, command, in_turn, now, save
from benchmarks.training_steps import BASICSR_STAGES, CPU, our_run, patches_for, step_seconds
from srlib.engine.recipes import FAST, Stage
from srlib.networks import MFSR
from srlib.networks.base import build

TRUNK, IMAGES = MFSR(2, 32), "DIV2K-train"
THEIRS = BASICSR_STAGES["pixel"]


def set14(model: torch.nn.Module) -> float:
    return float(srlib.evaluate(model, "Set14", "psnr")["psnr"].mean())


def basicsr_for(seconds: float) -> tuple[int, float, float]:
    """Steps, seconds and PSNR: the better of its averaged and its last weights. Batches come from our sampler."""
    torch.manual_seed(0)
    model, patches = peer_trainer.build_model(TRUNK, THEIRS, CPU), patches_for(THEIRS, IMAGES)
    started = now()
    for step in tqdm(count(), "basicsr", mininterval=60):
        lr, hr = patches.cut(patches.choose(np.random.default_rng(step), THEIRS.batch), CPU)
        peer_trainer.take_step(model, lr.contiguous(), hr.contiguous(), step)
        if (elapsed := now() - started) >= seconds:
            break
    return step + 1, elapsed, max(set14(model.net_g), set14(model.net_g_ema))


def first_to_reach(target: float, network: MFSR, stage: Stage, most_steps: int) -> tuple[int, float, float]:
    """Steps, seconds and PSNR of the first length that reaches `target`, or of the last one tried."""
    steps = 25
    while True:
        shutil.rmtree(run := SCRATCH / "race", ignore_errors=True)
        started = now()
        trained = srlib.train(IMAGES, run, network, steps=steps, recipe=replace(FAST, pixel=stage))
        seconds, psnr = now() - started, set14(trained.model)
        if psnr >= target or steps >= most_steps:
            return steps, seconds, psnr
        steps = min(2 * steps, most_steps)


def main(minutes: float) -> None:
    their_steps, their_seconds, target = basicsr_for(60 * minutes)
    results = {"basicsr": (their_steps, their_seconds, target)}
    same_recipe, with_skip = replace(THEIRS, mixed_precision=True), replace(TRUNK, skip=True)
    step = step_seconds({"ours": lambda: our_run(TRUNK, replace(same_recipe, steps=50), CPU)[0]}, rounds=1)["ours"]
    results["our steps, its recipe (projected from 50 steps)"] = their_steps, their_steps * step, np.nan
    results["the skip alone, untrained"] = 0, np.nan, set14(build(with_skip, 0))
    fast_at_their_batch = replace(FAST.pixel, batch=THEIRS.batch, patch=THEIRS.patch, loss=THEIRS.loss)
    for name, stage in {
        "+ the skip": same_recipe,
        "+ Muon and its schedule": fast_at_their_batch,
        "+ batches of 8 24-pixel patches, MSE: the fast recipe": FAST.pixel,
    }.items():
        results[name] = steps, _, _ = first_to_reach(target, with_skip, stage, their_steps)

    shutil.rmtree(run := SCRATCH / "race")
    srlib.save_model(build(with_skip, 0), start := SCRATCH / "start.safetensors")
    train = command("srlib", "train", "--data", IMAGES, "-o", run, "--model", start, "--steps", steps)
    results["the same, as a command"] = steps, in_turn({"": train}, rounds=1)[""], set14(srlib.load_model(run))
    rows = [
        {"trainer": name, "steps": steps, "seconds": seconds, "Set14 PSNR": psnr, "sooner": their_seconds / seconds}
        | {"training images": len(patches_for(THEIRS, IMAGES).shapes)}
        for name, (steps, seconds, psnr) in results.items()
    ]
    save("time_to_quality", rows, "basicsr")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    main(parser.parse_args().minutes)
