"""Finding the images in a folder."""

import os
import sys
from functools import cache
from pathlib import Path

from srlib.errors import SrlibError, some_of

IMAGE_SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif"}
    | {".heic", ".heif", ".jxl", ".ppm", ".pgm"}  # unreadable, so refused by name, not passed over
)


def list_files(folder: Path) -> list[Path]:
    """All but the hidden files under `folder`. A subfolder that cannot be read is an error."""

    def refuse(error: OSError) -> None:
        raise SrlibError(f"{error.filename}: {error.strerror}")

    visited: set[Path] = set()
    paths: list[Path] = []
    for parent, subfolders, names in os.walk(folder, onerror=refuse, followlinks=True):
        visited.add(Path(parent).resolve())
        subfolders[:] = [s for s in subfolders if s[0] != "." and Path(parent, s).resolve() not in visited]
        paths += [Path(parent, n) for n in names if n[0] != "."]
    return sorted(paths, key=Path.as_posix)


def is_named_as_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def list_images(folder: Path) -> dict[str, Path]:
    """The images under `folder`, by name. Files that differ only in suffix keep it in their names."""
    by_stem: dict[str, list[Path]] = {}
    for path in filter(is_named_as_image, list_files(folder)):
        by_stem.setdefault(path.relative_to(folder).with_suffix("").as_posix(), []).append(path)
    return {stem + path.suffix * (len(same) > 1): path for stem, same in by_stem.items() for path in same}


@cache  # once is enough
def mention_other_files(folder: Path) -> None:
    if others := [path.name for path in list_files(folder) if not is_named_as_image(path)]:
        print(f"srlib: {folder}: passing over what is not named as an image: {some_of(others)}", file=sys.stderr)
