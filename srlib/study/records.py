"""Records: one small JSON file for each finished job, named by its key, so that folders of them merge."""

import json
import platform
import subprocess
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import srlib
from srlib.devices import default_device, describe
from srlib.engine import gpu
from srlib.storage import CHECKOUT, Damaged, check_stamp, replacing, stamp

Record = dict[str, Any]


def write_record(path: Path, content: Record) -> None:
    record = stamp("record") | {"environment": environment()} | content
    lines = (f"{json.dumps(name)}: {json.dumps(value, default=float)}" for name, value in record.items())
    with replacing(path) as aside:
        aside.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def read_record(path: Path) -> Record:
    try:
        record = json.loads(path.read_bytes())
    except ValueError:
        raise Damaged(f"{path}: the record is damaged") from None
    check_stamp("record", record, path)
    return record


@cache
def environment() -> dict[str, str]:
    """The hardware, the versions and the commit."""
    packages = {name: version(name) for name in ("torch", "numpy", "pyiqa", "lpips")}
    found = {
        "hardware": describe(default_device()) + ", fast path" * gpu.is_fast(default_device()),
        "python": platform.python_version(),
        "srlib": srlib.__version__,
    }
    commit = ""
    if (CHECKOUT / ".git").exists():
        command = ["git", "-C", str(CHECKOUT), "describe", "--always", "--dirty"]
        commit = subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
    return found | packages | {"commit": commit or "unknown"}
