"""`srlib.train`: a network, a set of images and a folder in; weights and a learning curve out."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout
from torch import nn

from srlib.data.damage import Damage, DamageLike
from srlib.data.folders import mention
from srlib.data.pairs import Pair, fragment_pairs, read_pairs
from srlib.data.patches import Patches
from srlib.data.resize import shrink
from srlib.data.routing import TextureClass
from srlib.data.sets import DatasetLike, ImageSet, require_disjoint
from srlib.devices import default_device
from srlib.engine.loop import Trainee
from srlib.engine.recipes import PEERS_BY_PRESET, RECIPES, Recipe, Stage, Term, recipe_of
from srlib.errors import SrlibError, require_count
from srlib.networks import PRESETS
from srlib.networks.base import Description, build, copy_of, is_built_in
from srlib.runs.drive import decoded_folder
from srlib.runs.jobs import settle_damage
from srlib.runs.keys import describe_network, describe_stage
from srlib.runs.preparation import Ranked, crops_to_rank, run_prepared
from srlib.runs.preparation_samples import preparation_code
from srlib.runs.run_folder import RUN_FILES, Weights, refuse_to_overwrite, save_weights, weights_of
from srlib.runs.samples import images_code, network_code, stage_code, term_code, weights_code
from srlib.runs.staleness import Code
from srlib.runs.starting import is_trained, was_overwritten
from srlib.runs.watching import Curve, FolderWatcher, LiveCurves, write_curve
from srlib.storage import require_writable, sweep
from srlib.weights.files import NAMES, SHIPPED, ModelLike, as_model, is_whole
from srlib.weights.foreign import Foreign
from srlib.weights.pretrained import pretrained_file

WATCHED_CROP = 256
Trainable = ModelLike | Description | Callable[[], nn.Module]


@dataclass(frozen=True)
class Trained:
    """The network with its averaged weights, the file that holds them, and the learning curve."""

    model: nn.Module
    path: Path
    curve: pd.DataFrame


@dataclass(frozen=True)
class _Material:
    """What one stage trains on and is watched on, and the code that read them."""

    patches: Patches
    watched: list[Pair]
    code: list[Code]


def train(
    data: DatasetLike,
    out: str | os.PathLike[str],
    model: Trainable = "mfsr-small",
    *,
    lr: str | os.PathLike[str] | None = None,
    steps: int | None = None,
    perceptual_steps: int = 0,
    seed: int = 0,
    recipe: str | Recipe = "fast",
    loss: Term | Sequence[Term] = (),
    damage: DamageLike = None,
    select: DatasetLike | None = None,
    only: TextureClass | None = None,
    decoded: Path | None = None,
) -> Trained:
    """Train on `data` and write `out/model.safetensors`. Call it again to resume, or with more steps to go further.

    `model` is a preset's name, a description such as `MFSR(blocks=4)`, a shipped model, a weights file, a class, or a
    module, which is copied and left as it was. Trained weights are fine-tuned, at lower rates, unless `recipe` is a
    `Recipe`. `steps` is the pixel stage's length, by default the recipe's. `loss` adds terms of your own.
    The inputs are shrunk from `data`, unless it holds pairs or `lr` is a folder of them. `damage` blurs them, adds
    noise and compresses them: True is a mix for real pictures, and a `Damage` or its text sets each kind.
    `out/curve.csv` and `out/sample.png` follow the images of `select`, or else a few training images.
    With `select`, the weights that did best on those are kept too, as `out/best.safetensors`.
    With `only`, both sets are cut down to one class of fragments. `decoded` is a folder that keeps the decoded images.
    A run that diverges or collapses raises `SrlibError`, and writes no model for that stage.
    """
    out, may_tune, recipe = Path(out).expanduser(), isinstance(recipe, str), recipe_of(recipe).with_terms(loss or ())
    if may_tune and isinstance(model, str) and model in PEERS_BY_PRESET:
        recipe = recipe.for_peer(PEERS_BY_PRESET[model])
        if not perceptual_steps:
            mention(f"{out}: {PEERS_BY_PRESET[model]}'s own losses are in stage 2, so ask for perceptual steps")
    if damage := Damage.of(damage):
        recipe = recipe.with_damage(damage)
    images = ImageSet.of(data, lr)
    require_count("seed", seed, 0)
    network = network_to_train(model, recipe.skip, seed)
    stages = _stages(recipe, steps, perceptual_steps, images, only)
    for stage in stages.values():  # fail now, not after stage 1
        describe_stage(stage)
        if stage.loss.perceptual:
            pretrained_file(stage.loss.backbone)
    watched = _watched_images(images, select, only)
    trainee = Trainee(network if isinstance(network, nn.Module) else build(network, seed), seed)
    if not any(parameter.requires_grad for parameter in trainee.parameters()):
        raise SrlibError(f"{type(trainee.network).__name__} has no parameters to train")
    refuse_to_overwrite(out, stages)
    with _holding(out), ExitStack() as open_files:
        materials = {}
        for name, stage in stages.items():
            materials[name] = _read_material(stage, images, watched, decoded or decoded_folder(out), only)
            open_files.callback(materials[name].patches.close)
        if any(stage.loss.rank for stage in stages.values()):
            crops_to_rank(replace(images, damage=None), decoded or decoded_folder(out)).close()
        is_tuning = isinstance(network, nn.Module) and _looks_trained(network, materials["pixel"].watched[:2])
        if is_tuning and may_tune:
            stages = _stages(recipe.for_tuning(), steps, perceptual_steps, images, only)
            if not getattr(network, "was_loaded", False):
                mention(f"{out}: these weights look trained, so the rates are low; give a Recipe to choose them")
        elif is_tuning and recipe.pixel.rate in (usual.pixel.rate for usual in RECIPES.values()):
            mention(f"{out}: this recipe's rates would undo what these weights have learnt; give recipe.for_tuning()")
        # A new module's random weights cannot be drawn again, so they do not tell one run from another.
        with_weights = is_tuning or (isinstance(model, nn.Module) and was_overwritten(model))
        identity: dict[str, Any] = {
            "network": describe_network(network, with_weights),
            "image": {name: content[:12] for name, content in images.file_digests.items()},
            "crop": images.crop,
            "selection images": watched.digest,
        }
        for name, content in images.lr_digests.items():
            identity["image"][name] += f" with the input {content[:12]}"
        if only:
            identity["class"] = only.spec
        code = _code_of(model, network)
        ranked = partial(_train_ranked, trainee.network, images, recipe, stages, seed, out, decoded)
        curve = _run_stages(trainee, stages, materials, ranked, seed, out, identity, code, select is not None)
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


def _stages(
    recipe: Recipe, steps: int | None, perceptual_steps: int, images: ImageSet, only: TextureClass | None
) -> dict[str, Stage]:
    require_count("perceptual steps", perceptual_steps, 0)
    if only:
        recipe = recipe.within(only.router.fragment)
    stages = {"pixel": recipe.pixel if steps is None else replace(recipe.pixel, steps=steps)}
    if perceptual_steps:
        stages["perceptual"] = replace(recipe.perceptual, steps=perceptual_steps)
    else:
        recipe.require_no_terms_for_stage_2("ask for perceptual steps")
    return {name: settle_damage(stage, images, images)[0] for name, stage in stages.items()}


def _watched_images(images: ImageSet, select: DatasetLike | None, only: TextureClass | None) -> ImageSet:
    if select is None:
        return replace(images, limit=images.limit if only else 4, damage=None)
    selection = ImageSet.of(select)
    require_disjoint(training=[images], selection=[selection])
    if images.is_paired and not selection.is_paired:
        mention(f"{selection.source}: no inputs are given here, so the curve and the best weights follow shrunk ones")
    return selection


def _read_material(
    stage: Stage, images: ImageSet, watched: ImageSet, decoded: Path, only: TextureClass | None
) -> _Material:
    """One error names every image that cannot be used, in both sets."""
    stage, images, watched = settle_damage(stage, images, watched)
    problems = []
    try:
        cropped = replace(watched, crop=watched.crop or WATCHED_CROP)
        pairs = fragment_pairs(watched, only) if only else list(read_pairs(cropped))
    except SrlibError as error:
        problems += str(error).splitlines()
    try:
        patches = Patches(images, stage.patch, decoded, only, stage.draws)
    except SrlibError as error:
        problems += str(error).splitlines()
    else:
        if not problems:
            return _Material(patches, pairs, images_code(images) + images_code(watched))
        patches.close()
    raise SrlibError("\n".join(dict.fromkeys(problems)))  # an image may be in both


def _looks_trained(network: nn.Module, pairs: list[Pair]) -> bool:
    """Weights that learnt from clean inputs may do badly on this run's, which is the reason to tune them."""
    clean = [replace(pair, lr=shrink(pair.hr)) for pair in pairs]
    if all((one.lr == other.lr).all() for one, other in zip(pairs, clean, strict=True)):
        return is_trained(network, pairs)
    return is_trained(network, pairs) or is_trained(network, clean)


