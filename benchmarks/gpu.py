"""Every GPU row, and whether the fast path matches the plain one. `--rehearse` runs the same code small, on a CPU."""

import argparse
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar
from unittest.mock import patch

import numpy as np
import torch

import srlib
from benchmarks.common import SCRATCH, in_turn, photograph, save, trained_esrgan
from benchmarks.peer_upscalers import export, with_spandrel
from benchmarks.training_steps import BASICSR_STAGES, basicsr_steps, our_steps, step_seconds
from srlib.accel.gpu import WARM_UP_STEPS
from srlib.devices import default_device
from srlib.networks import MFSR

Result = TypeVar("Result")


def on_path(fast: bool, call: Callable[..., Result], *arguments: object) -> Result:
    with patch.dict(os.environ, SRLIB_GPU_FAST=str(int(fast))):
        return call(*arguments)


def training_rows(name: str, rehearse: bool) -> list[dict]:
    device, network = default_device(), MFSR(1, 8) if rehearse else MFSR(23)
    stage = replace(
        BASICSR_STAGES[name], mixed_precision=True, **({"steps": 7, "batch": 2} if rehearse else {"steps": 30})
    )
    losses = {}

    def ours(fast: bool) -> list[float]:
        times, losses[fast] = on_path(fast, our_steps, network, stage, device)
        return times

    contenders = {
        "fast": partial(ours, True),
        "srlib, plain": partial(ours, False),
        "basicsr": partial(basicsr_steps, network, stage, device),
        "basicsr, mixed precision and channels-last": partial(
            on_path, True, basicsr_steps, network, stage, device, True
        ),
    }
    seconds = step_seconds(contenders, rounds=1, warm_up=WARM_UP_STEPS + 2)
    gap = abs(losses[True] / losses[False] - 1)
    return _rows(f"{name} step", seconds, f"last losses differ by {gap:.2%}", matches=gap < 0.05)


def upscaling_rows(width: int, height: int, rounds: int) -> list[dict]:
    checkpoint, image = export(trained_esrgan(), for_ncnn=False), photograph(width, height)
    torch.backends.cudnn.benchmark = False  # training turns it on, and neither upscaler does
    ours = partial(srlib.upscale, image, srlib.load_model(checkpoint), quiet=True)
    contenders = {
        "fast": partial(on_path, True, ours),
        "srlib, plain": partial(on_path, False, ours),
        "spandrel, float16": partial(with_spandrel(checkpoint, str(default_device()), half=True), image),
    }
    outputs = {name: run().astype(int) for name, run in contenders.items()}  # which warms each up
    gap = np.abs(outputs["fast"] - outputs["srlib, plain"]).max()
    return _rows(f"upscaling {width}x{height}", in_turn(contenders, rounds), f"differ by {gap} levels", gap <= 1)


def _rows(work: str, seconds: dict[str, float], agreement: str, matches: bool) -> list[dict]:
    fast = seconds.pop("fast")
    return [
        {"work": work, "peer": peer, "fast path seconds": fast, "peer seconds": theirs, "ratio": theirs / fast}
        | {"fast against plain": agreement, "matches": matches}
        for peer, theirs in seconds.items()
    ]


def main(rehearse: bool) -> int:
    if default_device().type != "cuda" and not rehearse:
        sys.exit("There is no GPU here. Use --rehearse to try the code on the CPU.")
    rows = [row for name in BASICSR_STAGES for row in training_rows(name, rehearse)]
    for size in [(12, 8)] if rehearse else [(120, 80), (510, 339)]:
        rows += upscaling_rows(*size, rounds=1 if rehearse else 7)
    save("gpu", rows, "basicsr", "spandrel", **({"folder": SCRATCH} if rehearse else {}))
    return int(not all(row["matches"] for row in rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true")
    sys.exit(main(parser.parse_args().rehearse))
