"""The papers' claims about time, on a GPU, on the plain path and the fast one. `--rehearse` runs it small, on a CPU.

Notebooks 01, 10 and 11 explain these measures. Every network is full size and untrained.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

import srlib
from benchmarks.common import SCRATCH, in_turn, save
from benchmarks.gpu import on_path
from srlib.data.pairs import read_pairs
from srlib.data.routing import Router, TextureClass
from srlib.data.sets import ImageSet
from srlib.devices import default_device
from srlib.engine.recipes import FAST, PAPER
from srlib.methods.mmsr import PAPERS_MODELS, model_x_y
from srlib.networks import MMSR, PRESETS
from srlib.study.profiles import GPU
from srlib.study.step_times import time_training
from srlib.study.timing import time_networks

ROUNDS = 10
Measures = dict[tuple[str, str], pd.Series]  # by claim and measure, a value for each round


def upscaling(images: list[np.ndarray], rounds: int) -> Measures:
    """A2 and M9, through `srlib.upscale`, so that tiling, routing and the copies to and from the card all count."""
    networks = {name: PRESETS[name]() for name in ("esrgan", "esrgan-17", "amfsr", "srgan")}
    networks["mmsr"] = MMSR(model_x_y(name, PAPER)[0]() for name in PAPERS_MODELS)
    work = {
        name: partial(srlib.upscale, model=network.to(default_device()), quiet=True)
        for name, network in networks.items()
    }
    work["tvat"] = Router().classes

    def on_every_image(function: Callable[[np.ndarray], object]) -> None:
        for image in images:
            function(image)

    contenders = {name: partial(on_every_image, function) for name, function in work.items()}
    in_turn(contenders, 1)  # to warm up
    seconds = pd.DataFrame(in_turn(contenders, 1) for _ in range(rounds)) / len(images)
    return {
        ("A2", "ms an image, ESRGAN-23"): 1000 * seconds["esrgan"],
        ("A2", "% less time, AMFSR"): 100 * (1 - seconds["amfsr"] / seconds["esrgan"]),
        ("A2", "% less time, ESRGAN-17"): 100 * (1 - seconds["esrgan-17"] / seconds["esrgan"]),
        ("M9", "ms an image, SRGAN"): 1000 * seconds["srgan"],
        ("M9", "ms an image, MMSR"): 1000 * seconds["mmsr"],
        ("M9", "% of MMSR's time, TVAT"): 100 * seconds["tvat"] / seconds["mmsr"],
    }


def refine_share(rounds: int) -> Measures:
    """A14. These are plain modules, whichever path is on."""
    height, width, _ = GPU.timing
    parts = time_networks({"amfsr": PRESETS["amfsr"]}, height, width, rounds)
    return {("A14", "% of AMFSR's time, refine module"): 100 * parts["refine"] / parts["seconds"]}


def class_shares(images: ImageSet) -> np.ndarray:
    classes = [TextureClass(Router(), number) for number in range(len(PAPERS_MODELS))]
    counts = np.sum([[len(one.corners(pair.lr)) for one in classes] for pair in read_pairs(images)], axis=0)
    return counts / counts.sum()


def training(shares: np.ndarray, batch: int, rounds: int) -> Measures:
    """M1 and M2 at equal samples, with Adam, and AMFSR's mix of the two stages, since MMSR's paper gives none."""
    recipe = replace(PAPER, perceptual=PAPER.perceptual.with_loss(backbone=FAST.perceptual.loss.backbone))
    recipe = recipe.sized(PAPER.pixel.steps, PAPER.perceptual.steps, batch=batch, mixed_precision=True)
    models = {name: model_x_y(name, recipe) for name in ("16-8", *PAPERS_MODELS)}

    rows = time_training(models, PAPERS_MODELS, rounds)
    rows = rows[rows["devices"] == 1]
    step = rows.pivot_table("seconds", ["stage", "round"], "model")
    whole = recipe.pixel.steps * step.loc[1] + recipe.perceptual.steps * step.loc[2]
    by_class = whole[list(PAPERS_MODELS)] * shares
    return {
        ("M1", "ms a pixel step, SRGAN"): 1000 * step.loc[1]["16-8"],
        ("M1", "ms a perceptual step, SRGAN"): 1000 * step.loc[2]["16-8"],
        ("M1", "speed-up, MMSR on one device"): whole["16-8"] / by_class.sum(axis=1),
        ("M1", "speed-up, 2-2 on all the data"): whole["16-8"] / whole["2-2"],
        ("M2", "speed-up, MMSR on three devices (a projection)"): whole["16-8"] / by_class.max(axis=1),
    }


def main(rehearse: bool) -> None:
    if default_device().type != "cuda" and not rehearse:
        sys.exit("There is no GPU here. Use --rehearse to try the code on the CPU.")
    test, train = (ImageSet("embedded", crop=32), ImageSet("embedded")) if rehearse else (ImageSet("Set14"), GPU.train)
    rounds, batch = (2, 2) if rehearse else (ROUNDS, PAPER.pixel.batch)
    images, shares = [pair.lr for pair in read_pairs(test)], class_shares(train)
    rows = []
    for path, fast in {"plain": False, "fast": True}.items():
        measures = on_path(fast, upscaling, images, rounds) | on_path(fast, training, shares, batch, rounds)
        if not fast:
            measures |= refine_share(rounds)
        for (claim, measure), values in measures.items():
            low, high = stats.ttest_1samp(values, 0).confidence_interval()
            rows.append(
                {"claim": claim, "measure": measure, "path": path, "mean": values.mean(), "low": low, "high": high}
                | {"rounds": len(values), "class shares": " ".join(f"{share:.3f}" for share in shares)}
            )
    save("time_claims", rows, **({"folder": SCRATCH} if rehearse else {}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true")
    main(parser.parse_args().rehearse)
