import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

import srlib
from srlib.commands import publishing
from srlib.data.sets import ImageSet
from srlib.networks import Bicubic
from srlib.runs.workers import LocalExecutor
from srlib.study.experiments import Arm
from srlib.study.notebook import Study
from srlib.study.profiles import SMOKE

PROFILE = replace(SMOKE, name="trial", seeds=1, metrics=("psnr",))
TEST = PROFILE.ablation_test


@pytest.fixture(autouse=True)
def out(tmp_path, monkeypatch):
    monkeypatch.setenv("SRLIB_OUT", str(tmp_path / "out"))
    return tmp_path / "out" / "trial"


def new_study(**changes):
    return Study("99_trial", replace(PROFILE, **changes), compute=True)


def run_here(study):
    with ThreadPoolExecutor(1) as executor:
        study.run(executor)


def still_to_do(study):
    return [type(job).__name__ for job in study.store.missing(study.planned)]


def key_of(network):
    return new_study().score({"": Arm(network)}, on=TEST).jobs[0][2].key


def own_class(slope):
    def activate(features):
        return nn.functional.leaky_relu(features, slope)

    class Own(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(3, 48, 3, padding=1)

        def forward(self, lr):
            return nn.functional.pixel_shuffle(activate(self.conv(lr)), 4)

    return Own


def test_runs_are_shared_by_key_and_rescoring_never_retrains():
    first = new_study()
    first.score({"a": Arm(first.mfsr(1)), "the same": Arm(first.mfsr(1), 1, PROFILE.recipe.with_loss(edge=0))}, on=TEST)
    assert still_to_do(first) == ["Training", "Measurement"]
    run_here(first)
    assert still_to_do(first) == []
    second = new_study(metrics=("ssim",))
    second.score({"other name": Arm(second.mfsr(1))}, on=TEST)
    assert still_to_do(second) == ["Measurement"]
    second.score({"stage 2": Arm(second.mfsr(1), stage=2)}, on=TEST)
    assert still_to_do(second) == ["Measurement", "Training", "Measurement"]


def test_lost_weights_are_made_again_only_when_something_needs_them(out):
    study = new_study()
    study.score({"a": Arm(study.mfsr(1))}, on=TEST)
    run_here(study)
    shutil.rmtree(out / "runs")
    assert still_to_do(study) == []
    scores = study.score({"a": Arm(study.mfsr(1))}, on=replace(TEST, crop=32))
    assert still_to_do(study) == ["Training", "Measurement"]
    run_here(study)
    assert scores.rows()["psnr"].notna().all()


def test_editing_a_module_or_its_helper_changes_its_key():
    assert key_of(own_class(0.1)) == key_of(own_class(0.1)) != key_of(own_class(0.2))


def test_editing_a_probes_helper_changes_its_key():
    def key_with(factor):
        def helper(pixels):
            return factor * pixels.mean()

        def probe(network, pair):
            return {"brightness": helper(pair.hr)}

        return new_study().measure({"": Arm(Bicubic, 0)}, probe, on=TEST).jobs[0][2].key

    assert key_with(1) == key_with(1) != key_with(2)


def test_worker_processes_train_a_local_class_as_this_process_does(out):
    def psnr(run):
        study = new_study(seeds=2)
        scores = study.score({"own": Arm(own_class(0.1))}, on=TEST)
        run(study)
        found = scores.rows()["psnr"].tolist()
        shutil.rmtree(out)
        return found

    in_workers = psnr(Study.run)
    assert in_workers == pytest.approx(psnr(run_here), abs=1e-3)
    assert in_workers[:2] != in_workers[2:]


def test_a_diverged_run_is_recorded_as_such_through_both_stages():
    study = new_study()
    reckless = replace(PROFILE.recipe, pixel=replace(PROFILE.recipe.pixel, rate=1e20))
    scores = study.score({"reckless": Arm(study.mfsr(1), 2, reckless), "sound": Arm(study.mfsr(1))}, on=TEST)
    run_here(study)
    assert scores.runs()["status"].tolist() == ["diverged", "diverged", "ok"]
    assert scores.rows().groupby("arm")["psnr"].count().to_dict() == {"reckless": 0, "sound": 2}
    assert still_to_do(study) == []


def test_one_job_that_raises_does_not_lose_the_others():
    def broken(network, pair):
        raise ZeroDivisionError

    study = new_study()
    study.measure({"": Arm(Bicubic, 0)}, broken, on=TEST)
    scores = study.score({"a": Arm(study.mfsr(1))}, on=TEST)
    with pytest.raises(ZeroDivisionError):
        run_here(study)
    assert len(scores.rows()) == 2


def test_scoring_on_training_images_is_refused():
    study = new_study()
    study.score({"a": Arm(study.mfsr(1))}, on=replace(PROFILE.train, limit=1))
    with pytest.raises(srlib.SrlibError, match="is also the test image"):
        study.run()


def test_published_records_are_read_with_no_images_and_no_weights(out, photos, tmp_path, monkeypatch):
    def scores_of(study):
        return study.score({"a": Arm(study.mfsr(1))}, on=replace(TEST, source=str(photos)))

    computed = scores_of(study := new_study())
    run_here(study)
    expected = computed.rows()
    shutil.move(out / "records", tmp_path / "published")
    shutil.rmtree(out), shutil.rmtree(photos)
    monkeypatch.setattr("srlib.study.notebook.results_folder", lambda name: tmp_path / "published")
    monkeypatch.setattr(torch, "save", None)
    published = scores_of(viewer := Study("99_trial", PROFILE))
    viewer.run()
    assert published.rows().equals(expected) and not out.exists()
    viewer.score({"edited": Arm(viewer.mfsr(23))}, on=TEST)
    with pytest.raises(srlib.SrlibError, match="set compute = True"):
        viewer.run()


def test_a_job_runs_the_code_that_was_planned_and_not_its_later_state():
    study, experiments = new_study(), []
    for factor in (1, 2):

        def probe(network, pair):
            return {"value": factor}  # noqa: B023

        experiments.append(study.measure({"": Arm(Bicubic, 0)}, probe, on=TEST))
    run_here(study)
    assert [experiment.rows()["value"][0] for experiment in experiments] == [1, 2]


def test_a_worker_that_dies_loses_only_its_own_job():
    study = new_study()
    study.measure({"": Arm(Bicubic, 0)}, lambda network, pair: os._exit(9), on=TEST)
    sound = study.measure({"": Arm(Bicubic, 0)}, lambda network, pair: {"value": 1}, on=TEST)
    with LocalExecutor(1) as executor, pytest.raises(srlib.SrlibError, match="worker was killed"):
        study.run(executor)
    assert len(sound.rows()) == 2


def test_mistaken_sets_are_refused_before_they_join_the_plan(photos):
    study, arms = new_study(metrics=("niqe",)), {"": Arm(Bicubic, 0)}
    for sets, message in {
        TEST: "NIQE needs 200",
        "no/such": "no such folder",
        (photos, photos): "share a name",
    }.items():
        with pytest.raises(srlib.SrlibError, match=message):
            study.score(arms, on=sets)
    assert study.planned == []


def test_an_experiment_in_rounds_goes_on_from_its_records():
    def rounds(study):
        elastic = Arm(study.mfsr(23), 1, replace(PROFILE.recipe, pixel=replace(PROFILE.recipe.pixel, elastic=True)))
        first = study.score({"deep": elastic}, on=TEST)
        yield 1
        blocks = len(first.rows())  # known only now
        return study.score({"shallow": Arm(study.mfsr(blocks), 2, start=elastic)}, on=TEST)

    study = new_study()
    followed = study.follow(rounds(study))
    assert still_to_do(study) == ["Training", "Measurement"]
    run_here(study)
    assert followed.result.runs()[["stage", "status"]].to_numpy().tolist() == [[1, "ok"], [2, "ok"]]
    again = new_study()
    again.follow(rounds(again))
    assert again.advance() and len(again.planned) == 2 and still_to_do(again) == []


def test_a_calculation_is_keyed_by_its_arguments_and_a_timing_runs_in_this_process():
    def where(number):
        return pd.DataFrame({"number": [number], "process": [os.getpid()]})

    study = new_study()
    spread, alone = study.calculate(where, {"a": (1,), "b": (2,)}), study.calculate(where, {"c": (3,)}, alone=True)
    study.run()
    assert spread.rows()["number"].tolist() == [1, 2] and os.getpid() not in spread.rows()["process"].tolist()
    assert alone.rows()["process"].tolist() == [os.getpid()]


def test_a_crop_is_the_square_with_the_most_texture_and_only_embedded_ones_are_published(tmp_path):
    image = np.full((96, 128, 3), 90, np.uint8)
    image[32:64, 80:112] = np.random.default_rng(0).integers(256, size=(8, 8, 3)).repeat(4, 0).repeat(4, 1)
    (tmp_path / "own").mkdir()
    Image.fromarray(image).save(tmp_path / "own" / "noise.png")
    study = new_study()
    own, embedded = (study.picture({}, images, side=32) for images in (ImageSet.of(tmp_path / "own"), TEST))
    run_here(study)
    np.testing.assert_array_equal(own.pictures()["original"], image[32:64, 80:112])
    assert [publishing._may_be_published(crop.jobs[0][2], study.store) for crop in (own, embedded)] == [False, True]


def test_two_processes_that_want_the_same_job_do_it_once(tmp_path):
    log = str(tmp_path / "log")

    def slow(network, pair):
        with open(log, "a") as file:  # noqa: PTH123
            print(pair.name, file=file)
        time.sleep(1)
        return {"value": 1}

    study = new_study()
    experiment = study.measure({"": Arm(Bicubic, 0)}, slow, on=TEST)
    with LocalExecutor(2) as executor:
        list(executor.map(study.store.perform, study.planned * 2))
    assert (tmp_path / "log").read_text().split() == experiment.rows()["image"].tolist() == ["astronaut", "chelsea"]


def test_another_studys_function_of_the_same_name_is_not_taken_for_an_edit(capsys):
    for name, height in (("first", 1), ("second", 2), ("second", 3)):
        study = Study(name, PROFILE, compute=True)
        study.calculate(table_of, {"": (height,)})
        run_here(study)
        assert ("jobs anew" in capsys.readouterr().err) == (height == 3)


def table_of(height):
    return pd.DataFrame({"row": range(height)})
