"""The notebooks on a simulated T4, as on Colab."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import torch
from conftest import on_the_card

from srlib.accel import self_check
from srlib.commands.cells import plan
from srlib.commands.runner import reproduce
from srlib.data.pairs import Pair
from srlib.data.resize import shrink
from srlib.devices import default_device
from srlib.engine.loop import Trainee, TrainingStep
from srlib.networks.base import build
from srlib.runs import places
from srlib.runs.jobs import Training, with_lineages
from srlib.runs.needs import CardBytes, needs_a_gpu, pixels_each
from srlib.storage import CHECKOUT

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Colab is Linux")]
NOTEBOOKS = sorted((CHECKOUT / "notebooks").glob("*.ipynb"))
T4_BYTES, COLAB_BYTES, COLAB_CORES = 15e9, 12e9, 2
DRIVER_BYTES = 1e9  # an allowance of RAM for CUDA itself, in each process that uses the card
CALLING = """
import pickle, resource, sys, sitecustomize
pickle.load(sys.stdin.buffer)()
print(sitecustomize.card.peak, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("on a T4")
    return os.environ | on_the_card("T4", folder / "cache") | {"SRLIB_OUT": str(folder / "out")}


def peaks_of(call, variables):
    """What it printed in a new process on the card, the most bytes on the card, and the most in the process."""
    done = subprocess.run(
        [sys.executable, "-c", CALLING], input=cloudpickle.dumps(call), env=variables, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    assert b"without a CUDA graph" not in done.stderr
    *words, card, host = done.stdout.decode().split()
    return " ".join(words), int(card), int(host)


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_smoke_notebook_runs_with_its_jobs_on_the_card(notebook, variables):
    printed, on_card, _ = peaks_of(partial(reproduce, {notebook: {}}, "smoke", dry_run=False), variables)
    assert "on simulated T4" in printed and on_card == 0  # the estimate too runs in a worker
    for file in Path(variables["SRLIB_OUT"]).glob("smoke/records/*.json"):
        record = json.loads(file.read_text())
        if "stage" in record["spec"]:
            assert record["status"] == "ok" and record["environment"]["self-check"] == "fused: matches; graph: matches"


def test_the_gpu_profile_fits_on_colab(variables, simulate, monkeypatch):
    """The largest jobs of each kind run at two small sizes, and their peaks on the card are extended to the full one.

    They run without the graph, whose pool holds what one step does, and whose simulation would hold far more.
    """

    def plan_all():
        return [job for path in notebooks for job in with_lineages(plan(path, "gpu", {}).planned)]

    def train(job, batch):
        self_check.assume(default_device(), {"fused": self_check.MATCHES, "graph": "off"})
        stage, device = replace(job.stage, batch=batch), default_device()
        take_step = TrainingStep(Trainee(build(job.origin.build, 0), 0), stage, 0, device)
        hr = torch.rand(batch, 3, 4 * stage.patch, 4 * stage.patch, device=device)
        take_step(hr[..., ::4, ::4], hr, *torch.tensor([0.1, 0.5], device=device))
        if stage.loss.perceptual:
            take_step.gradient_norms(hr[..., ::4, ::4], hr)

    def score(job, squares):
        pixels = np.random.default_rng(0).integers(256, size=(200, 200 * squares, 3), dtype=np.uint8)
        job.probe(build(job.origin.build, 0).to(default_device()), Pair("noise", shrink(pixels), pixels))

    monkeypatch.setenv("SRLIB_OUT", variables["SRLIB_OUT"])
    notebooks, guess, largest = NOTEBOOKS, CardBytes(), {}
    for job in sorted((job for job in plan_all() if needs_a_gpu(job) and not job.alone), key=guess):
        if isinstance(job, Training):
            largest[job.origin.description["class"], bool(job.stage.loss.perceptual)] = job
        elif job.metrics:
            largest["scores"] = job
    monkeypatch.setattr(places, "cores", lambda: COLAB_CORES)
    with simulate("T4"):
        workers = places.worker_count()
        room = places.Places(workers, (0,)).room[0]
    assert room + (workers + 1) * places.CONTEXT_BYTES < T4_BYTES  # with a notebook's kernel
    in_a_worker = 0
    for kind in [("MFSR", False), ("MFSR", True), ("SRGAN", True), ("EDSR", False), "scores"]:
        job = largest[kind]
        work, size = (score, pixels_each(job.images) / 200**2) if kind == "scores" else (train, job.stage.batch)
        (_, one, host), (_, two, _) = (peaks_of(partial(work, job, count), variables) for count in (1, 2))
        print(kind, one + (two - one) * (size - 1), guess(job), host, one)
        assert one + (two - one) * (size - 1) < guess(job) < room, kind  # jobs share a card by those guesses
        in_a_worker = max(in_a_worker, host - one)
    _, _, planning = peaks_of(plan_all, variables)
    print(planning, in_a_worker)
    # The command, a kernel, the workers on the card, and the one beside it.
    assert 2 * planning + (workers + 1) * (in_a_worker + DRIVER_BYTES) < COLAB_BYTES
