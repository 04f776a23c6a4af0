"""MMSR's training module (Figs. 2 and 6): one network for each class of fragments, trained side by side."""

import os
import re
import shutil
from collections.abc import Sequence
from concurrent.futures import Executor, wait
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from srlib.data.damage import Damage
from srlib.data.pairs import fragment_pairs
from srlib.data.patches import Patches
from srlib.data.routing import Router, TextureClass
from srlib.data.sets import DatasetLike, ImageSet
from srlib.devices import default_device
from srlib.engine.recipes import Recipe, recipe_of
from srlib.errors import SrlibError
from srlib.networks import MMSR, SRGAN
from srlib.networks.base import copy_of
from srlib.networks.mmsr import require_one_each
from srlib.runs.drive import decoded_folder
from srlib.runs.run_folder import save_weights
from srlib.runs.training import Trainable, Trained, network_to_train, train
from srlib.runs.watching import LiveCurves, write_best
from srlib.runs.workers import side_by_side
from srlib.storage import require_writable
from srlib.weights.files import load_model

PAPERS_MODELS = ("4-6", "2-2", "4-2")  # §3.2.2, taking the cheaper model where it names two
X_Y = re.compile(r"(\d+)-(\d+)")


def model_x_y(name: str, recipe: Recipe) -> tuple[SRGAN, Recipe]:
    """An SRGAN of X blocks, and `recipe` with SRGAN's losses and Y convs in the discriminator."""
    if not (found := X_Y.fullmatch(name)):
        raise SrlibError(f"an MMSR model is named by its blocks and its discriminator's convs, like 4-6, not {name!r}")
    recipe = recipe.for_peer("SRGAN")
    second_stage = replace(recipe.perceptual, discriminator_depth=int(found[2]))
    first_stage = replace(recipe.pixel, draws=1)  # choosing patches by their texture is what MMSR puts to the test
    return SRGAN(int(found[1]), skip=recipe.skip), replace(recipe, pixel=first_stage, perceptual=second_stage)


def train_mmsr(
    data: DatasetLike,
    out: str | os.PathLike[str],
    models: Sequence[Trainable] = PAPERS_MODELS,
    router: Router | None = None,
    *,
    lr: str | os.PathLike[str] | None = None,
    recipe: str | Recipe = "fast",
    executor: Executor | None = None,
    **options: Any,
) -> Trained:
    """Train a model for each class in `out/class-<n>/`, and write them together to `out/model.safetensors`.

    A model is "X-Y", or anything that `srlib.train` takes; `options` are its too, and hold for each class. Each class
    has its own process, and its own GPU where there are several. Call it again to resume.
    """
    out, router, patch = Path(out).expanduser(), router or Router(), recipe_of(recipe).pixel.patch
    require_one_each(len(models), router)
    images = ImageSet.of(data, lr)
    images.check_damage(Damage.of(options.get("damage")))
    classes = [TextureClass(router, number) for number in range(len(models))]
    arms = [model_x_y(m, recipe_of(recipe)) if isinstance(m, str) and X_Y.fullmatch(m) else (m, recipe) for m in models]
    if (
        any((out / name).exists() for name in ("model.safetensors", "pixel.checkpoint"))
        and not (out / "class-0").exists()
    ):
        raise SrlibError(f"{out} holds another model; move it away, or choose another folder")
    require_writable(out)
    for texture, (model, _) in zip(classes, arms, strict=True):  # so that no class fails after the others have trained
        network_to_train(model, skip=True)
        if options.get("select") is not None:
            fragment_pairs(ImageSet.of(options["select"]), texture)
        Patches(replace(images, damage=None), min(patch, router.fragment), decoded_folder(out), texture).close()
    with nullcontext(executor) if executor else side_by_side(len(models)) as workers:
        futures = [
            workers.submit(
                train,
                images,
                out / f"class-{texture.number}",
                model,
                recipe=own_recipe,
                only=texture,
                decoded=decoded_folder(out),
                **options,
            )
            for texture, (model, own_recipe) in zip(classes, arms, strict=True)
        ]
        with LiveCurves() as live:
            while wait(futures, timeout=1).not_done:  # one failed class must not stop the others
                live.draw({label: out / f"class-{number}" for number, label in enumerate(router.labels)})
    runs = [future.result() for future in futures]
    shutil.rmtree(decoded_folder(out), ignore_errors=True)
    mmsr = MMSR((run.model for run in runs), router)
    save_weights(mmsr, out / "model.safetensors", earlier_stages=())
    best_files = [run.path.with_stem("best") for run in runs]
    if all(file.exists() for file in best_files):
        best = (load_model(file, into=copy_of(run.model)) for file, run in zip(best_files, runs, strict=True))
        write_best(out, MMSR(best, router), best_at="each class's own")
    curve = pd.concat(run.curve.assign(**{"class": label}) for label, run in zip(router.labels, runs, strict=True))
    return Trained(mmsr.to(default_device()).eval(), out / "model.safetensors", curve.reset_index(drop=True))
