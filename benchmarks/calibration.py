"""Trials for the size and rates of a study. Each argument names what differs from `Trial`, and commas make a grid.

    python -m benchmarks.calibration "blocks=1,17" "network=SRGAN steps2=400 colour=10,100"

They use the selection images and the controls alone, never a claim's own comparison. A trial is a study's job, so it
resumes after an interruption. Its row joins `results/calibration.csv`, and crops to look at go under `out/cpu/`.
"""

import argparse
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from itertools import product

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.common import RESULTS
from srlib.engine.recipes import FAST, Recipe
from srlib.networks import PRESETS
from srlib.study import Arm, Study
from srlib.study.experiments import Experiment
from srlib.study.probes import Output, decode_picture
from srlib.study.profiles import CPU, out_folder

TABLE = RESULTS / "calibration.csv"
PROFILE = replace(CPU, metrics=("psnr", "lpips"))
PICTURE_SIDE = 128


@dataclass(frozen=True)
class Trial:
    """A network with no bicubic skip, and its own loss. A name that ends in 2 is stage 2's."""

    network: str = "AMFSR"
    blocks: int = 0  # 0 is its paper's number
    width: int = 16
    smooth_start: int = 0  # 1 turns on SRGAN's
    steps: int = 2400
    batch: int = 4
    patch: int = 24
    adam: float = 5e-3
    muon: float = 0.02
    whitens: int = 0  # 1 turns it on
    draws: int = 1
    steps2: int = 0
    batch2: int = 4
    patch2: int = 24
    adam2: float = 3e-4
    muon2: float = 3e-3
    whitens2: int = 0
    critic_width: int = 16
    critic_depth: int = 8
    pixel_range: int = 1  # Eqs. 6 and 7 are of pixels that run from 0 to this
    features: str = "own"
    feature_norm: str = "own"
    perceptual: float = 1.0  # times the loss's own weight
    adversarial: float = 1.0  # likewise
    colour: float = 0.0

    @property
    def name(self) -> str:
        return " ".join(f"{name}={value}" for name, value in asdict(self).items() if value != getattr(Trial, name))

    def arm(self) -> Arm:
        network = PRESETS[self.network.lower()]
        network = replace(network, blocks=self.blocks or network.blocks, width=network.width * self.width // 64)
        if hasattr(network, "divide_trunk"):
            network = replace(network, divide_trunk=True)
        if self.smooth_start:
            network = replace(network, smooth_start=True)
        return Arm(network, 2 if self.steps2 else 1, self.recipe())

    def recipe(self) -> Recipe:
        first = replace(FAST.pixel, steps=self.steps, batch=self.batch, patch=self.patch)
        first = replace(
            first, rate=self.adam, muon_rate=self.muon or None, whitens=bool(self.whitens), draws=self.draws
        )
        second = replace(FAST.perceptual, steps=self.steps2 or 1, batch=self.batch2, patch=self.patch2)
        second = replace(second, rate=self.adam2, muon_rate=self.muon2 or None, whitens=bool(self.whitens2))
        second = replace(second, discriminator_width=self.critic_width, discriminator_depth=self.critic_depth)
        recipe = Recipe("fast", first, second, skip=False)
        if self.network != "AMFSR":
            recipe = recipe.for_peer(self.network)
        loss = recipe.perceptual.loss
        second = recipe.perceptual.with_loss(
            perceptual=self.perceptual * loss.perceptual,
            adversarial=self.adversarial * loss.adversarial,
            pixel_range=self.pixel_range,
            features=self.features.replace("own", loss.features),
            feature_norm=self.feature_norm.replace("own", loss.feature_norm),
            colour=self.colour,
        )
        return replace(recipe, perceptual=second)


def grid(words: str) -> Iterator[Trial]:
    choices = dict(word.split("=") for word in words.split())
    for values in product(*(listed.split(",") for listed in choices.values())):
        yield Trial(**{name: type(getattr(Trial, name))(value) for name, value in zip(choices, values, strict=True)})


def table_of(experiment: Experiment) -> pd.DataFrame:
    by_trial = ["arm", "seed"]
    table = experiment.rows().groupby(by_trial).agg({"status": "first", "psnr": "mean", "lpips": "mean"})
    table = table.join(experiment.curves().groupby(by_trial)[["colour_error"]].last())
    hardware = ", ".join(sorted(set(experiment.environments()["hardware"])))
    return table.reset_index().rename(columns={"arm": "trial"}).assign(hardware=hardware)


def main(grids: list[str], seeds: int) -> None:
    study = Study("calibration", PROFILE, compute=True)
    arms = {trial.name or "network=AMFSR": trial.arm() for words in grids for trial in grid(words)}
    images = PROFILE.whole_selection
    experiment = study.score(arms, images, seeds)
    crops = study.measure(arms, Output(PICTURE_SIDE, None), images, seeds=1)
    study.run()
    table = table_of(experiment)
    print(table.drop(columns="hardware").to_string(index=False))
    if TABLE.exists():
        table = pd.concat([pd.read_csv(TABLE), table]).drop_duplicates(["trial", "seed", "hardware"], keep="last")
    table.sort_values(["trial", "seed"]).to_csv(TABLE, index=False, float_format="%.5g")
    (folder := out_folder(PROFILE.name) / "calibration crops").mkdir(exist_ok=True)
    for name, rows in crops.rows().query("status == 'ok'").groupby("arm"):
        Image.fromarray(np.hstack([decode_picture(png) for png in rows["png"]])).save(folder / f"{name}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("grids", nargs="+")
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    main(options.grids, options.seeds)
