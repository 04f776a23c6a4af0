"""What every stored file shares: a format version, a digest, and being written whole or not at all."""

import hashlib
import json
import os
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

from srlib.errors import SrlibError, some_of

CHECKOUT = Path(__file__).resolve().parents[1]
FORMATS = {"weights": 1, "checkpoint": 1, "record": 1, "search": 1, "verdicts": 1}
WAITS_FOR_READERS = (0.01, 0.1, 0.5, 2.0, 5.0)  # seconds


def stamp(kind: str) -> dict[str, Any]:
    """The entries that open a stored file of this kind."""
    return {"format": f"srlib-{kind}", "version": FORMATS[kind]}


class Damaged(SrlibError):
    """A stored file that is cut short or garbled."""


def check_stamp(kind: str, stored: object, path: Path) -> None:
    if not (
        isinstance(stored, dict) and stored.get("format") == f"srlib-{kind}" and type(stored.get("version")) is int
    ):
        raise SrlibError(f"{path}: not an srlib {kind} file")
    if stored["version"] > FORMATS[kind]:
        raise SrlibError(
            f"{path}: {kind} format {stored['version']} is newer than this srlib reads ({FORMATS[kind]}); upgrade srlib"
        )


@contextmanager
def replacing(path: Path, only_if_new: bool = False) -> Iterator[Path]:
    """Yield a name to write to. It replaces `path` only if the block succeeds, and once it is on the disk."""
    aside = path.with_name(f".{digest(path.name)}.{uuid.uuid4().hex}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield aside
        with aside.open("r+b") as file:  # Windows syncs only what is open for writing
            os.fsync(file.fileno())  # or a machine that vanishes may keep the new name with no content
        if only_if_new:
            path.touch(exist_ok=False)
        move_over(aside, path)
    except OSError as error:
        raise SrlibError(f"{path}: could not be written: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            aside.unlink()


def move_over(source: Path, target: Path) -> Path:
    """Windows refuses while either file is open, as it may be for a moment in a virus scanner or another process."""
    for seconds in WAITS_FOR_READERS:
        with suppress(PermissionError):
            return source.replace(target)
        time.sleep(seconds)
    return source.replace(target)


def write_json(kind: str, path: Path, content: dict[str, Any]) -> None:
    """With its stamp, and an entry to a line."""
    lines = (
        f"{json.dumps(name)}: {json.dumps(value, default=float)}" for name, value in (stamp(kind) | content).items()
    )
    with replacing(path) as aside:
        aside.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8", newline="\n")


def read_json(kind: str, path: Path) -> dict[str, Any]:
    try:
        stored = json.loads(path.read_bytes())
    except ValueError:
        raise Damaged(f"{path}: the {kind} file is damaged") from None
    check_stamp(kind, stored, path)
    return stored


def sweep(folder: Path, names: Iterable[str] | None = None) -> None:
    """Remove what a killed process left half written. The caller holds the folder's lock.

    In a folder that is not ours alone, give the `names` of our files.
    """
    for pattern in [".*.part"] if names is None else [f".{digest(name)}.*.part" for name in names]:
        for leftover in folder.glob(pattern):
            leftover.unlink(missing_ok=True)


def digest(description: object) -> str:
    """A short hash of anything that JSON can hold, the same on every machine."""
    plain = json.loads(json.dumps(description, default=float), parse_int=float)  # so that 0 and 0.0 agree
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:12]


def settings_of(config: Any) -> dict[str, Any]:
    """A dataclass's fields that differ from their defaults. A new option then leaves old keys and checkpoints valid."""
    values = {
        field.name: getattr(config, field.name)
        for field in fields(config)
        if getattr(config, field.name) != field.default
    }
    return {name: settings_of(value) if is_dataclass(value) else value for name, value in values.items()}


def require_same(stored: dict[str, Any], asked: dict[str, Any], what: str) -> None:
    """Refuse to resume work that was begun with other settings, naming the difference."""
    if changes := _differences(*json.loads(json.dumps([stored, asked], default=float))):
        raise SrlibError(
            f"{what} with other settings ({some_of(changes, 3)}). Repeat those to resume it, or choose another place"
        )


def _differences(before: Any, now: Any, name: str = "") -> list[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        return [
            change
            for key in before | now
            for change in _differences(before.get(key, "absent"), now.get(key, "absent"), f"{name} {key}".strip())
        ]
    return [] if before == now else [f"{name} was {before}, is now {now}"]


def file_digest(path: Path) -> str:
    try:
        status = path.stat()
        return _file_digest(path, status.st_size, status.st_ctime_ns, status.st_mtime_ns)
    except OSError as error:
        raise SrlibError(f"{path}: {error.strerror}") from None


@cache
def _file_digest(path: Path, *unchanged_since: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def require_writable(folder: Path) -> None:
    """Make the folder, and find out before the long work that its result could not be kept."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise SrlibError(f"{folder}: cannot be written to: {cause}") from None
