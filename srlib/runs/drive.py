"""Sparing Google Drive, which uploads every file written there, and keeps each replaced one in its Trash."""

from pathlib import Path

import pooch

from srlib.storage import digest

DRIVE_FOLDERS = {"MyDrive", "My Drive", "Shareddrives", "Shared drives", ".shortcut-targets-by-id"}
DRIVE_SAVING_SECONDS = 600.0


def is_on_drive(path: Path) -> bool:
    """As Colab mounts it, or Drive's program for the desktop."""
    return not DRIVE_FOLDERS.isdisjoint(path.resolve().parts)


def decoded_folder(out: Path, name: str = ".decoded") -> Path:
    """Where the work in `out` keeps its decoded images: inside it or, if it is on Drive, in this machine's cache."""
    if not is_on_drive(out):
        return out / name
    return Path(pooch.os_cache("srlib")) / "decoded" / digest(str(out.resolve()))


def saving_seconds(path: Path | None, usual: float) -> float:
    """How long work may go on before this file is written again."""
    return DRIVE_SAVING_SECONDS if path and is_on_drive(path) else usual
