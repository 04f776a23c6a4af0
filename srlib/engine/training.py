"""`srlib.train`: a network, a set of images and a folder in; weights and a learning curve out."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
from filelock import FileLock, Timeout
from torch import nn
from tqdm.auto import tqdm

from srlib.data.folders import mention
from srlib.data.pairs import Pair, fragment_pairs, read_pairs
from srlib.data.patches import Patches
from srlib.data.routing import TextureClass
from srlib.data.sets import DatasetLike, ImageSet, require_disjoint
from srlib.devices import default_device
from srlib.engine.backbones import pretrained_file
from srlib.engine.fingerprint import describe_network
from srlib.engine.recipes import Recipe, Stage, recipe_of
from srlib.engine.run_folder import RUN_FILES, Weights, refuse_to_overwrite, save_weights, weights_of
from srlib.engine.samples import network_code, stage_code, weights_code
from srlib.engine.staleness import Code
from srlib.engine.starting import is_trained, was_overwritten
from srlib.engine.step import Trainee
from srlib.engine.trainer import run_stage
from srlib.errors import SrlibError, require_count
from srlib.networks import PRESETS
from srlib.networks.base import Description
from srlib.networks.foreign import Foreign
from srlib.networks.layers import build, copy_of
from srlib.networks.weights import NAMES, SHIPPED, ModelLike, as_model, is_whole
from srlib.storage import replacing, require_writable, settings_of, sweep

WATCHED_CROP = 256
Trainable = ModelLike | Description | Callable[[], nn.Module]


@dataclass(frozen=True)
class Trained:
    """The network with its averaged weights, the file that holds them, and the learning curve."""

    model: nn.Module
    path: Path
    curve: pd.DataFrame


def train(
    data: DatasetLike,
    out: str | os.PathLike[str],
    model: Trainable = "mfsr-small",
    *,
    steps: int | None = None,
    perceptual_steps: int = 0,
    seed: int = 0,
    recipe: str | Recipe = "fast",
    select: DatasetLike | None = None,
    only: TextureClass | None = None,
    decoded: Path | None = None,
) -> Trained:
    """Train on `data` and write `out/model.safetensors` and `out/curve.csv`. Call it again to resume.

    `model` is a preset's name, a description such as `MFSR(blocks=4)`, a shipped model, a weights file, a class, or a
    module, which is copied and left as it was. Trained weights are fine-tuned, at lower rates, unless `recipe` is a
    `Recipe`. `steps` is the pixel stage's length, by default the recipe's.
    The curve follows the images of `select`, or else a few training images. Nothing is chosen by it.
    With `only`, both are cut down to one class of fragments. `decoded` is a folder that keeps the decoded images.
    A run that diverges or collapses raises `SrlibError`, and writes no weights for that stage.
    """
    out = Path(out).expanduser()
    require_count("seed", seed, 0)
    network = network_to_train(model, recipe_of(recipe).skip, seed)
    stages = _stages(recipe_of(recipe), steps, perceptual_steps, only)
    for stage in stages.values():
        if stage.loss.perceptual:
            pretrained_file(stage.loss.backbone)  # fail now, not after stage 1
    images = ImageSet.of(data)
    if select is not None:
        require_disjoint(training=[images], selection=[ImageSet.of(select)])
    watched = ImageSet.of(select) if select is not None else images if only else replace(images, limit=4)
    trainee = Trainee(network if isinstance(network, nn.Module) else build(network, seed), seed)
    if not any(parameter.requires_grad for parameter in trainee.parameters()):
        raise SrlibError(f"{type(trainee.network).__name__} has no parameters to train")
    refuse_to_overwrite(out, stages)
    require_writable(out)
    try:
        with FileLock(out / ".lock", timeout=0):
            sweep(out, RUN_FILES)
            patches = {name: Patches(images, s.patch, decoded or out / ".decoded", only) for name, s in stages.items()}
            cropped = replace(watched, crop=watched.crop or WATCHED_CROP)
            pairs = fragment_pairs(watched, only) if only else list(read_pairs(cropped))
            is_tuning = isinstance(network, nn.Module) and is_trained(network, pairs[:2])
            if is_tuning and isinstance(recipe, str):
                stages = _stages(recipe_of(recipe).for_tuning(), steps, perceptual_steps, only)
                if not getattr(network, "was_loaded", False):
                    mention(f"{out}: these weights look trained, so the rates are low; give a Recipe to choose them")
            # A new module's random weights cannot be drawn again, so they do not tell one run from another.
            with_weights = is_tuning or (isinstance(model, nn.Module) and was_overwritten(model))
            identity = {
                "network": describe_network(network, with_weights),
                "image": {name: content[:12] for name, content in images.file_digests.items()},
                "crop": images.crop,
                "selection images": watched.digest,
            } | ({"class": only.spec} if only else {})
            curve = _run_stages(trainee, stages, patches, pairs, seed, out, identity, _code_of(model, network))
            shutil.rmtree(out / ".decoded", ignore_errors=True)
    except Timeout:
        raise SrlibError(f"{out}: another process is training there") from None
    except SrlibError:  # only an interrupted run will want them again
        shutil.rmtree(out / ".decoded", ignore_errors=True)
        raise
    return Trained(trainee.network, out / "model.safetensors", curve)


def network_to_train(model: Trainable, skip: bool, seed: int = 0) -> Description | nn.Module:
    if isinstance(model, str) and model in PRESETS:
        return replace(PRESETS[model], skip=skip)
    if isinstance(model, str) and model not in NAMES and not Path(model).expanduser().exists():
        raise SrlibError(f"{model}: no such weights file, and not one of {', '.join((*PRESETS, *SHIPPED))}")
    if isinstance(model, Description):
        return model
    network = build(model, seed) if callable(model) and not isinstance(model, nn.Module) else copy_of(as_model(model))
    if isinstance(network, Foreign):
        raise SrlibError(f"{model}: spandrel's networks can upscale and be scored, but only ESRGAN can be trained here")
    return network


def _stages(recipe: Recipe, steps: int | None, perceptual_steps: int, only: TextureClass | None) -> dict[str, Stage]:
    require_count("perceptual steps", perceptual_steps, 0)
    recipe = recipe.within(only.router.fragment) if only else recipe
    stages = {"pixel": recipe.pixel if steps is None else replace(recipe.pixel, steps=steps)}
    if perceptual_steps:
        stages["perceptual"] = replace(recipe.perceptual, steps=perceptual_steps)
    return stages


def _code_of(model: Trainable, network: Description | nn.Module) -> list[Code]:
    """A module's own operations are in its fingerprint."""
    if isinstance(network, Description):
        return [network_code(network)]
    return [weights_code(network)] if callable(model) and not isinstance(model, nn.Module) else []


