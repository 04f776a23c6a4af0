"""What release 0.1.0 stored opens whole, and its unfinished work goes on to the results that it would have given."""

import json
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from conftest import is_a_sample

import srlib
from srlib.engine.loop import TrainingStep
from srlib.networks import srgan
from srlib.runs.records import read_record
from srlib.weights.checkpoints import load_checkpoint

FIXTURES = Path(__file__).parent / "fixtures" / "0.1.0"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
calls = SimpleNamespace(**runpy.run_path(str(FIXTURES / "make.py")))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SRLIB_OUT", str(tmp_path / "stored" / "study"))
    return shutil.copytree(FIXTURES, tmp_path / "stored")


@pytest.fixture
def steps(monkeypatch):
    taken, take_step = [], TrainingStep.__call__

    def counting(*arguments):
        if not is_a_sample():
            taken.append(1)
        return take_step(*arguments)

    monkeypatch.setattr(TrainingStep, "__call__", counting)
    return taken


def test_weights():
    with torch.no_grad():
        output = srlib.load_model(FIXTURES / "model.safetensors")(torch.linspace(0, 1, 3).view(1, 3, 1, 1))
    assert output.flatten().tolist() == pytest.approx(EXPECTED["output"], abs=1e-6)


def test_an_interrupted_training_goes_on_from_its_step(folder, steps):
    assert load_checkpoint(folder / "run" / "pixel.checkpoint")["progress"]["step"] == 3
    trained = calls.train(folder)
    assert len(steps) == 3 and trained.curve["rgb_psnr"].tolist() == pytest.approx(EXPECTED["curve"], abs=0.01)
    ours, unbroken = map(safetensors.torch.load_file, (trained.path, FIXTURES / "model.safetensors"))
    torch.testing.assert_close(ours["conv4.weight"], unbroken["conv4.weight"], atol=2e-5, rtol=0)


def test_an_interrupted_search_goes_on_with_its_own_objective_only(folder):
    with pytest.raises(srlib.SrlibError, match="another objective"):
        calls.search(lambda x: calls.bowl(x) + 1, folder / "search.json")
    asked = []
    found = calls.search(lambda x: asked.append(x) or calls.bowl(x), folder / "search.json")
    np.testing.assert_allclose(found.points, EXPECTED["points"])
    assert len(asked) == 2 + 12  # two of the journal's eight are checked


def test_a_study_keeps_its_records_and_goes_on_with_its_interrupted_run(folder, steps):
    before = {file: read_record(file) for file in folder.glob("study/smoke/records/*.json")}
    assert calls.run_study(2)["psnr"].tolist() == pytest.approx(EXPECTED["psnr"], abs=0.01)
    assert len(steps) == 3 and len(before) == 2
    for file, record in before.items():
        assert json.dumps({name: read_record(file)[name] for name in record}) == json.dumps(record)


def test_its_results_are_void_under_code_that_computes_something_else(folder, monkeypatch):
    monkeypatch.setattr(srgan, "bicubic_skip", lambda image: F.interpolate(image, scale_factor=4))
    study, _ = calls.study(2)
    missing = study.store.missing(study.planned)
    assert len(missing) == 4 and "3 of the jobs anew: the network changed" in study.store.reasons(missing)[0]
