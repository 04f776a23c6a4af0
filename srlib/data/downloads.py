"""Where data sets and metric weights are looked for, and how they are fetched when they are not there."""

import os
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from srlib.errors import SrlibError
from srlib.storage import CHECKOUT, file_digest


@dataclass(frozen=True)
class Download:
    """A file on the web. `checksum` is "algorithm:hex", or None where the publisher gives none."""

    url: str
    checksum: str | None = None

    def fetch(self, folder: Path) -> Path:
        import pooch

        name = self.url.rpartition("/")[2]
        downloader = pooch.HTTPDownloader(progressbar=True, timeout=30)
        pooch.get_logger().setLevel("WARNING")
        return _unless_a_web_page(Path(pooch.retrieve(self.url, self.checksum, name, folder, downloader=downloader)))


@dataclass(frozen=True)
class HubFile:
    """A file on the Hugging Face hub. It stays in the hub's cache, which other projects share."""

    repository: str
    name: str
    sha256: str | None = None

    @property
    def url(self) -> str:
        return f"https://huggingface.co/{self.repository}/resolve/main/{self.name}"

    def fetch(self) -> Path:
        from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

        if isinstance(cached := try_to_load_from_cache(self.repository, self.name), str):
            return Path(cached)
        get_hf_file_metadata(hf_hub_url(self.repository, self.name))  # fails at once, where the download would retry
        path = _unless_a_web_page(Path(hf_hub_download(self.repository, self.name)))
        if self.sha256 and file_digest(path) != self.sha256:
            path.resolve().unlink()
            raise ValueError("its checksum is wrong")
        return path


def _unless_a_web_page(path: Path) -> Path:
    """A captive portal answers every address with its own page."""
    with path.open("rb") as file:
        is_page = file.read(512).lstrip().lower().startswith((b"<!doctype", b"<html"))
    if is_page:
        path.resolve().unlink()
        raise ValueError("a web page came in its place")
    return path


def data_folders() -> list[Path]:
    """The folders to search, in order: `SRLIB_DATA` (or a checkout's `data/`), then the user's cache."""
    import pooch

    cache = Path(pooch.os_cache("srlib"))
    if chosen := os.environ.get("SRLIB_DATA"):
        return [Path(chosen).expanduser().resolve(), cache]
    return [CHECKOUT / "data", cache] if (CHECKOUT / "reproduce.sh").exists() else [cache]


def find(*relative: str) -> Path | None:
    """The first of these paths that exists under a data folder."""
    candidates = (folder / path for folder in data_folders() for path in relative)
    return next((path for path in candidates if path.exists()), None)


def find_or_unpack(relative: str, archive: Download) -> Path:
    """The folder `relative`. It appears only once the whole archive has been checked and unpacked."""
    from filelock import FileLock

    def unpack() -> Path:
        root = _download_folder()
        with FileLock(root / ".download.lock"):
            if not (root / relative).exists():
                packed = archive.fetch(root)
                try:
                    _unpack(packed, relative, root)
                except (shutil.ReadError, tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError):
                    packed.unlink()  # or, with no checksum to fail, it would be taken for the download next time
                    raise
                packed.unlink()
        return root / relative

    return find(relative) or _explain_failure(unpack, relative, archive.url)


def find_or_fetch(names: tuple[str, ...], source: Download | HubFile) -> Path:
    """The file under `weights/` with one of these names. A download takes the first."""
    relative = [f"weights/{name}" for name in names]

    def fetch() -> Path:
        return source.fetch() if isinstance(source, HubFile) else source.fetch(_download_folder() / "weights")

    return find(*relative) or _explain_failure(fetch, relative[0], source.url)


def _download_folder() -> Path:
    for folder in data_folders():
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        if os.access(existing, os.W_OK) and existing.stat().st_mode & 0o222:  # root passes the first test
            folder.mkdir(parents=True, exist_ok=True)
            return folder
    raise PermissionError("no data folder can be written to")


def _unpack(packed: Path, relative: str, root: Path) -> None:
    for leftover in root.glob(".unpacking-*"):
        shutil.rmtree(leftover)
    with tempfile.TemporaryDirectory(dir=root, prefix=".unpacking-") as aside:
        options = {} if packed.suffix == ".zip" else {"filter": "data"}  # nothing outside `aside`
        shutil.unpack_archive(packed, aside, **options)  # type: ignore[arg-type]
        if not (Path(aside) / relative).is_dir():
            raise shutil.ReadError(f"the archive holds no {relative}")
        _adopt(Path(aside), root)


def _adopt(unpacked: Path, root: Path) -> None:
    """Move in the folders that `root` lacks. Nothing that the user has there is replaced or added to."""
    for folder in filter(Path.is_dir, list(unpacked.iterdir())):
        target = root / folder.name
        if target.exists():
            _adopt(folder, target)
        else:
            folder.rename(target)


def _explain_failure(fetch: Callable[[], Path], relative: str, url: str) -> Path:
    try:
        return fetch()
    except Exception as error:  # the HTTP clients, the checksum and the archive readers share no base class
        cause = " ".join(str(error).split())[:200]
        raise SrlibError(
            f"{relative} is missing and its download failed ({cause}). "
            f"Fetch {url} and put it, unpacked if it is an archive, at {data_folders()[0] / relative}"
        ) from None