def _run_stages(
    trainee: Trainee,
    stages: dict[str, Stage],
    patches: dict[str, Patches],
    watched: list[Pair],
    seed: int,
    out: Path,
    identity: dict,
    code: list[Code],
) -> pd.DataFrame:
    curves: list[dict] = []
    finished: list[Weights] = []
    for name, stage in stages.items():
        code = code + stage_code(stage, patches[name].only)
        with _progress(f"{name} stage", stage.steps, patches[name].only) as report:
            outcome = run_stage(
                trainee,
                stage,
                patches[name],
                watched,
                seed=seed,
                device=default_device(),
                checkpoint=out / f"{name}.checkpoint",
                identity=identity,
                code=code,
                report=report,
            )
        identity = identity | {f"{name} stage": settings_of(stage)}  # the next stage holds only after this one
        curves += [{"stage": name} | point for point in outcome.curve]
        is_overtaken = name == "pixel" and (out / "perceptual.checkpoint").exists()  # the files may be stage 2's
        if not is_overtaken or outcome.status != "ok":
            with replacing(out / "curve.csv") as aside:
                pd.DataFrame(curves).to_csv(aside, index=False)
        if outcome.status != "ok":
            raise SrlibError(f"the {name} stage {outcome.status}: {outcome.reason}. See {out / 'curve.csv'}")
        if not (is_overtaken and is_whole(out / "model.safetensors")):
            save_weights(trainee.network, out / "model.safetensors", finished)
        finished.append(weights_of(trainee.network))
    return pd.DataFrame(curves)


@contextmanager
def _progress(title: str, steps: int, only: TextureClass | None) -> Iterator[Callable[[int], None]]:
    """A bar that starts at the first step, so that a refusal or a finished stage leaves none behind."""
    with ExitStack() as stack:
        bars: list[tqdm] = []

        def report(done: int) -> None:
            if not bars:  # `initial` keeps the steps before a resume out of the speed
                label, line = (f"{only.router.labels[only.number]}, {title}", only.number) if only else (title, 0)
                bars.append(stack.enter_context(tqdm(None, label, steps, unit="step", initial=done - 1, position=line)))
            bars[0].update()

        yield report
