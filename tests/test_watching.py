"""A run shows how it is going, can be taken further, and can be used before it ends."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
import safetensors
import torch
from conftest import is_a_sample
from nbclient import NotebookClient
from PIL import Image
from skimage import data

import srlib
from srlib.commands.cli import main
from srlib.data.resize import shrink
from srlib.data.routing import Router
from srlib.engine.loop import TrainingStep
from srlib.engine.recipes import FAST
from srlib.networks import MFSR, MMSR
from srlib.runs import stages
from srlib.weights.checkpoints import load_checkpoint

TINY = FAST.sized(6, 2, batch=2, patch=8, discriminator_width=4)
NETWORK = MFSR(1, 4, skip=True)
RELEASED = Path(__file__).parent / "fixtures" / "0.1.0"


@pytest.fixture
def train(photos, tmp_path):
    return partial(srlib.train, photos, tmp_path / "run", NETWORK, recipe=TINY)


@pytest.fixture
def select(tmp_path):
    (tmp_path / "select").mkdir()
    Image.fromarray(data.chelsea()[100:164, 200:264]).save(tmp_path / "select" / "cat.png")
    return tmp_path / "select"


@pytest.fixture
def stop_at(monkeypatch):
    """`stop_at(n)` interrupts the n-th step from now, and gives a list that holds the count of steps."""
    take_step = TrainingStep.__call__
    monkeypatch.setattr(stages, "CHECKPOINT_SECONDS", 0)

    def arrange(number):
        taken = [0]

        def counting(*arguments):
            if not is_a_sample():
                taken[0] += 1
                if taken[0] == number:
                    raise KeyboardInterrupt
            return take_step(*arguments)

        monkeypatch.setattr(TrainingStep, "__call__", counting)
        return taken

    return arrange


def rgb_psnr(model, hr):
    return 10 * np.log10(255**2 / np.mean((srlib.upscale(shrink(hr), model) - hr.astype(float)) ** 2))


def test_an_unfinished_run_has_a_curve_a_sample_and_weights_that_load(train, select, stop_at, tmp_path, capsys):
    stop_at(14)
    with pytest.raises(KeyboardInterrupt):
        train(steps=40, select=select)
    curve, hr = pd.read_csv(tmp_path / "run" / "curve.csv"), np.array(Image.open(select / "cat.png"))
    assert curve["step"].tolist() == [0, 13]
    assert f"PSNR {curve['rgb_psnr'].iloc[-1]:.2f} dB" in capsys.readouterr().err
    model = srlib.load_model(tmp_path / "run")
    assert "after 13 of 40 steps" in capsys.readouterr().err
    assert rgb_psnr(model, hr) == pytest.approx(curve["rgb_psnr"].iloc[-1], abs=1e-4)
    sample = np.array(Image.open(tmp_path / "run" / "sample.png"))
    for place, expected in enumerate([srlib.upscale(shrink(hr), "bicubic"), srlib.upscale(shrink(hr), model), hr]):
        np.testing.assert_array_equal(sample[:, 68 * place :][:, :64], expected)
    assert main(["upscale", str(select), "-o", str(tmp_path / "big"), "--model", f"{tmp_path}/run"]) == 0
    with pytest.raises(srlib.SrlibError, match="give the folder"):
        srlib.load_model(tmp_path / "run" / "model.safetensors")


def test_a_run_that_release_0_1_0_left_unfinished_loads():
    averaged = torch.load(RELEASED / "run" / "pixel.checkpoint")["state"]["average"]
    assert torch.equal(srlib.load_model(RELEASED / "run").conv4.weight, averaged["network.conv4.weight"])


def test_more_steps_take_a_finished_run_further_and_keep_its_weights(train, stop_at, tmp_path):
    first = train()
    weights, taken = first.path.read_bytes(), stop_at(None)
    further = train(steps=9)
    assert taken == [3] and further.curve["step"].tolist() == [0, 6, 9]
    assert (tmp_path / "run" / "model-1.safetensors").read_bytes() == weights != further.path.read_bytes()
    with pytest.raises(srlib.SrlibError, match="steps was 9, is now 6"):
        train()


def test_once_stage_2_has_begun_only_that_can_go_further(train, stop_at, tmp_path):
    train(perceptual_steps=2)
    with pytest.raises(srlib.SrlibError, match="began after 6 pixel steps"):
        train(steps=8, perceptual_steps=2)
    taken = stop_at(None)
    assert train(perceptual_steps=3).curve["step"].tolist() == [0, 6, 0, 2, 3] and taken == [1]
    (tmp_path / "longer").mkdir()
    shutil.copy(tmp_path / "run" / "pixel.checkpoint", tmp_path / "longer")
    srlib.train(train.args[0], tmp_path / "longer", NETWORK, recipe=TINY, steps=8)
    assert taken == [3]


def test_the_best_weights_outlive_a_run_that_gets_worse_and_an_interruption(train, select, stop_at, tmp_path):
    def darker(sr, hr):
        return (sr - 0.98 * hr).square()

    recipe = TINY.with_terms(srlib.Term(darker)).with_loss(pixel=0)
    options = {"steps": 40, "select": select, "recipe": replace(recipe, pixel=replace(recipe.pixel, rate=3e-3))}
    stop_at(20)
    with pytest.raises(KeyboardInterrupt):
        train(**options)
    curve, hr = train(**options).curve, np.array(Image.open(select / "cat.png"))
    assert curve["rgb_psnr"].iloc[-1] < curve["rgb_psnr"].max() - 0.05
    assert rgb_psnr(tmp_path / "run" / "best.safetensors", hr) == pytest.approx(curve["rgb_psnr"].max(), abs=1e-4)


def test_stage_2_keeps_the_weights_that_are_nearest_in_vgg(train, select, tmp_path):
    for _ in range(2):  # the repeat must not put stage 1's back
        curve = train(perceptual_steps=3, select=select).curve
        with safetensors.safe_open(tmp_path / "run" / "best.safetensors", "pt") as file:
            kept = json.loads(file.metadata()["srlib"])["best_at"]
        assert kept == curve.loc[curve["vgg_distance"].idxmin(), ["stage", "step"]].to_dict()
    assert load_checkpoint(tmp_path / "run" / "pixel.checkpoint")["best"]["weights"]


@pytest.mark.parametrize("name", ["sample.png", "best.safetensors"])
def test_a_file_of_the_users_is_not_replaced(name, train, select, tmp_path):
    theirs = tmp_path / "run" / name
    srlib.save_model(NETWORK(), theirs)
    content = theirs.read_bytes()
    train(select=select)
    assert theirs.read_bytes() == content and theirs.with_stem(f"{theirs.stem}-2").exists()


@pytest.mark.slow
def test_a_notebook_redraws_one_figure_while_it_trains(photos, tmp_path):
    source = f"""
