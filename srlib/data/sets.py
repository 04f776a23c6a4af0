"""Sets of images: the embedded photographs, the benchmarks by name, and any folder."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from itertools import combinations
from pathlib import Path

from srlib.data.downloads import Download, find, find_or_unpack
from srlib.data.folders import by_name, list_images, mention
from srlib.data.layouts import high_resolution_only
from srlib.errors import SrlibError, some_of
from srlib.storage import digest, file_digest


@dataclass(frozen=True)
class Published:
    """A public set: its folder, its archive, and its full size, for labels and cost estimates."""

    folder: str
    archive: Download
    count: int
    megapixels_each: float


_DIV2K = "https://data.vision.ee.ethz.ch/cvl/DIV2K"
_DIV2K_TRAIN = Download(
    f"{_DIV2K}/DIV2K_train_HR.zip", "sha256:9d0b9c463f6e35b6c62cc6a930ee2224f670b34c1df841a57670f9acf0f6c335"
)
_DIV2K_VALID = Download(
    f"{_DIV2K}/DIV2K_valid_HR.zip", "sha256:20dd31fd84d777bc1cf5d6b7654a3f569c0aec74458ae094122ad1d0489900fc"
)
_BENCHMARKS = Download("https://cv.snu.ac.kr/research/EDSR/benchmark.tar", "md5:4ace41d33c2384b97e6b320cd0afd6ba")
_PIRM = Download("https://huggingface.co/datasets/eugenesiow/PIRM/resolve/main/data/PIRM_valid_HR.tar.gz")

PUBLISHED = {
    "DIV2K-train": Published("DIV2K_train_HR", _DIV2K_TRAIN, 800, 2.8),
    "DIV2K": Published("DIV2K_valid_HR", _DIV2K_VALID, 100, 2.8),
    "Set5": Published("benchmark/Set5/HR", _BENCHMARKS, 5, 0.11),
    "Set14": Published("benchmark/Set14/HR", _BENCHMARKS, 14, 0.23),
    "BSD100": Published("benchmark/B100/HR", _BENCHMARKS, 100, 0.15),
    "Urban100": Published("benchmark/Urban100/HR", _BENCHMARKS, 100, 0.77),
    "PIRM": Published("PIRM_valid_HR", _PIRM, 100, 0.3),
}

# Photographs inside the scikit-image wheel.
EMBEDDED = {
    "embedded-train": (
        *("motorcycle_left.png", "rocket.jpg", "ihc.png", "hubble_deep_field.jpg"),
        *("camera.png", "brick.png", "grass.png", "gravel.png"),
    ),
    "embedded-select": ("coffee.png",),
    "embedded": ("astronaut.png", "chelsea.png"),
}


@dataclass(frozen=True)
class ImageSet:
    """The images `[start:stop]` of a named set or a folder, at most `limit`, cut to a central `crop` square.

    Making one touches no file. The images are found, or downloaded, when `files` is first read.
    Of a folder that holds high- and low-resolution pairs, the set is the high-resolution images.
    """

    source: str
    start: int = 0
    stop: int | None = None
    limit: int | None = None
    crop: int | None = None

    @classmethod
    def of(cls, dataset: "str | os.PathLike[str] | ImageSet") -> "ImageSet":
        """A string is a set's name (in any case) or a folder. A `Path` is always a folder."""
        if isinstance(dataset, ImageSet):
            return replace(dataset)  # which looks at the files anew
        names = {name.lower(): name for name in (*PUBLISHED, *EMBEDDED)} | {"b100": "BSD100"}
        if isinstance(dataset, str) and dataset.lower() in names:
            if Path(dataset).is_dir():
                raise SrlibError(
                    f"{dataset!r} is both a named set and a folder here: write ./{dataset} for the folder, "
                    "or run from elsewhere for the set"
                )
            return cls(names[dataset.lower()])
        return cls(str(Path(dataset).expanduser().absolute()))

    @property
    def name(self) -> str:
        path = Path(self.source)
        return path.parent.name if path.name.upper() in ("HR", "GT") else path.name  # Set5/HR is Set5

    @property
    def is_at_hand(self) -> bool:
        """Whether `files` needs no download."""
        return self.source not in PUBLISHED or find(PUBLISHED[self.source].folder) is not None

    @cached_property
    def files(self) -> dict[str, Path]:
        """Each image's file, by its name: its path within the set, without the suffix."""
        everything = list(self._all_files().items())
        chosen = dict(everything[self.start : self.stop][: self.limit])
        if not chosen:
            raise SrlibError(f"{self.source}: no images" + (" left after the split" if everything else ""))
        return chosen

    @cached_property
    def file_digests(self) -> dict[str, str]:
        return {name: file_digest(path) for name, path in self.files.items()}

    @property
    def digest(self) -> str:
        """Changes when an image is added, removed, renamed or edited."""
        return digest([list(self.file_digests.items()), self.crop])

    def require_unchanged(self) -> None:
        """Work that is stored under this set's digest must have read these very files."""
        if replace(self).digest != self.digest:
            raise SrlibError(f"{self.source}: the images changed while they were in use; run again")

    def require_unpaired(self) -> None:
        """Training shrinks its own inputs, so whoever brings inputs must hear that they would not be learnt from."""
        if self.source in EMBEDDED or self.source in PUBLISHED:
            return
        references, others = _split_pairs(Path(self.source))
        if others:
            home = _common_folder(references)
            is_apart = not any(home in path.parents for path in others)
            raise SrlibError(
                f"{self.source} holds pairs of high- and low-resolution images, and training cannot learn from given "
                "pairs: it makes its own inputs by bicubic shrinking. To train in that way, "
                + (f"give {home}" if is_apart else "put the high-resolution images in a folder of their own")
            )

    def _all_files(self) -> dict[str, Path]:
        if self.source in EMBEDDED:
            return {Path(name).stem: _embedded_folder() / name for name in EMBEDDED[self.source]}
        if published := PUBLISHED.get(self.source):
            return list_images(find_or_unpack(published.folder, published.archive))
        folder = Path(self.source)
        if not folder.is_dir():
            raise SrlibError(f"{self.source}: no such folder, and not one of {', '.join((*PUBLISHED, *EMBEDDED))}")
        references, others = _split_pairs(folder)
        if not others:
            return by_name(references, folder)
        names = [path.relative_to(folder).as_posix() for path in others]
        mention(f"{folder}: passing over what is named as low-resolution, or not as high: {some_of(names, 3)}")
        return by_name(references, _common_folder(references))


DatasetLike = str | os.PathLike[str] | ImageSet


def require_disjoint(**roles: list[ImageSet]) -> None:
    """Refuse a file that serves in two roles (training, selection, test), under whatever names."""
    contents = {
        role: {content: images.files[name] for images in sets for name, content in images.file_digests.items()}
        for role, sets in roles.items()
    }
    for (role, files), (other_role, other_files) in combinations(contents.items(), 2):
        for content in files.keys() & other_files.keys():
            raise SrlibError(f"the {role} image {files[content]} is also the {other_role} image {other_files[content]}")


def _split_pairs(folder: Path) -> tuple[list[Path], list[Path]]:
    """The images that can be references, and the others."""
    names = {path: path.relative_to(folder).with_suffix("").as_posix() for path in list_images(folder).values()}
    high = set(high_resolution_only(names.values()))
    return [path for path in names if names[path] in high], [path for path in names if names[path] not in high]


def _common_folder(paths: list[Path]) -> Path:
    return Path(os.path.commonpath([path.parent for path in paths]))


def _embedded_folder() -> Path:
    package = find_spec("skimage")
    if package is None or package.origin is None:
        raise SrlibError("the embedded photographs come with scikit-image: pip install scikit-image")
    return Path(package.origin).parent / "data"
