"""`srlib.train`: a network, a set of images and a folder in; weights and a learning curve out."""

import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
from filelock import FileLock, Timeout
from torch import nn
from tqdm.auto import tqdm

from srlib.data.pairs import read_pairs
from srlib.data.patches import Patches
from srlib.data.sets import DatasetLike, ImageSet, require_disjoint
from srlib.devices import default_device
from srlib.engine.backbones import pretrained_file
from srlib.engine.fingerprint import describe_network
from srlib.engine.recipes import RECIPES, Recipe, Stage
from srlib.engine.step import Trainee
from srlib.engine.trainer import run_stage
from srlib.errors import SrlibError, require_choice, require_count
from srlib.networks import PRESETS
from srlib.networks.base import Description
from srlib.networks.foreign import Foreign
from srlib.networks.layers import build, copy_of
from srlib.networks.weights import ModelLike, as_model, save_model
from srlib.storage import replacing, settings_of

WATCHED_CROP = 256


@dataclass(frozen=True)
class Trained:
    """The network with its averaged weights, the file that holds them, and the learning curve."""

    model: nn.Module
    path: Path
    curve: pd.DataFrame


def train(
    data: DatasetLike,
    out: str | os.PathLike[str],
    model: ModelLike | Description = "mfsr-small",
    *,
    steps: int | None = None,
    perceptual_steps: int = 0,
    seed: int = 0,
    recipe: str | Recipe = "fast",
    select: DatasetLike | None = None,
) -> Trained:
    """Train on `data` and write `out/model.safetensors` and `out/curve.csv`. Call it again to resume.

    `model` is a preset's name, a description such as `MFSR(blocks=4)`, a weights file, or a module, which is
    copied and left as it was. `steps` is the pixel stage's length, by default the recipe's.
    The curve follows the images of `select`, or else a few training images. Nothing is chosen by it.
    A run that diverges or collapses raises `SrlibError`, and writes no weights for that stage.
    """
    out = Path(out).expanduser()
    if isinstance(recipe, str):
        require_choice("recipe", recipe, RECIPES)
        recipe = RECIPES[recipe]
    require_count("seed", seed, 0)
    require_count("perceptual steps", perceptual_steps, 0)
    stages = {"pixel": recipe.pixel if steps is None else replace(recipe.pixel, steps=steps)}
    if perceptual_steps:
        stages["perceptual"] = replace(recipe.perceptual, steps=perceptual_steps)
    for stage in stages.values():
        if stage.loss.perceptual:
            pretrained_file(stage.loss.backbone)  # fail now, not after stage 1
    if isinstance(model, str) and model in PRESETS:
        model = replace(PRESETS[model], skip=recipe.skip)
    elif isinstance(model, str) and not Path(model).expanduser().exists():
        raise SrlibError(f"{model}: no such weights file, and not one of {', '.join(PRESETS)}")
    network = model if isinstance(model, Description) else copy_of(as_model(model))
    if isinstance(network, Foreign):
        raise SrlibError(f"{model}: spandrel's networks can upscale and be scored, but only ESRGAN can be trained here")
    images = ImageSet.of(data)
    if select is not None:
        require_disjoint(training=[images], selection=[ImageSet.of(select)])
    watched = replace(images, limit=4) if select is None else ImageSet.of(select)
    identity = {
        "network": describe_network(network),
        "image": {name: content[:12] for name, content in images.file_digests.items()},
        "crop": images.crop,
        "selection images": watched.digest,
    }
    trainee = Trainee(network if isinstance(network, nn.Module) else build(network, seed), seed)
    if not any(parameter.requires_grad for parameter in trainee.parameters()):
        raise SrlibError(f"{type(trainee.network).__name__} has no parameters to train")
    _refuse_to_overwrite(out, stages)
    out.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(out / ".lock", timeout=0):
            curve = _run_stages(trainee, stages, images, watched, seed, out, identity)
    except Timeout:
        raise SrlibError(f"{out}: another process is training there") from None
    return Trained(trainee.network, out / "model.safetensors", curve)


def _refuse_to_overwrite(out: Path, stages: dict[str, Stage]) -> None:
    if (out / "model.safetensors").exists() and not (out / "pixel.checkpoint").exists():
        raise SrlibError(
            f"{out} holds a model but no checkpoint to resume; move the model away, or choose another folder"
        )
    if (out / "perceptual.checkpoint").exists() and "perceptual" not in stages:
        raise SrlibError(f"{out} holds a run with a perceptual stage; ask for its steps again to resume it")


def _run_stages(
    trainee: Trainee,
    stages: dict[str, Stage],
    images: ImageSet,
    watched: ImageSet,
    seed: int,
    out: Path,
    identity: dict,
) -> pd.DataFrame:
    pairs = list(read_pairs(replace(watched, crop=watched.crop or WATCHED_CROP)))
    curves = []
    try:
        for name, stage in stages.items():
            patches = Patches(images, stage.patch, out / ".decoded")
            with tqdm(desc=f"{name} stage", total=stage.steps, unit="step") as bar:

                def report(done: int, bar: tqdm = bar) -> None:
                    if not bar.n:  # steps done before a resume must not count towards the speed
                        bar.n = bar.last_print_n = bar.initial = done - 1
                    bar.update()

                outcome = run_stage(
                    trainee,
                    stage,
                    patches,
                    pairs,
                    seed=seed,
                    device=default_device(),
                    checkpoint=out / f"{name}.checkpoint",
                    identity=identity,
                    report=report,
                )
                if not bar.n:
                    bar.bar_format = "{desc}: already done"
            identity = identity | {f"{name} stage": settings_of(stage)}  # the next stage holds only after this one
            curves += [{"stage": name} | point for point in outcome.curve]
            with replacing(out / "curve.csv") as aside:
                pd.DataFrame(curves).to_csv(aside, index=False)
            if outcome.status != "ok":
                raise SrlibError(f"the {name} stage {outcome.status}: {outcome.reason}. See {out / 'curve.csv'}")
            if name == "perceptual" or not (out / "model.safetensors").exists():
                save_model(trainee.network, out / "model.safetensors")
    finally:
        shutil.rmtree(out / ".decoded", ignore_errors=True)
    return pd.DataFrame(curves)
