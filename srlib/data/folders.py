"""Finding the images in a folder."""

import os
import sys
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from srlib.errors import SrlibError, some_of

IMAGE_SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif"}
    | {".heic", ".heif", ".jxl", ".ppm", ".pgm"}  # unreadable, so refused by name, not passed over
)
RAW_SUFFIXES = frozenset(
    {".dng", ".cr2", ".cr3", ".nef", ".nrw", ".arw", ".raf", ".orf", ".rw2", ".pef", ".srw", ".3fr", ".iiq", ".x3f"}
)
SAMPLE_COMMENT = b"bicubic, the network in training, the original"


def _refuse(problem: str) -> None:
    raise SrlibError(problem)


def list_files(folder: Path, unreadable: Callable[[str], object] = _refuse) -> list[Path]:
    """All but the hidden files under `folder`. `unreadable` is told of a subfolder that cannot be read."""
    visited: set[str] = set()
    paths: list[Path] = []
    walk = os.walk(folder, onerror=lambda error: unreadable(f"{error.filename}: {error.strerror}"), followlinks=True)
    for parent, subfolders, names in walk:
        visited.add(os.path.realpath(parent))
        subfolders[:] = [s for s in subfolders if s[0] != "." and os.path.realpath(Path(parent, s)) not in visited]
        paths += [Path(parent, n) for n in names if n[0] != "."]
    return sorted(paths, key=Path.as_posix)


def is_named_as_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def is_named_as_raw(path: Path) -> bool:
    return path.suffix.lower() in RAW_SUFFIXES


def is_training_sample(path: Path) -> bool:
    """Whether it is the picture that a training keeps in its folder, which may lie among the images."""
    if not (path.name.startswith("sample") and path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return SAMPLE_COMMENT in file.read(256)


def list_images(folder: Path) -> dict[str, Path]:
    """The images under `folder`, by name."""
    files = [path for path in list_files(folder) if not is_training_sample(path)]
    mention_other_files(folder, files)
    return by_name(filter(is_named_as_image, files), folder)


def by_name(paths: Iterable[Path], folder: Path) -> dict[str, Path]:
    """A name is the path within `folder`. Files that differ only in suffix keep it in their names."""
    by_stem: dict[str, list[Path]] = {}
    for path in paths:
        by_stem.setdefault(path.relative_to(folder).with_suffix("").as_posix(), []).append(path)
    return {stem + path.suffix if len(same) > 1 else stem: path for stem, same in by_stem.items() for path in same}


def mention_other_files(folder: Path, files: list[Path]) -> None:
    if raw := [path.name for path in files if is_named_as_raw(path)]:
        mention(f"{folder}: passing over raw files, which must be developed first: {some_of(raw)}")
    if others := [path.name for path in files if not (is_named_as_image(path) or is_named_as_raw(path))]:
        mention(f"{folder}: passing over what is not named as an image: {some_of(others)}")


@cache  # once is enough
def mention(remark: str) -> None:
    print(f"srlib: {remark}", file=sys.stderr)
