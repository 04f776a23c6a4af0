"""Real processes, stopped by real signals."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from torch import nn

import srlib
from srlib.engine.recipes import FAST
from srlib.runs.workers import LocalExecutor
from srlib.storage import CHECKOUT
from srlib.weights.checkpoints import load_checkpoint

SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
# The command itself, at a size for tests. It signals itself at the nth step or save, so that the point is exact.
TRAIN = """
import os, pathlib, signal, sys, traceback
from srlib.commands.cli import main
from srlib.engine import recipes, loop
from srlib.runs import stages
from srlib.networks import MFSR, PRESETS

where, count, number, saving_every = sys.argv[1], *map(int, sys.argv[2:5])
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
PRESETS["mfsr-small"] = MFSR(1, 4, "parallel", "parallel")
recipes.RECIPES["fast"] = recipes.FAST.sized(1, 1, batch=2, patch=8, discriminator_width=4)
stages.CHECKPOINT_SECONDS = saving_every
owner, name = {"step": (loop.Optimiser, "step"), "save": (os, "fsync"), "rename": (pathlib.Path, "replace")}[where]
original, calls = getattr(owner, name), []

def signalling(*arguments, **options):
    if any(frame.f_code.co_name == "training_sample" for frame, _ in traceback.walk_stack(None)):
        return original(*arguments, **options)
    calls.append(1)
    if len(calls) == count:
        os.kill(os.getpid(), number)
    return original(*arguments, **options)

setattr(owner, name, signalling)
sys.exit(main(["train", *sys.argv[5:], "--steps", "6", "--perceptual-steps", "4"]))
"""
SEARCH = """
import os, sys, srlib
from srlib.methods.flock import Parts
calls = []
def bowl(x):
    calls.append(1)
    if len(calls) == int(sys.argv[2]):
        os.kill(os.getpid(), 9)
    return ((x - 0.3) ** 2).sum()
found = srlib.mfs(bowl, [(-1, 1)] * 2, 5, 4, parts=Parts(False), journal=sys.argv[1])
print(len(calls), found.points.tolist())
"""


def train(photos, out, where="step", count=0, number=0, saving_every=0):
    command = [sys.executable, "-c", TRAIN, where, count, int(number), saving_every, "--data", photos, "-o", out]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120)


def contents(run):
    return {path.name: path.read_bytes() for path in run.iterdir() if path.suffix in (".safetensors", ".csv", ".part")}


@pytest.mark.slow
def test_a_stop_signal_in_mid_step_saves_that_step_and_a_kill_in_mid_save_loses_only_that_save(photos, tmp_path):
    run = tmp_path / "run"
    assert train(photos, run, "step", 3, signal.SIGTERM, saving_every=99).returncode == -signal.SIGTERM
    assert load_checkpoint(run / "pixel.checkpoint")["progress"]["step"] == 3
    interrupted = train(photos, run, "step", 4, signal.SIGINT, saving_every=99)
    assert interrupted.returncode == 130 and "Traceback" not in interrupted.stderr
    assert load_checkpoint(run / "perceptual.checkpoint")["progress"]["step"] == 1
    assert train(photos, run, "save", 2, signal.SIGKILL).returncode == -signal.SIGKILL
    assert load_checkpoint(run / "perceptual.checkpoint")["progress"]["step"] == 2
    assert train(photos, run).returncode == train(photos, tmp_path / "unbroken").returncode == 0
    assert contents(run) == contents(tmp_path / "unbroken")


@pytest.mark.slow
def test_twenty_kill_points_all_end_in_the_unbroken_runs_weights(photos, tmp_path):
    assert train(photos, tmp_path / "unbroken").returncode == 0
    points = [(where, count) for where, last in {"step": 14, "save": 16, "rename": 16}.items() for count in range(last)]
    for turn, (where, count) in enumerate(random.Random(0).sample(points, 20)):
        run, number = tmp_path / str(turn), SIGNALS[turn % 3]
        assert train(photos, run, where, count + 1, number).returncode in (-number, 130), (where, count, number)
        assert train(photos, run).returncode == 0
        assert contents(run) == contents(tmp_path / "unbroken"), (where, count, number)


def test_a_killed_search_goes_on_from_its_last_evaluation(tmp_path):
    def search(name, killed_at=0):
        command = [sys.executable, "-c", SEARCH, tmp_path / name, str(killed_at)]
        return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout.partition(" ")[::2]

    assert search("broken", killed_at=8) == ("", "")
    (calls, points), (all_calls, unbroken) = search("broken"), search("unbroken")
    assert (calls, all_calls) == ("13", "20") and points == unbroken


def processes_with(out):
    found = []
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            found += [environment.parent.name] * (os.fsencode(f"SRLIB_OUT={out}") in environment.read_bytes())
    return found


@pytest.mark.slow
def test_reproduce_sh_goes_on_after_each_signal_and_leaves_no_process_behind(tmp_path):
    def start(out):
        path = os.pathsep.join([sys.executable.rpartition("/")[0], os.environ["PATH"]])
        return subprocess.Popen(
            [CHECKOUT / "reproduce.sh", "--profile", "smoke", "3", "-p", "metrics", "psnr"],
            env=os.environ | {"PATH": path, "SRLIB_OUT": str(out)},
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def results(out):
        rows = {file.name: json.loads(file.read_text()).get("rows") for file in out.glob("smoke/records/*.json")}
        return rows, {file.parent.name: file.read_bytes() for file in out.glob("smoke/runs/*/model.safetensors")}

    out = tmp_path / "broken"
    for number in SIGNALS:
        running, before = start(out), len(results(out)[0])
        while len(list(out.glob("smoke/records/*.json"))) < before + 4:
            assert running.poll() is None
            time.sleep(0.02)
        os.killpg(running.pid, number)
        assert "Traceback" not in running.communicate(timeout=30)[1] and running.returncode
        time.sleep(3)
        assert not processes_with(out)
    for finishing in (start(out), start(tmp_path / "unbroken")):
        finishing.communicate()
        assert finishing.returncode == 0
    assert results(out) == results(tmp_path / "unbroken")


def test_closing_the_local_executor_lets_a_training_save(photos, tmp_path):
    class Stepping(nn.PixelShuffle):
        def forward(self, maps):
            if maps.requires_grad:
                (tmp_path / "stepping").touch()
            return super().forward(maps)

    with LocalExecutor(1) as workers:
        recipe = FAST.sized(10**6, 1, batch=2, patch=8)
        running = workers.submit(
            srlib.train, photos, tmp_path, nn.Sequential(nn.Conv2d(3, 48, 1), Stepping(4)), recipe=recipe
        )
        while not (tmp_path / "stepping").exists():
            assert not running.done()
            time.sleep(0.05)
    assert load_checkpoint(tmp_path / "pixel.checkpoint")["progress"]["seconds"] < 25
