"""Which file in a folder of some method's outputs belongs to which picture."""

import os
import re
from collections.abc import Container, Sequence
from pathlib import Path

from srlib.data.folders import list_images, mention
from srlib.data.layouts import without_marks
from srlib.errors import SrlibError, some_of

TAG = re.compile(r"[-_. ]|[xX]4")  # where a tag after a name may begin


def images_in(folder: Path) -> dict[str, Path]:
    if not (files := list_images(folder)):
        raise SrlibError(f"{folder}: no images")
    return files


def shown_by(folders: Sequence[Path]) -> dict[str, Path]:
    """Every picture that any of these folders has an output for. Among several, a folder's own tag is no part of it."""
    pictures: dict[str, Path] = {}
    for folder in folders:
        files = images_in(folder)
        ending = os.path.commonprefix([name[::-1] for name in files])[::-1]  # noqa: RUF071, these are no paths
        start = TAG.search(ending)
        tag = ending[start.start() :] if start and len(files) > 1 and len(folders) > 1 else ""
        pictures = {name.removesuffix(tag): path for name, path in files.items()} | pictures
    return pictures


def match_outputs(references: list[str], folder: Path) -> dict[str, list[Path]]:
    """The files that could be each reference's output: by its own name, or else by that of its low-resolution twin."""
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
    if spare and any(found.values()):
        mention(f"{folder}: no reference for {some_of([path.name for path in spare.values()])}")
    return found


def _longest_start(name: str, names: Container[str]) -> str:
    """The longest wins, so that img_1_b's output is not taken for a tagged img_1."""
    ends = [len(name), *reversed([tag.start() for tag in TAG.finditer(name)])]
    return next((name[:end] for end in ends if name[:end] in names), name)


def the_output(name: str, paths: list[Path], folder: object) -> Path:
    if not paths:
        raise SrlibError(f"{folder}: no output for {name}")
    if len(paths) > 1:
        raise SrlibError(f"{folder}: both {paths[0].name} and {paths[1].name} could be {name}'s output")
    return paths[0]
