"""Against a real Slurm, which `tests/with_slurm.sh` starts. Not part of the default suite."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from srlib import SrlibError
from srlib.runs.slurm import SlurmExecutor
from srlib.runs.watching import read_status
from srlib.storage import CHECKOUT
from srlib.weights.checkpoints import load_checkpoint

pytestmark = pytest.mark.slurm

NOTEBOOK = """
from dataclasses import replace
from srlib.study.experiments import Arm
from srlib.study.notebook import Study
from srlib.study.profiles import SMOKE
study = Study("99", replace(SMOKE, seeds=1, metrics=("psnr",), recipe=SMOKE.recipe.sized(900, 1)))
study.score({"long": Arm(study.mfsr(1))}, on=SMOKE.tests)
study.run()
"""


def start(command, out, **variables):
    path = os.pathsep.join([sys.executable.rpartition("/")[0], os.environ["PATH"]])
    return subprocess.Popen(command, env=os.environ | {"SRLIB_OUT": str(out), "PATH": path} | variables)


def results(out):
    records = (json.loads(file.read_text()) for file in out.glob("smoke/records/*.json"))
    weights = {file.parent.name: file.read_bytes() for file in out.glob("smoke/runs/*/model.safetensors")}
    return {record["key"]: (record.get("rows"), record.get("curve")) for record in records}, weights


def requeue_a_training(out, after_steps):
    """Pre-empt it as submitit's warning does, and return the step at which it saved."""
    deadline = time.monotonic() + 240
    while not any(read_status(run).steps_done > after_steps for run in out.glob("smoke/runs/*")):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert not list(out.glob("smoke/runs/*/checkpoint"))
    subprocess.run(["scancel", "--signal=USR2", "--state=RUNNING", "--name=srlib"], check=True)
    while not (saved := list(out.glob("smoke/runs/*/checkpoint"))):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return load_checkpoint(saved[0])["progress"]["step"]


def test_a_notebook_gives_the_same_records_and_weights_through_slurm(tmp_path):
    command = [CHECKOUT / "reproduce.sh", "--profile", "smoke", "0", "-p", "seeds", "1", "-p", "metrics", "psnr"]
    assert start([*command, "--slurm", "test"], tmp_path / "on the clúster").wait() == 0
    assert start(command, tmp_path / "here").wait() == 0
    assert results(tmp_path / "on the clúster") == results(tmp_path / "here")
    assert len(list(tmp_path.glob("on*/smoke/slurm/*_result.pkl"))) == len(results(tmp_path / "here")[0]) > 5


def test_a_pre_empted_training_saves_is_requeued_and_ends_as_an_unbroken_one(tmp_path):
    command = [sys.executable, "-c", NOTEBOOK]
    running = start(command, tmp_path / "cluster", SRLIB_SLURM="test")
    assert 20 < requeue_a_training(tmp_path / "cluster", after_steps=20) < 900
    assert running.wait() == start(command, tmp_path / "here").wait() == 0
    assert any("Requeued job" in log.read_text() for log in tmp_path.glob("cluster/smoke/slurm/*.out"))
    assert results(tmp_path / "cluster") == results(tmp_path / "here")


def test_a_job_that_raises_or_is_killed_does_not_lose_the_others(tmp_path):
    with SlurmExecutor("test", tmp_path) as cluster:
        raises, killed, sound = cluster.submit(divmod, 1, 0), cluster.submit(os._exit, 9), cluster.submit(divmod, 7, 2)
        assert sound.result() == (3, 1) and isinstance(raises.exception(), ZeroDivisionError)
        assert "ended with no result" in str(killed.exception())


def test_a_timing_has_the_whole_node(tmp_path):
    with SlurmExecutor("test", tmp_path, exclusive=True) as cluster:
        assert cluster.submit(os.getenv, "SLURM_CPUS_ON_NODE").result() == "2"


def test_an_unknown_partition_is_named(tmp_path):
    with pytest.raises(SrlibError, match="unknown partition 'gpu': choose from test"):
        SlurmExecutor("gpu", tmp_path)


def test_ctrl_c_cancels_the_jobs(tmp_path):
    def queued():
        return subprocess.check_output(["squeue", "--noheader", "--states=PENDING,RUNNING"], text=True)

    running = start([CHECKOUT / "reproduce.sh", "--profile", "smoke", "3", "--slurm", "test"], tmp_path)
    while len(queued().splitlines()) < 10:
        assert running.poll() is None
        time.sleep(0.2)
    running.send_signal(signal.SIGINT)
    assert running.wait() == 130 and not queued()