@contextmanager
def _holding(out: Path) -> Iterator[None]:
    """The folder, for this process alone. Its decoded images stay only for a run that was interrupted."""
    require_writable(out)
    try:
        with FileLock(out / ".lock", timeout=0):
            sweep(out, RUN_FILES)
            try:
                yield
            except SrlibError:
                shutil.rmtree(decoded_folder(out), ignore_errors=True)
                raise
            shutil.rmtree(decoded_folder(out), ignore_errors=True)
    except Timeout:
        raise SrlibError(f"{out}: another process is training there") from None


def _code_of(model: Trainable, network: Description | nn.Module) -> list[Code]:
    """A module's own operations are in its fingerprint."""
    if isinstance(network, Description):
        return [network_code(network)]
    return [weights_code(network)] if callable(model) and not isinstance(model, nn.Module) else []


def _train_ranked(
    network: Any, images: ImageSet, recipe: Recipe, stages: dict[str, Stage], seed: int, out: Path, decoded: Path | None
) -> tuple[list[nn.Module], Patches]:
    """For RankSRGAN's ranker: an SRGAN and an ESRGAN as wide as `network`, each trained as a run of its own."""
    width, decoded = network.config.width if is_built_in(network) else 64, decoded or decoded_folder(out)
    options: dict[str, Any] = {"steps": stages["pixel"].steps, "perceptual_steps": stages["perceptual"].steps}
    models = []
    for name in ("srgan", "esrgan"):
        mention(f"{out / name}: training {name.upper()}, whose outputs the ranker learns from")
        peer, its_recipe = replace(PRESETS[name], width=width, skip=recipe.skip), recipe.for_peer(name.upper())
        models.append(train(images, out / name, peer, seed=seed, recipe=its_recipe, decoded=decoded, **options).model)
    return models, crops_to_rank(replace(images, damage=None), decoded)


