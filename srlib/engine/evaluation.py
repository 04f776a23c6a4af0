"""`srlib.evaluate`: score a network, or a folder of some method's outputs, on a set."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from srlib.data.images import read_rgb
from srlib.data.pairs import read_reference
from srlib.data.resize import crop_to_scale, shrink
from srlib.data.sets import DatasetLike, ImageSet
from srlib.engine.metrics import Scorer
from srlib.engine.upscaling import upscale
from srlib.errors import SrlibError, some_of
from srlib.networks.weights import ModelLike, as_model


class Incomplete(SrlibError):
    """Some images could not be scored. `problems` has a line for each, and `scores` holds the others."""

    def __init__(self, problems: list[str], scores: pd.DataFrame) -> None:
        super().__init__("\n".join(problems))
        self.problems, self.scores = problems, scores


def evaluate(
    model: ModelLike | None,
    dataset: DatasetLike,
    metrics: str | Sequence[str] = ("psnr", "ssim", "lpips"),
    *,
    outputs: str | os.PathLike[str] | None = None,
) -> pd.DataFrame:
    """One row an image, with the column `image` and one a metric.

    Give `model=None` and `outputs`, a folder, to score images that some other program made. An output has its
    reference's name, with or without a tag after it (`baboon_ESRGAN.png`, `babyx4.png`).
    A mean over fewer images would mislead, so an image that cannot be scored is named before the scoring starts,
    and the call ends in `Incomplete`.
    """
    if (model is None) == (outputs is None):
        raise SrlibError("give either a model or a folder of outputs")
    network = None if model is None else as_model(model)
    scorer, images = Scorer(metrics), ImageSet.of(dataset)
    output_files = {} if outputs is None else _match_outputs(images, ImageSet.of(Path(outputs)))
    sound, problems = [], []
    for name in tqdm(images.files, "checking", leave=False, unit="image", disable=None):
        try:
            hr = read_reference(images, name, scorer.least_side, scorer.neediest)
            if network is None:
                _read_output(output_files[name], hr)
            sound.append(name)
        except SrlibError as error:
            problems.append(str(error))
            tqdm.write(f"srlib: {error}", file=sys.stderr)
    rows = []
    for name in tqdm(sound, images.name, leave=False, delay=2, unit="image"):
        hr = read_reference(images, name)
        sr = _read_output(output_files[name], hr) if network is None else upscale(shrink(hr), network, quiet=True)
        rows.append({"image": name} | scorer(sr, hr))
    scores = pd.DataFrame(rows, columns=["image", *scorer.names])
    if problems:
        raise Incomplete(problems, scores)
    return scores


def _match_outputs(references: ImageSet, outputs: ImageSet) -> dict[str, Path]:
    found: dict[str, list[Path]] = {name: [] for name in references.files}
    for name, path in outputs.files.items():
        # The longest name wins, so that img_1_b's output is not taken for a tagged img_1.
        ends = [len(name), *reversed([tag.start() for tag in re.finditer(r"[-_. ]|[xX]4", name)])]
        if owner := next((name[:end] for end in ends if name[:end] in found), None):
            found[owner].append(path)
    if missing := [name for name, paths in found.items() if not paths]:
        raise SrlibError(f"{outputs.source}: no output for {some_of(missing)}")
    for name, paths in found.items():
        if len(paths) > 1:
            raise SrlibError(f"{outputs.source}: both {paths[0].name} and {paths[1].name} could be {name}'s output")
    if spare := [path.name for path in sorted({*outputs.files.values()} - {paths[0] for paths in found.values()})]:
        print(f"srlib: {outputs.source}: no reference for {some_of(spare)}", file=sys.stderr)
    return {name: paths[0] for name, paths in found.items()}


def _read_output(path: Path, hr: np.ndarray) -> np.ndarray:
    output = crop_to_scale(whole := read_rgb(path))
    if output.shape != hr.shape:
        raise SrlibError(
            f"{path}: {whole.shape[1]}×{whole.shape[0]} pixels, but its reference is {hr.shape[1]}×{hr.shape[0]}"
        )
    return output
