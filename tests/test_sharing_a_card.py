"""Which jobs get a GPU, and how many share one."""

import math
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
import torch

import srlib
from srlib.networks import Bicubic
from srlib.runs import places, slurm, workers
from srlib.runs.executors import default_executor
from srlib.runs.needs import needs_a_gpu
from srlib.study.experiments import Arm
from srlib.study.notebook import Study
from srlib.study.profiles import SMOKE

GIB = 2**30


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    """By name, those of a study."""
    monkeypatch.setenv("SRLIB_OUT", str(tmp_path))
    study, found = Study("99", SMOKE, seeds=1), {}

    def table():
        return pd.DataFrame({"x": [1]})

    def table_on_a_gpu():
        return pd.DataFrame({"x": srlib.upscale(torch.ones(3, 1, 1)).flatten().tolist()})

    def brightness(network, pair):
        return {"mean": pair.lr.mean()}

    for name, plan in {
        "table": lambda: study.calculate(table, {"": ()}),
        "probe of the images": lambda: study.measure({"": Arm(Bicubic, 0)}, brightness, SMOKE.tests),
        "count of fragments": lambda: study.class_shares(study.router()),
        "table on a GPU": lambda: study.calculate(table_on_a_gpu, {"": ()}),
        "timing": lambda: study.calculate(table, {"": ()}, alone=True),
        "probe of a network": lambda: study.measure({"": Arm(study.mfsr(1))}, brightness, SMOKE.tests),
        "score": lambda: study.score({"": Arm(Bicubic, 0)}, SMOKE.tests),
    }.items():
        plan()
        found[name] = study.planned[-1]
    return found


def test_only_work_with_no_network_and_no_word_of_a_gpu_goes_without(jobs):
    without = [name for name, job in jobs.items() if not needs_a_gpu(job)]
    assert without == ["table", "probe of the images", "count of fragments"]


@pytest.mark.parametrize(("model", "cores", "expected"), [("T4", 2, 2), ("T4", 8, 3), ("H100", 16, 4)])
def test_a_card_takes_several_workers_unless_the_fast_path_is_off(model, cores, expected, simulate, monkeypatch):
    monkeypatch.setattr(places, "cores", lambda: cores)
    with simulate(model):
        assert places.worker_count() == expected
        monkeypatch.setenv("SRLIB_GPU_FAST", "0")
        assert places.worker_count() == 1


def test_small_jobs_share_a_card_and_a_large_one_waits_for_it(simulate):
    with simulate("T4"):
        card = places.Places(3, (0,))
    has_begun = threading.Event()

    def large():
        with card.one_for(math.inf):
            has_begun.set()

    with ThreadPoolExecutor(1) as beside:
        with card.one_for(2 * GIB) as first, card.one_for(8 * GIB) as second:
            beside.submit(large)
            assert first != second and not has_begun.wait(0.05) and not card._open_to(2 * GIB)
        assert has_begun.wait(60)


def test_a_job_that_runs_out_of_memory_beside_others_is_done_again_alone(simulate, monkeypatch):
    rooms = []

    def run_at(executor, place, call):
        rooms.append(executor.places._taken[place])
        return call()

    def too_large():
        raise torch.OutOfMemoryError

    monkeypatch.setattr(workers.LocalExecutor, "_run_at", run_at)
    with simulate("T4"), workers.LocalExecutor(2) as executor:
        assert isinstance(executor.submit_taking(GIB, too_large).exception(), torch.OutOfMemoryError)
        assert isinstance(executor.submit(divmod, 1, 0).exception(), ZeroDivisionError)
    assert rooms == [GIB, math.inf, 0]


def test_a_worker_for_a_job_that_needs_no_gpu_sees_none(jobs, simulate, tmp_path):
    with simulate("T4"), default_executor(tmp_path) as executor:
        assert executor.submit_job(lambda job: os.environ["CUDA_VISIBLE_DEVICES"], jobs["table"]).result() == "-1"


@pytest.mark.skipif(os.name != "posix", reason="Slurm's commands are stood in for by shell scripts")
@pytest.mark.parametrize("insists_on_a_gpu", [False, True])
def test_slurm_is_asked_to_requeue_and_for_a_gpu_only_if_needed(insists_on_a_gpu, jobs, tmp_path, monkeypatch):
    refusal = 'grep -q gres "$1" || exit 1' if insists_on_a_gpu else ""
    for name, script in {
        "sinfo": "echo cards gpu:4",
        "sbatch": f'{refusal}\n(cat "$1"; echo "$SBATCH_GRES") > {tmp_path}/asked; echo Submitted batch job 1',
        "srun": "",
        "squeue": "",
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("SBATCH_GRES", "gpu:a100:1")
    monkeypatch.setattr(slurm, "POLL_SECONDS", 0)
    asked = {}
    with slurm.SlurmExecutor("cards", tmp_path / "logs") as cluster:
        for name in ("table", "score"):
            assert "ended with no result" in str(cluster.submit_job(print, jobs[name]).exception())
            asked[name] = (tmp_path / "asked").read_text()
    assert "--requeue" in asked["table"] and "--gres=gpu:1" in asked["score"] and "a100" in asked["score"]
    assert ("--gres" in asked["table"], "a100" in asked["table"]) == (insists_on_a_gpu, insists_on_a_gpu)
