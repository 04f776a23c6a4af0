"""Whether the daring parts of the fast path give the plain path's results on this very GPU.

`engine/gpu_trial.py` finds that out in a process of its own, where a crash harms nothing. Its findings are kept for
this GPU, this torch and this code.
"""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

import torch
from filelock import FileLock

from srlib.devices import describe
from srlib.errors import SrlibError
from srlib.storage import digest, file_digest, replacing

Findings = dict[str, str]  # for each part, MATCHES or what went wrong
PARTS = {"cuda": ("fused", "graph"), "mps": ("upscaling",)}
MATCHES = "matches"
MOST_SECONDS = 90
# Outcomes that say nothing of the next time: the card was full or taken, or the process was stopped.
PASSING_TROUBLES = ("out of memory", "ALLOC_FAILED", "busy or unavailable", "the check ended", "the check timed out")


def has_passed(part: str, device: torch.device) -> bool:
    return findings(device)[part] == MATCHES


def findings(device: torch.device) -> Findings:
    if describe(device) not in _known():
        check(device)
    return _known()[describe(device)]


def assume(device: torch.device, found: Findings) -> None:
    """For this process. The trial must use the parts that it tries."""
    _known()[describe(device)] = found


def check(device: torch.device, afresh: bool = False) -> Findings:
    file = _file_for(device)
    with ExitStack() as turn:
        with suppress(OSError):  # with no cache to write to, each process checks for itself
            turn.enter_context(FileLock(file.with_suffix(".lock")))
        found = None if afresh else _recalled(file)
        if found is None:
            print(f"Checking the fast path on {describe(device)}; the outcome is kept.", file=sys.stderr, flush=True)
            found = _try_in_a_new_process(device)
            if set(found.values()) != {MATCHES}:
                print(f"Going on without what failed ({in_words(found)}).", file=sys.stderr, flush=True)
            if not any(words in in_words(found) for words in PASSING_TROUBLES):
                with suppress(SrlibError), replacing(file) as aside:
                    aside.write_text(json.dumps(found), "utf-8")
    assume(device, found)
    return found


def in_words(found: Findings) -> str:
    return "; ".join(f"{part}: {outcome}" for part, outcome in found.items())


def _try_in_a_new_process(device: torch.device) -> Findings:
    """It prints a line for each part as it goes, so a crash leaves the earlier findings standing."""
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    command = [sys.executable, "-P", "-m", "srlib.engine.gpu_trial", str(device)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "SRLIB_GPU_FAST": "1"}
    try:
        done = subprocess.run(command, env=environment, capture_output=True, timeout=MOST_SECONDS, check=False)
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        printed, ending = done.stdout, f"the check ended with status {done.returncode} {last_words}".strip()
    except subprocess.TimeoutExpired as expired:
        printed, ending = expired.stdout or b"", "the check timed out"
    lines = dict(line.partition(": ")[::2] for line in printed.decode(errors="replace").splitlines())
    return {part: lines.get(part, ending) for part in PARTS[device.type]}


def _recalled(file: Path) -> Findings | None:
    try:
        return json.loads(file.read_bytes())
    except (OSError, ValueError):
        return None


def _file_for(device: torch.device) -> Path:
    import pooch

    code = [file_digest(file) for file in sorted(Path(__file__).parent.glob("*.py"))]
    return Path(pooch.os_cache("srlib")) / "gpus" / f"{digest([describe(device), torch.__version__, code])}.json"


@cache
def _known() -> dict[str, Findings]:
    """By the GPU's name. As a global, this would be part of the digest of every function that trains."""
    return {}
