"""Naming the outputs of a batch of images, so that no file is ever replaced and no result is made twice."""

import glob
import os
import unicodedata
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from srlib.data.folders import IMAGE_SUFFIXES, is_named_as_image, list_files, mention_other_files
from srlib.data.pictures import Picture
from srlib.data.results import WRITTEN_FORMATS, encode, is_our_output, is_result
from srlib.errors import SrlibError
from srlib.storage import move_over


def names_a_file(out: str) -> bool:
    """Whether `-o` means one picture, and not a folder. A slash at its end always means a folder."""
    path = Path(out)
    if path.suffix.lower() not in IMAGE_SUFFIXES or out.endswith(("/", os.sep)) or path.is_dir():
        return False
    if path.suffix.lower() not in WRITTEN_FORMATS:
        raise SrlibError(f"{out}: only {', '.join(WRITTEN_FORMATS)} files can be written")
    return True


def plain_targets(inputs: Sequence[Path], out: Path, suffix: str) -> tuple[dict[Path, Path], list[str]]:
    """For each image `out/<stem><suffix>`, under its own subfolders; and a line for each input that gives none.

    Earlier outputs in `out` are not taken for inputs.
    """
    targets: dict[Path, Path] = {}
    problems: list[str] = []
    for source in _with_wildcards_expanded(inputs):
        if not os.path.isdir(source):  # noqa: PTH112 - Path's raises at a name that is too long or not allowed
            targets[source] = out / f"{source.stem}{suffix}"
            continue
        files = list_files(source, problems.append)
        mention_other_files(source, files)
        images = [path for path in files if is_named_as_image(path)]
        images = [path for path in images if not (_real(out) in _real(path).parents and is_our_output(path))]
        targets |= {path: out / path.relative_to(source).with_suffix(suffix) for path in images}
        if not images:
            problems.append(f"{source}: no images in this folder")
    return targets, problems


def _with_wildcards_expanded(inputs: Sequence[Path]) -> Iterator[Path]:
    """Windows' shells leave `*.png` to the program."""
    for source in inputs:
        matches = [] if os.path.lexists(source) else glob.glob(str(source).replace("[", "[[]"))  # noqa: PTH207
        yield from map(Path, sorted(matches) or [str(source)])


class Destinations:
    """Gives a result its plain name or, if that is taken and `numbered`, `<stem>-2.png` and so on."""

    def __init__(self, inputs: Iterable[Path], plain_names: Iterable[Path], numbered: bool) -> None:
        self._taken = {_identity(path) for path in inputs}
        self._plain_names = {_identity(path) for path in plain_names}
        self._numbered = numbered

    def find(self, plain: Path, key: str) -> Path | None:
        """Where an earlier run left this very result."""
        for name in self._names(plain):
            if not os.path.lexists(name):
                break
            if is_result(name, key):
                self._taken.add(_identity(name))
                return name
        return None

    def write(self, plain: Path, key: str, picture: Picture) -> Path:
        """The name is claimed last, and in a way that only one process can, since another may be writing here too."""
        aside = plain.with_name(f".{uuid.uuid4().hex}.part")
        try:
            plain.parent.mkdir(parents=True, exist_ok=True)
            with aside.open("wb") as file:
                encode(file, picture, plain.suffix, key)
                file.flush()
                os.fsync(file.fileno())
            name = next(filter(_claim, self._names(plain)))
            self._taken.add(_identity(name))
            return move_over(aside, name)
        except OSError as error:
            raise SrlibError(f"{plain} could not be written: {error.strerror or error}") from None
        finally:
            with suppress(OSError):
                aside.unlink()

    def _names(self, plain: Path) -> Iterator[Path]:
        if _identity(plain) not in self._taken:
            yield plain
        if not self._numbered:
            raise SrlibError(f"{plain} exists, and is not this result; delete it, or choose another name")
        for number in count(2):
            name = plain.with_stem(f"{plain.stem}-{number}")
            if _identity(name) not in self._taken and _identity(name) not in self._plain_names:
                yield name


def _claim(name: Path) -> bool:
    try:
        name.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `resolve` raises at a link that leads back to itself


def _identity(path: Path) -> str:
    """Equal for paths that macOS or Windows would take for one file."""
    return unicodedata.normalize("NFC", str(_real(path))).casefold()
