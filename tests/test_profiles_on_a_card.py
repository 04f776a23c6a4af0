"""The notebooks on a simulated T4, as on Colab."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import torch
from conftest import on_the_card
from torch.utils._pytree import tree_leaves, tree_map_only

from srlib.accel import self_check
from srlib.commands.cells import plan
from srlib.commands.runner import reproduce
from srlib.data.resize import shrink
from srlib.devices import default_device, true_float32
from srlib.engine.loop import Trainee, TrainingStep
from srlib.engine.metrics import Scorer
from srlib.engine.upscaling import upscale
from srlib.networks.base import build
from srlib.runs import places
from srlib.runs.executors import JobQueue
from srlib.runs.jobs import Training, with_lineages
from srlib.runs.needs import CardBytes, needs_a_gpu, pixels_each
from srlib.storage import CHECKOUT

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Colab is Linux")]
NOTEBOOKS = sorted((CHECKOUT / "notebooks").glob("*.ipynb"))
T4_BYTES, COLAB_BYTES, COLAB_CORES = 15e9, 12e9, 2
DRIVER_BYTES = 1e9  # an allowance of RAM for CUDA itself, in each process that uses the card
CALLING = """
import pickle, re, sys, sitecustomize
pickle.load(sys.stdin.buffer)()
print(sitecustomize.card.peak, 1024 * int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]))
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
    def reproduce_less_its_timings():
        """A timing runs in this process, with the card to itself. Only what it leaves behind counts."""
        card, time = sys.modules["sitecustomize"].card, JobQueue._time

        def uncounted(queue, timing):
            before = card.peak
            time(queue, timing)
            card.peak = max(before, card.live)

        JobQueue._time = uncounted
        reproduce({notebook: {}}, "smoke", dry_run=False)

    printed, on_card, _ = peaks_of(reproduce_less_its_timings, variables)
    assert "on simulated T4" in printed and on_card < 2**27  # the estimate, which takes more, runs in a worker
    for file in Path(variables["SRLIB_OUT"]).glob("smoke/records/*.json"):
        record = json.loads(file.read_text())
        if "stage" in record["spec"]:
            assert record["status"] == "ok" and record["environment"]["self-check"] == "fused: matches; graph: matches"


def test_the_gpu_profile_fits_on_colab(variables, simulate, monkeypatch):
    """The largest jobs of each kind take a step, or score a picture, at full size on a card that does no arithmetic.

    They go without the graph, whose pool holds what one step does, and whose simulation would hold far more.
    """

    def hollow(operation, args, kwargs):
        """Its results have the right layout. Nothing writes to the large ones, so they take none of the host's RAM."""
        if torch.Tag.inplace_view in operation.tags:
            return operation(*args, **kwargs)
        if operation._schema.is_mutable:
            return args[0] if operation._schema.returns else None
        if max((tensor.numel() for tensor in tree_leaves(args) if isinstance(tensor, torch.Tensor)), default=0) < 9:
            return operation(*args, **kwargs)
        shapes = tree_map_only(torch.Tensor, partial(blank, device="meta"), args)
        found = operation(*shapes, **{name: value for name, value in kwargs.items() if name != "device"})
        return tree_map_only(torch.Tensor, partial(blank, device="cpu"), found)

    def blank(like, device):
        tensor = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=device)
        return tensor.fill_(0) if like.numel() < 2**12 else tensor

    def plan_all():
        return [job for path in notebooks for job in with_lineages(plan(path, "gpu", {}).planned)]

    def do(job):
        sys.modules["sitecustomize"].card.compute, device = hollow, default_device()
        self_check.assume(device, {"fused": self_check.MATCHES, "graph": "off"})
        network = build(job.origin.build, 0)
        if not isinstance(job, Training):
            pixels = np.zeros((1356, round(pixels_each(job.images) / 1356 / 4) * 4, 3), np.uint8)
            with true_float32():
                return Scorer(["lpips-vgg"])(upscale(shrink(pixels), network.to(device)), pixels)
        take_step, side = TrainingStep(Trainee(network, 0), job.stage, 0, device), 4 * job.stage.patch
        hr = torch.rand(job.stage.batch, 3, side, side, device=device)
        take_step(hr[..., ::4, ::4], hr, *torch.tensor([0.1, 0.5], device=device))
        return job.stage.loss.perceptual and take_step.gradient_norms(hr[..., ::4, ::4], hr)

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
    assert room + (workers + 2) * places.CONTEXT_BYTES < T4_BYTES  # with the command's and a kernel's
    in_a_worker = 0
    for kind in [("MFSR", False), ("MFSR", True), ("SRGAN", True), ("EDSR", False), "scores"]:
        for switch in "10" if kind == ("MFSR", False) else "1":
            _, on_card, host = peaks_of(partial(do, largest[kind]), variables | {"SRLIB_GPU_FAST": switch})
            assert on_card < guess(largest[kind]) < room, kind  # jobs share a card by those guesses
            in_a_worker = max(in_a_worker, host)
    _, _, planning = peaks_of(plan_all, variables)
    # The command, a kernel, the workers on the card, and the one beside it.
    assert 2 * planning + (workers + 1) * (in_a_worker + DRIVER_BYTES) < COLAB_BYTES