import srlib
from srlib.networks import MFSR
from srlib.runs import watching
watching.DRAWING_SECONDS = 0
srlib.train({str(photos)!r}, {str(tmp_path / "run")!r}, MFSR(1, 4, skip=True), steps=40);
"""
    notebook, pictures = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)]), set()

    class Client(NotebookClient):
        def process_message(self, message, *place):
            pictures.add(message["content"].get("data", {}).get("image/png"))
            return super().process_message(message, *place)

    Client(notebook).execute()
    assert len(pictures - {None}) == 4  # at steps 0, 13, 27 and 40
    assert sum("image/png" in output.get("data", {}) for output in notebook.cells[0].outputs) == 1


def test_an_mmsr_keeps_its_best_and_its_earlier_weights_and_loads_while_it_goes_further(
    photos, select, stop_at, tmp_path
):
    run, router = tmp_path / "run", Router(edges=(), fragment=8)
    with ThreadPoolExecutor(1) as here:
        train = partial(srlib.train_mmsr, photos, run, [NETWORK], router, recipe=TINY, select=select, executor=here)
        first = train().path.read_bytes()
        best, of_class = (srlib.load_model(folder / "best.safetensors") for folder in (run, run / "class-0"))
        torch.testing.assert_close(best.models[0].state_dict(), of_class.state_dict())
        stop_at(3)
        with pytest.raises(KeyboardInterrupt):
            train(steps=10)
        latest = load_checkpoint(run / "class-0" / "pixel.checkpoint")["state"]["average"]["network.conv4.weight"]
        mine = MMSR([NETWORK()], router)
        assert srlib.load_model(run, into=mine) is mine
        for mmsr in (mine, srlib.load_model(run)):
            assert torch.equal(mmsr.models[0].conv4.weight.cpu(), latest)
        assert train(steps=10).path.read_bytes() != first == (run / "model-1.safetensors").read_bytes()
