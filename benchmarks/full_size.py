"""AMFSR beside ESRGAN with 17 and 23 blocks, at the papers' width and at equal steps. It needs a GPU.

These are runs of the `gpu` profile, with the same images, steps and loss, so only the network differs. It saves every
image's scores, and then the comparisons. `--from-scores` makes those again; `--rehearse` runs it small, on a CPU too.
`--share` trains for that share of the profile's steps.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd

from benchmarks.common import RESULTS, SCRATCH, write
from srlib.devices import default_device
from srlib.networks import MFSR, Bicubic
from srlib.study import Arm, Study, estimate, gain
from srlib.study.controls import Control, depth_control, stage_2_control
from srlib.study.profiles import GPU, SMOKE, Profile
from srlib.study.verdicts import side_of

FULL_SIZE = replace(GPU, tests=GPU.depth_tests, metrics=("psnr", "ssim", "lpips"))
REHEARSAL = replace(SMOKE, recipe=replace(SMOKE.recipe, skip=False), metrics=FULL_SIZE.metrics)
NETWORKS = {
    "AMFSR": MFSR(17, refine="parallel", edge="parallel", divide_trunk=True),
    "ESRGAN-17": MFSR(17, divide_trunk=True),
    "ESRGAN-23": MFSR(23, divide_trunk=True),
}
ONE_BLOCK = replace(NETWORKS["AMFSR"], blocks=1)
CONTESTS = (("AMFSR", "ESRGAN-23"), ("AMFSR", "ESRGAN-17"), ("ESRGAN-17", "ESRGAN-23"))


def train_and_score(profile: Profile, folder: Path) -> None:
    study = Study("full_size", profile, compute=True)
    arms = {"bicubic": Arm(Bicubic, 0), "one block, stage 1": Arm(study.sized(ONE_BLOCK), 1)}
    for name, network in NETWORKS.items():
        arms |= {f"{name}, stage {stage}": Arm(study.sized(network), stage) for stage in (1, 2)}
    experiment = study.score(arms, profile.tests)
    study.run()
    folder.mkdir(parents=True, exist_ok=True)
    experiment.rows().to_csv(folder / "full_size_scores.csv", index=False, float_format="%.6g")
    runs = experiment.runs().assign(scale=study.scale)
    runs = runs[runs["arm"].str[-1] == runs["stage"].astype(str)]  # stage 2's arms list their first stage again
    write("full_size_runs", runs.to_dict("records"), folder=folder)


def comparisons(scores: pd.DataFrame, profile: Profile) -> pd.DataFrame:
    """Over all the test images, paired by seed and image. A stage gives no verdict unless its controls pass."""
    controls = {
        1: depth_control(scores, "AMFSR, stage 1", "one block, stage 1"),
        2: stage_2_control(scores, "AMFSR, stage 2", "AMFSR, stage 1", profile.tests[-1].name),
    }
    rows = [_control_row(stage, control, profile) for stage, control in controls.items()]
    for stage in (1, 2):
        can_judge = all(controls[number].passes(profile) for number in range(1, stage + 1))
        of_stage = scores[scores["arm"].isin([f"{name}, stage {stage}" for name in NETWORKS])]
        for first, second in CONTESTS:
            for metric in ("psnr", "ssim", "lpips"):
                part = gain(of_stage, metric, f"{first}, stage {stage}", f"{second}, stage {stage}", name="")
                found = estimate(part.per_seed, noise=part.noise)
                verdict = side_of(found, part.sign, part.null) if can_judge else "not testable"
                row = {"stage": stage, "statement": f"{first} beats {second}", "metric": metric}
                rows.append(row | vars(found) | {"verdict": verdict})
    return pd.DataFrame(rows)


def _control_row(stage: int, control: Control, profile: Profile) -> dict:
    row = {"stage": stage, "statement": control.words, "metric": "psnr" if stage == 1 else "lpips"}
    return row | vars(control.found) | {"verdict": "control passes" if control.passes(profile) else "control fails"}


def main(rehearse: bool, from_scores: bool, share: float) -> None:
    profile, folder = (REHEARSAL, SCRATCH) if rehearse else (FULL_SIZE, RESULTS)
    if not from_scores:
        if default_device().type != "cuda" and not rehearse:
            sys.exit("There is no GPU here. Use --rehearse to try the code on the CPU.")
        train_and_score(replace(profile, recipe=profile.recipe.scaled(share)), folder)
    table = comparisons(pd.read_csv(folder / "full_size_scores.csv", dtype={"image": str}), profile)
    table.to_csv(folder / "full_size.csv", index=False, float_format="%.4g")
    print(table.to_string(index=False, float_format="{:.4f}".format))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--from-scores", action="store_true")
    parser.add_argument("--share", type=float, default=1.0)
    options = parser.parse_args()
    main(options.rehearse, options.from_scores, options.share)
