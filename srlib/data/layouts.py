"""Telling high-resolution images from their low-resolution twins by name, as the field's data sets are laid out."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Literal

Mark = Literal["high", "low"] | None

# A whole word in the name of a file or folder: img_1_HR, LR_bicubic, GTmod12, LRbicx4.
_WORD = r"(?<![a-z])(?:{})(?![a-z])"
_HIGH = re.compile(_WORD.format(r"(?:hr|hq|gt)(?:mod\d+)?|hi(?:gh)?[-_ ]?res(?:olution)?|ground[-_ ]?truth"), re.I)
_LOW = re.compile(_WORD.format(r"(?:lr|lq)(?:bicx?|x)?\d*|low?[-_ ]?res(?:olution)?"), re.I)
_FACTOR = re.compile(r"x[2348][dmw]?$", re.I)  # 0801x4; DIV2K's harder tracks add a letter
_ANY_FACTOR = re.compile(r"(?:x|srf_|(?<![a-z])lr)([2348])[dmw]?(?![a-z\d])", re.I)  # X2/, LRbicx3, SRF_4, _LR2
# Words that photographs have in their names too. They count only as the whole name of a folder.
_HIGH_FOLDERS = ("high", "target", "targets", "label", "labels")
_LOW_FOLDERS = ("low", "input", "inputs", "bicubic", "x2", "x3", "x4", "x8")


def high_resolution_only(names: Collection[str]) -> list[str]:
    """Of a folder's images, those that can be references: all of them, unless it holds pairs.

    One name does not make a folder paired, since `beach-LR` may be any photograph. An LR image must have its twin,
    or there must be a folder of each kind.
    """
    stems = {name: name.rpartition("/")[2] for name in names}
    by_folder = {name: _mark_of_folders(name) for name in names}
    seem_low = set(filter(is_low, names))
    twins = {without_marks(stems[name]) for name in names if name not in seem_low}
    with_twin = {name for name in seem_low if without_marks(stems[name]) in twins}
    if not (with_twin or {"high", "low"} <= set(by_folder.values())):
        return list(names)
    low = with_twin | {name for name in seem_low if by_folder[name] != "high"}
    rest = [name for name in names if name not in low]
    # Where the references are marked, what else lies there is some method's output, as in SelfExSR's folders.
    marked = [name for name in rest if "high" in (by_folder[name], _mark_of_file(stems[name]))] or rest
    # SelfExSR also keeps a copy of each reference for every scale.
    return [name for name in marked if _factors(name.rpartition("/")[0]) <= {4}] or marked


def is_low(name: str) -> bool:
    return "low" in (_mark_of_folders(name), _mark_of_file(name.rpartition("/")[2]))


def is_for_another_scale(name: str, reference: str = "") -> bool:
    """`box2` is not, beside a reference of that name."""
    return not _factors(name) <= _factors(reference) | {4}


def twins_of(references: Collection[str], lows: Collection[str]) -> dict[str, list[str]]:
    """For each reference, the names among `lows` that could be its ×4 input: one, if all is well."""
    by_path: dict[str, list[str]] = {}
    by_stem: dict[str, list[str]] = {}
    for name in lows:
        by_path.setdefault(_bare(name), []).append(name)
        by_stem.setdefault(_bare_stem(name), []).append(name)
    stems = Counter(map(_bare_stem, references))
    twins = {}
    for reference in references:
        found = by_path.get(_bare(reference), [])
        if not found and stems[_bare_stem(reference)] == 1:  # the two trees may have other subfolders
            found = by_stem.get(_bare_stem(reference), [])
        found = [name for name in found if not is_for_another_scale(name, reference)]
        shared = {name: len(_words(name) & _words(reference)) for name in found}  # val_HR/1 goes with val_LR/1
        twins[reference] = [name for name in found if shared[name] == max(shared.values())]
    return twins


def without_marks(name: str) -> str:
    """What an image's name shares with its twin's: `HR/img_1_HR` and `LR/X4/img_1x4` are both `img_1`."""
    *folders, stem = name.split("/")
    stem = re.sub(r"[-_. ]+", "_", _LOW.sub("", _HIGH.sub("", stem))).strip("_")
    plain_folders = [folder for folder in folders if not (_mark_in(folder) or _mark_of_word(folder))]
    return "/".join([*plain_folders, _FACTOR.sub("", stem).rstrip("_")])


def _bare(name: str) -> str:
    return without_marks(without_marks(name))  # twice, or box2 and box2x4 would differ


def _bare_stem(name: str) -> str:
    return _bare(name.rpartition("/")[2])


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+|\d+", name.lower()))


def _factors(name: str) -> set[int]:
    return set(map(int, _ANY_FACTOR.findall(name)))


def _mark_of_file(stem: str) -> Mark:
    if _LOW.search(stem):  # even in img_1_HR_LR
        return "low"
    if _HIGH.search(stem):
        return "high"
    return "low" if _FACTOR.search(stem) else None


def _mark_of_folders(name: str) -> Mark:
    """The innermost mark decides, and a common word only where there is none: `HR/x4` holds references."""
    folders = name.split("/")[:-1][::-1]
    return next(filter(None, [*map(_mark_in, folders), *map(_mark_of_word, folders)]), None)


def _mark_in(text: str) -> Mark:
    says_high, says_low = bool(_HIGH.search(text)), bool(_LOW.search(text))
    if says_high == says_low:
        return None
    return "high" if says_high else "low"


def _mark_of_word(folder: str) -> Mark:
    if folder.lower() in _HIGH_FOLDERS:
        return "high"
    return "low" if folder.lower() in _LOW_FOLDERS else None
