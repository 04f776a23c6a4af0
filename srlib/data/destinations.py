"""Naming the outputs of a batch of images so that none overwrites an original or another output."""

import unicodedata
from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path

from srlib.data.folders import list_images, mention_other_files
from srlib.data.images import is_our_output


def plan_outputs(inputs: Sequence[Path], out: Path) -> tuple[dict[Path, Path], list[str]]:
    """Each image's target, and a line for each input that has no images.

    The target is `out/<stem>.png`, under the image's own subfolders. If that is taken, `<stem>-2.png`, and so on.
    An earlier run's outputs are replaced, and are not taken for inputs.
    """
    stems: dict[Path, Path] = {}
    problems = []
    for source in inputs:
        if source.is_dir():
            mention_other_files(source)
            paths = list(list_images(source).values())
            paths = [path for path in paths if not (out.resolve() in path.resolve().parents and is_our_output(path))]
            stems |= {path: path.relative_to(source).with_suffix("") for path in paths}
            problems += [f"{source}: no images in this folder"] * (not paths)
        else:
            stems[source] = Path(source.stem)
    taken = {_identity(path) for path in stems}
    plain_names = {_identity(out / f"{stem}.png") for stem in stems.values()}
    targets = {}
    for source, stem in stems.items():
        numbered = (out / f"{stem}-{number}.png" for number in count(2))
        names = chain([out / f"{stem}.png"], (name for name in numbered if _identity(name) not in plain_names))
        targets[source] = next(
            name for name in names if _identity(name) not in taken and (is_our_output(name) or not name.exists())
        )
        taken.add(_identity(targets[source]))
    return targets, problems


def _identity(path: Path) -> str:
    """Equal for paths that macOS or Windows would take for one file."""
    return unicodedata.normalize("NFC", str(path.resolve())).casefold()
