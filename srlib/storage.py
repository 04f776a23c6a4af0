"""What every stored file shares: a format version, a digest, and being written whole or not at all."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from srlib.errors import SrlibError

CHECKOUT = Path(__file__).resolve().parents[1]
FORMATS = {"weights": 1, "checkpoint": 1, "record": 1, "search": 1}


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
def replacing(path: Path) -> Iterator[Path]:
    """Yield a name to write to. It replaces `path` only if the block succeeds, and once it is on the disk."""
    aside = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield aside
        with aside.open("rb") as file:
            os.fsync(file.fileno())  # or a machine that vanishes may keep the new name with no content
        aside.replace(path)
    except OSError as error:
        raise SrlibError(f"{path}: could not be written: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            aside.unlink()


def sweep(folder: Path) -> None:
    """Remove what a killed process left half written. The caller holds the folder's lock."""
    for leftover in folder.glob(".*.part"):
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


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
