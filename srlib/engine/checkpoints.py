"""Checkpoints: all that a stage needs in order to go on, and what it must be asked for to be allowed to."""

import io
import json
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from srlib.storage import Damaged, check_stamp, replacing, require_same, stamp


def save_checkpoint(path: Path, settings: dict[str, Any], content: dict[str, Any]) -> None:
    # Through memory, because torch reports a full disk as an error in its own zip writer.
    torch.save(stamp("checkpoint") | {"settings": json.dumps(settings)} | content, buffer := io.BytesIO())
    with replacing(path) as aside:
        aside.write_bytes(buffer.getbuffer())


def load_checkpoint(path: Path, settings: dict[str, Any] | None = None) -> dict[str, Any]:
    """With `settings`, a checkpoint made under other ones is refused, naming the difference."""
    try:
        with zipfile.ZipFile(path) as archive:  # torch writes checksums, and never reads them
            if archive.testzip():
                raise zipfile.BadZipFile
        stored = torch.load(path, "cpu", weights_only=True)
    except (zipfile.BadZipFile, RuntimeError, EOFError, ValueError, pickle.UnpicklingError):
        raise Damaged(f"{path}: the checkpoint is damaged; delete it to train this stage again") from None
    check_stamp("checkpoint", stored, path)
    if settings:
        begun_with = json.loads(stored["settings"])
        begun_with.pop("training revision", None)  # release 0.1.0 had this in place of `code`
        require_same(begun_with, settings, f"{path.parent} holds a run")
    return stored
