"""`check`: what this machine has, whether torch can use it, and how fast it is. Its output suits a bug report."""

import argparse
import os
import platform
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from unittest.mock import patch

import loky
import numpy as np
import torch

import srlib
from srlib.accel import gpu, self_check
from srlib.accel.inference import APPLE, CAPTURED_AT, for_upscaling
from srlib.accel.memory import reusing_memory
from srlib.data.resize import SCALE
from srlib.devices import default_device, describe, device_of, memory_bytes, usable_cards
from srlib.engine.loop import Trainee, TrainingStep
from srlib.engine.recipes import FAST
from srlib.engine.upscaling import upscale
from srlib.networks import PRESETS
from srlib.networks.base import build
from srlib.weights.files import DEFAULT_MODEL, load_model

TIMED_NETWORK, TIMED_SIDE, TIMED_SECONDS = "mfsr-small", 128, 2.0
# Torch's wheels, the newest first: the oldest driver that each takes, and its range of compute capabilities.
WHEELS = {"cu130": (580, 7.5, 99.0), "cu128": (570, 10.0, 99.0), "cu126": (525, 5.0, 9.0)}


@dataclass(frozen=True)
class Card:
    """As NVIDIA's driver tells of it, whether or not torch can use it."""

    name: str
    memory: str
    driver: str
    capability: str

    def __str__(self) -> str:
        return f"{self.name}, {self.memory}, compute capability {self.capability}, driver {self.driver}"

    @property
    def remedy(self) -> str:
        for wheel, (driver, oldest, newest) in WHEELS.items():
            if int(self.driver.partition(".")[0]) >= driver and oldest <= float(self.capability) <= newest:
                index = f"https://download.pytorch.org/whl/{wheel}"
                return f"pip install --force-reinstall torch torchvision --index-url {index}"
        if float(self.capability) < min(oldest for _, oldest, _ in WHEELS.values()):
            return "none: no torch that srlib takes has code for this card"
        return "update NVIDIA's driver, and check again"


def main(argv: Sequence[str] | None = None) -> int:
    """The status is 1 if a GPU fails its self-check."""
    argparse.ArgumentParser(prog="check", description=__doc__).parse_args(argv)
    device = default_device()
    _say("srlib", f"{srlib.__version__}, Python {platform.python_version()}, {platform.platform()}")
    _say("torch", f"{torch.__version__}, built for {_built_for()}")
    cores = f"{loky.cpu_count()} cores, {memory_bytes() / 2**30:.1f} GiB"
    _say("processor", f"{describe(torch.device('cpu'))}, {cores}")
    _tell_of_the_cards()
    has_passed = _check_the_fast_path(APPLE if torch.backends.mps.is_available() else device)
    _time_steps(device)
    if gpu.is_fast(device):
        with patch.dict(os.environ, SRLIB_GPU_FAST="0"):
            _time_steps(device)
    _time_upscaling()
    return int(not has_passed)


def _built_for() -> str:
    if torch.version.hip:
        return f"ROCm {torch.version.hip}"
    return f"CUDA {torch.version.cuda}" if torch.version.cuda else "no CUDA"


def _tell_of_the_cards() -> None:
    cards = _cards()
    for card in cards:
        _say("GPU", card)
    if usable_cards():
        _say("torch uses", ", ".join(describe(torch.device("cuda", number)) for number in usable_cards()))
    elif torch.backends.mps.is_available():
        _say("torch uses", f"{describe(APPLE)} to upscale, and the CPU to train and to score")
    elif not cards:
        _say("torch uses", "the CPU, since no GPU was found")
    elif os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        _say("torch uses", "the CPU, since CUDA_VISIBLE_DEVICES hides the GPU")
    else:
        _say("torch uses", f"the CPU, since {_why_not(cards[0])}")
        _say("remedy", cards[0].remedy)


def _why_not(card: Card) -> str:
    if not torch.version.cuda:
        return "this torch was built without CUDA"
    if torch.cuda.is_available():
        return f"this torch has code for {' '.join(torch.cuda.get_arch_list())}, and not for {card.capability}"
    return f"CUDA {torch.version.cuda} does not start with driver {card.driver}"


def _cards() -> list[Card]:
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version,compute_cap", "--format=csv,noheader"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=20, check=False)
    except subprocess.TimeoutExpired:
        _say("nvidia-smi", "does not answer")
        return []
    if done.returncode:  # the driver is not loaded, or is older than any wheel takes
        _say("nvidia-smi", f"{' '.join((done.stdout + done.stderr).split())} Install NVIDIA's current driver.")
        return []
    return [Card(*line.rsplit(", ", 3)) for line in done.stdout.splitlines() if line]


def _check_the_fast_path(device: torch.device) -> bool:
    if device.type == "cpu":
        return True
    if not gpu.is_wanted():
        _say("fast path", "off, since SRLIB_GPU_FAST=0")
        return True
    found = self_check.check(device, afresh=True)
    _say("fast path", self_check.in_words(found))
    return set(found.values()) == {self_check.MATCHES}


def _time_steps(device: torch.device) -> None:
    stage = FAST.pixel
    take_step = TrainingStep(Trainee(build(PRESETS[TIMED_NETWORK], 0), 0), stage, 0, device)
    lr, hr = (torch.rand(stage.batch, 3, side, side).to(device) for side in (stage.patch, SCALE * stage.patch))
    schedule = torch.tensor([1e-3, 0.9]).to(device)
    with reusing_memory():
        seconds = _seconds(lambda: take_step(lr, hr, *schedule)["pixel"].item(), warm_up=1)
    how = str(take_step.speed.precision).removeprefix("torch.")
    if take_step.speed.graph:
        how += ", as a CUDA graph"
    work = f"{TIMED_NETWORK}, {stage.batch} patches of {stage.patch} pixels"
    _say("training", f"{1 / seconds:.1f} steps a second ({work}, {device.type}, {how})")


def _time_upscaling() -> None:
    model = for_upscaling(load_model(DEFAULT_MODEL))
    image = np.random.default_rng(0).integers(256, size=(TIMED_SIDE, TIMED_SIDE, 3), dtype=np.uint8)
    seconds = _seconds(partial(upscale, image, model, quiet=True), warm_up=CAPTURED_AT)
    _say("upscaling", f"{1000 * seconds:.1f} ms ({DEFAULT_MODEL}, {TIMED_SIDE} pixels a side, {device_of(model).type})")


def _seconds(work: Callable[[], object], warm_up: int) -> float:
    for _ in range(warm_up):
        work()
    started, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - started < TIMED_SECONDS:
        work()
        calls += 1
    return (time.perf_counter() - started) / calls


def _say(subject: str, words: object) -> None:
    print(f"{subject:12}{words}", flush=True)