def _run_stages(
    trainee: Trainee,
    stages: dict[str, Stage],
    materials: dict[str, _Material],
    ranked: Ranked,
    seed: int,
    out: Path,
    identity: dict[str, Any],
    code: list[Code],
    keeps_best: bool,
) -> pd.DataFrame:
    curve: Curve = []
    finished: list[Weights] = []
    with LiveCurves() as live:
        for name, stage in stages.items():
            material, only = materials[name], materials[name].patches.only
            code = code + material.code + stage_code(stage, only) + preparation_code(stage)
            code += [term_code(term, stage, term.function) for term in stage.loss.own]
            bar: dict[str, Any] = {"desc": f"{name} stage", "total": stage.steps}
            if only:
                bar |= {"desc": f"{only.router.labels[only.number]}, {name} stage", "position": only.number}
            with closing(FolderWatcher(out, name, curve, live, keeps_best, **bar)) as watcher:
                outcome = run_prepared(
                    trainee,
                    stage,
                    material.patches,
                    material.watched,
                    ranked,
                    seed=seed,
                    device=default_device(),
                    checkpoint=out / f"{name}.checkpoint",
                    identity=identity,
                    code=code,
                    watcher=watcher,
                )
            identity = identity | {f"{name} stage": describe_stage(stage)}  # the next stage holds only after this one
            curve = curve + [{"stage": name} | point for point in outcome.curve]
            is_overtaken = name == "pixel" and (out / "perceptual.checkpoint").exists()  # the files may be stage 2's
            if not is_overtaken:
                write_curve(out, curve)
            if outcome.status != "ok":
                raise SrlibError(f"the {name} stage {outcome.status}: {outcome.reason}. See {out / 'curve.csv'}")
            if not (is_overtaken and is_whole(out / "model.safetensors")):
                save_weights(trainee.network, out / "model.safetensors", finished)
            finished.append(weights_of(trainee.network))
    return pd.DataFrame(curve)
