"""`srlib.evaluate`: score a network, or a folder of some method's outputs, on a set."""

import os
import re
import sys
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from srlib.data.folders import list_images, mention
from srlib.data.images import read_rgb
from srlib.data.layouts import without_marks
from srlib.data.pairs import read_reference
from srlib.data.resize import crop_to_scale, shrink
from srlib.data.sets import PUBLISHED, DatasetLike, ImageSet
from srlib.devices import naming_lack_of_memory
from srlib.engine.metrics import Scorer
from srlib.engine.upscaling import upscale
from srlib.errors import SrlibError, about, some_of
from srlib.weights.files import ModelLike, as_model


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
    reference's name or its input's, with or without a tag after it (`baboon_ESRGAN.png`, `babyx4.png`, `img_1_LR.png`).
    A mean over fewer images would mislead, so an image that cannot be scored is named, before the scoring starts if
    its file shows that, and the call ends in `Incomplete`.
    """
    if (model is None) == (outputs is None):
        raise SrlibError("give either a model or a folder of outputs")
    network = None if model is None else as_model(model)
    scorer, images = Scorer(metrics), ImageSet.of(dataset)
    _mention_missing_images(images)
    candidates = {} if outputs is None else _match_outputs(list(images.files), Path(outputs).expanduser())
    problems: dict[str, str] = {}

    @contextmanager
    def going_on_without(name: str) -> Iterator[None]:
        try:
            with naming_lack_of_memory(f"{images.files[name]}: scoring it"):
                yield
        except SrlibError as error:
            problems[name] = str(error)
            tqdm.write(f"srlib: {error}", file=sys.stderr)

    for name in tqdm(images.files, "checking", leave=False, unit="image", disable=None):
        with going_on_without(name):
            hr = read_reference(images, name, scorer.least_side, scorer.neediest)
            if network is None:
                _read_output(_the_output(name, candidates[name], outputs), hr)
    rows = []
    sound = [name for name in images.files if name not in problems]
    for name in tqdm(sound, images.name, leave=False, delay=2, unit="image"):
        with going_on_without(name):
            hr = read_reference(images, name)
            with about(images.files[name]):
                if network is None:
                    sr = _read_output(candidates[name][0], hr)
                else:
                    sr = upscale(shrink(hr), network, quiet=True)
                rows.append({"image": name} | scorer(sr, hr))
    scores = pd.DataFrame(rows, columns=["image", *scorer.names])
    if problems:
        raise Incomplete(list(problems.values()), scores)
    return scores


def _mention_missing_images(images: ImageSet) -> None:
    published, count = PUBLISHED.get(images.source), len(images.files)
    if published and images == ImageSet(images.source) and count != published.count:
        mention(f"{images.source} has {count} of {published.count} images here, so its means are not the whole set's")


def _match_outputs(references: list[str], folder: Path) -> dict[str, list[Path]]:
    """The files that could be each reference's output: by its own name, or else by that of its low-resolution twin."""
    if not folder.is_dir():
        raise SrlibError(f"{folder}: no such folder")
    found: dict[str, list[Path]] = {name: [] for name in references}
    spare = list_images(folder)
    for spelling in (str, without_marks):
        owners: dict[str, list[str]] = {}
        for name in references:
            owners.setdefault(spelling(name), []).append(name)
        unmatched = {name for name in references if not found[name]}
        for name, path in list(spare.items()):
            fitting = owners.get(_longest_start(spelling(name), owners), [])
            if len(fitting) == 1 and fitting[0] in unmatched:
                found[fitting[0]].append(path)
                del spare[name]
    if not any(found.values()):
        raise SrlibError(f"{folder}: no output for {some_of(references)}")
    if spare:
        print(f"srlib: {folder}: no reference for {some_of([path.name for path in spare.values()])}", file=sys.stderr)
    return found


def _longest_start(name: str, names: Container[str]) -> str:
    """The longest wins, so that img_1_b's output is not taken for a tagged img_1."""
    ends = [len(name), *reversed([tag.start() for tag in re.finditer(r"[-_. ]|[xX]4", name)])]
    return next((name[:end] for end in ends if name[:end] in names), name)


def _the_output(name: str, paths: list[Path], folder: object) -> Path:
    if not paths:
        raise SrlibError(f"{folder}: no output for {name}")
    if len(paths) > 1:
        raise SrlibError(f"{folder}: both {paths[0].name} and {paths[1].name} could be {name}'s output")
    return paths[0]


def _read_output(path: Path, hr: np.ndarray) -> np.ndarray:
    output = crop_to_scale(whole := read_rgb(path))
    if output.shape != hr.shape:
        raise SrlibError(
            f"{path}: {whole.shape[1]}×{whole.shape[0]} pixels, but its reference is {hr.shape[1]}×{hr.shape[0]}"
        )
    return output
