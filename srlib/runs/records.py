"""Records: one small JSON file for each finished job, named by its key, so that folders of them merge."""

import platform
import subprocess
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import srlib
from srlib.accel import gpu, self_check
from srlib.devices import default_device, describe
from srlib.storage import CHECKOUT, read_json, write_json

Record = dict[str, Any]
NOT_RUN = "not run yet"  # the status of a job that a published profile still lacks


def write_record(path: Path, content: Record) -> None:
    write_json("record", path, {"environment": environment()} | content)


def read_record(path: Path) -> Record:
    return read_json("record", path)


@cache
def environment() -> dict[str, str]:
    """The hardware, a card's self-check, the versions and the commit."""
    packages = {name: version(name) for name in ("torch", "numpy", "pyiqa", "lpips")}
    device = default_device()
    found = {"hardware": describe(device), "python": platform.python_version(), "srlib": srlib.__version__}
    if gpu.is_fast(device):
        found["hardware"] += ", fast path"
        found["self-check"] = self_check.in_words(self_check.findings(device))
    commit = ""
    if (CHECKOUT / ".git").exists():
        command = ["git", "-C", str(CHECKOUT), "describe", "--always", "--dirty"]
        commit = subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
    return found | packages | {"commit": commit or "unknown"}
