"""Checkpoints: all that a stage needs in order to go on, and the settings that it began with."""

import io
import json
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from srlib.storage import Damaged, check_stamp, replacing, stamp


def save_checkpoint(path: Path, settings: dict[str, Any], content: dict[str, Any]) -> None:
    # Through memory, because torch reports a full disk as an error in its own zip writer.
    torch.save(stamp("checkpoint") | {"settings": json.dumps(settings)} | content, buffer := io.BytesIO())
    with replacing(path) as aside:
        aside.write_bytes(buffer.getbuffer())


def load_checkpoint(path: Path) -> dict[str, Any]:
    """Its entries, with the `settings` decoded."""
    with _naming_damage(path):
        with zipfile.ZipFile(path) as archive:  # torch writes checksums, and never reads them
            if archive.testzip():
                raise zipfile.BadZipFile
        stored = torch.load(path, "cpu", weights_only=True)
    check_stamp("checkpoint", stored, path)
    stored["settings"] = json.loads(stored["settings"])
    stored["settings"].pop("training revision", None)  # release 0.1.0 had this in place of `code`
    return stored


def steps_of(path: Path) -> tuple[int, int]:
    """The steps that are done, and those that were asked for. This reads no tensor, so it is quick."""
    with _naming_damage(path):
        stored = torch.load(path, "meta", weights_only=True)
    check_stamp("checkpoint", stored, path)
    return stored["progress"]["step"], json.loads(stored["settings"])["steps"]


def network_in(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The network's blueprint, which is empty for a module of the user's, and its averaged weights."""
    stored = load_checkpoint(path)
    described, options = stored.get("blueprint"), dict(stored["settings"].get("network", {}))
    if described is None and "blocks" in options:  # release 0.1.0 noted the network only in the settings
        described = {"network": options.pop("class"), "config": options}
    averaged, prefix = stored["state"]["average"], "network."
    return described or {}, {name.removeprefix(prefix): t for name, t in averaged.items() if name.startswith(prefix)}


def unfinished_checkpoint(folder: Path) -> Path | None:
    """That of a run's last stage, if the stage has steps to go. A study's run has a single stage."""
    for path in (folder / "perceptual.checkpoint", folder / "pixel.checkpoint", folder / "checkpoint"):
        if path.is_file():
            with suppress(Damaged):  # the finished weights beside it are still good
                done, asked = steps_of(path)
                if done < asked:
                    return path
            break
    return None


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, RuntimeError, EOFError, ValueError, pickle.UnpicklingError):
        raise Damaged(f"{path}: the checkpoint is damaged; delete it to train this stage again") from None
