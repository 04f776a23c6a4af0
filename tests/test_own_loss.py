"""A loss of your own: it pulls, it is in the curve, and it is part of the run's key."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import srlib
from srlib import Term
from srlib.commands.cli import main
from srlib.engine.recipes import FAST
from srlib.networks import MFSR
from srlib.study.experiments import Arm
from srlib.study.notebook import Study
from srlib.study.profiles import SMOKE

TINY = FAST.sized(4, 2, batch=2, patch=8, discriminator_width=4, mixed_precision=False)
NETWORK = MFSR(1, 4, skip=True)


def fft_loss(sr, hr):
    return (torch.fft.rfft2(sr) - torch.fft.rfft2(hr)).abs().mean()


def power_loss(sr, hr, power=1):
    return (sr - hr).abs() ** power


def test_a_term_in_place_of_the_pixel_loss_trains_as_that_loss_does(photos, tmp_path):
    built_in = srlib.train(photos, tmp_path / "ours", NETWORK, recipe=TINY.with_loss(pixel=3.0, pixel_norm="l1"))
    recipe = TINY.with_terms(Term(nn.L1Loss(), 3.0)).with_loss(pixel=0)
    own = srlib.train(photos, tmp_path / "own", NETWORK, recipe=recipe)
    torch.testing.assert_close(own.model.state_dict(), built_in.model.state_dict(), atol=1e-6, rtol=0)
    assert pd.read_csv(tmp_path / "own" / "curve.csv")["L1Loss"].iloc[-1] == pytest.approx(
        built_in.curve["pixel"].iloc[-1], rel=1e-5
    )


def test_each_term_joins_its_own_stages_in_float32_and_may_change_its_arguments(photos, tmp_path):
    def careless(sr, hr):
        assert sr.dtype == hr.dtype == (sr @ hr).dtype == torch.float32
        return F.mse_loss(sr.view(len(sr), -1), hr.mul_(0.5).view(len(hr), -1))

    terms = [Term(careless, 1e-9, stage=1), Term(fft_loss, 0.01, stage=2), Term(F.mse_loss, 1e-9)]
    recipe = TINY.sized(4, 2, mixed_precision=True)
    trained = srlib.train(photos, tmp_path, MFSR(1, 4), recipe=recipe, perceptual_steps=2, loss=terms)
    last = trained.curve.groupby("stage", sort=False).tail(1)
    assert last[["careless", "fft_loss"]].notna().to_numpy().tolist() == [[True, False], [False, True]]
    assert last["mse_loss"].tolist() == pytest.approx(last["pixel"].tolist(), rel=1e-5)


@pytest.mark.parametrize("other", [Term(power_loss, 0.2), Term(partial(power_loss, power=2), 0.1), ()])
def test_a_run_does_not_resume_under_another_loss(other, photos, tmp_path):
    train = partial(srlib.train, photos, tmp_path, NETWORK, recipe=TINY)
    weights = train(loss=Term(power_loss, 0.1)).path.read_bytes()
    with pytest.raises(srlib.SrlibError, match=r"other settings \(loss"):
        train(loss=other)
    assert train(loss=Term(power_loss, 0.1)).path.read_bytes() == weights


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: fft_loss, "with its weight"),
        (lambda: Term(nn.L1Loss), r"write L1Loss\(\)"),
        (lambda: Term(fft_loss, -1), "at least 0"),
        (lambda: Term(fft_loss, name="pixel"), "another column"),
        (lambda: [Term(fft_loss), Term(fft_loss)], "another column"),
        (lambda: Term(fft_loss, stage=2), "does not reach"),
        (lambda: Term(lambda sr, hr: 0.5), "not a float"),
        (lambda: Term(lambda sr, hr: torch.fft.fft2(sr - hr)), "real numbers"),
        (lambda: Term(lambda sr, hr: (sr.detach() - hr).abs()), "no gradient"),
        (lambda: Term(lambda sr, hr: torch.tensor(sr.numpy().mean())), "the loss lambda failed"),
        (lambda: Term(lambda sr: sr.abs()), r"failed on \(sr, hr\) of 32×32 pixels: TypeError"),
        (lambda: Term(lambda sr, hr: F.avg_pool2d(sr - hr, 64)), "32×32 pixels: RuntimeError"),
    ],
)
def test_a_loss_that_could_not_act_is_refused_before_any_step(make, cause, photos, tmp_path):
    with pytest.raises(srlib.SrlibError, match=cause):
        srlib.train(photos, tmp_path / "run", NETWORK, recipe=TINY, loss=make())
    assert not (tmp_path / "run" / "pixel.checkpoint").exists()


def test_a_loss_that_crops_at_random_resumes_and_draws_anew_at_each_step(photos, tmp_path, capsys):
    def cropped(sr, hr):
        top, left = random.randrange(24), np.random.randint(24)
        print(top, left)
        return (sr - hr)[..., top : top + 8, left : left + 8].abs()

    train = partial(srlib.train, photos, model=NETWORK, recipe=TINY, loss=Term(cropped))
    state, weights = random.getstate(), train(tmp_path / "one").path.read_bytes()
    assert len(set(capsys.readouterr().out.splitlines()[-4:])) == 4
    assert [train(tmp_path / name).path.read_bytes() for name in ("one", "two")] == [weights] * 2
    assert random.getstate() == state


def test_the_command_takes_a_loss_from_a_file(photos, tmp_path, capsys):
    (tmp_path / "my losses.py").write_text("def squares(sr, hr):\n    return (sr - hr) ** 2\n")
    srlib.save_model(NETWORK(), tmp_path / "start")
    command = ["train", "--data", str(photos), "-o", str(tmp_path / "run"), "--model", str(tmp_path / "start")]
    assert main([*command, "--loss", f"{tmp_path}/my losses.py:cubes", "1"]) == 1
    assert "defines no 'cubes'" in capsys.readouterr().err
    assert main([*command, "--steps", "2", "--loss", f"{tmp_path}/my losses.py:squares", "0.5"]) == 0
    last = pd.read_csv(tmp_path / "run" / "curve.csv").iloc[-1]
    assert last["squares"] == pytest.approx(last["pixel"], rel=1e-4)


def test_the_command_takes_a_term_for_one_stage_and_names_a_broken_file(photos, tmp_path, capsys):
    command = ["train", "--data", str(photos), "-o", str(tmp_path / "run"), "--loss", f"{tmp_path}/mine.py:late", "1"]
    for text, cause in [
        ("import srlib, torch\nlate = srlib.Term(torch.nn.L1Loss(), stage=2)\n", "is for stage 2"),
        ("late = torch.nn.L1Loss()\n", "NameError"),
    ]:
        (tmp_path / "mine.py").write_text(text)
        assert main(command) == 1
        assert cause in capsys.readouterr().err


def test_a_recipe_that_would_undo_trained_weights_is_pointed_out(photos, tmp_path, capsys):
    srlib.save_model(NETWORK(), tmp_path / "start")
    for name, recipe in {"tuning": TINY.for_tuning(), "usual": TINY}.items():
        srlib.train(photos, tmp_path / name, tmp_path / "start", recipe=recipe.with_terms(Term(fft_loss)), steps=1)
        assert ("give recipe.for_tuning()" in capsys.readouterr().err) == (name == "usual")


def test_a_study_trains_anew_for_an_edited_loss_and_keeps_the_one_that_was_planned(tmp_path, monkeypatch):
    monkeypatch.setenv("SRLIB_OUT", str(tmp_path))
    powers = [1]

    def mine(sr, hr):
        return (sr - hr).abs() ** powers[0]

    def plan():
        study = Study("99", replace(SMOKE, seeds=1, metrics=("psnr",)))
        arms = {"plain": Arm(NETWORK), "mine": Arm(NETWORK, loss=Term(mine, 0.5))}
        return study, study.score(arms, on=SMOKE.ablation_test)

    study, experiment = plan()
    powers[0] = 2
    with ThreadPoolExecutor(1) as here:
        study.run(here)
    last = experiment.curves().iloc[-1]
    assert last["mine"] > 3 * last["pixel"]  # the mean error, not its square
    edited, _ = plan()
    assert [type(job).__name__ for job in edited.store.missing(edited.planned)] == ["Training", "Measurement"]
    powers[0] = 1
    undone, _ = plan()
    assert not undone.store.missing(undone.planned)


def test_an_arm_says_how_to_give_it_a_run():
    with pytest.raises(srlib.SrlibError, match="load_model"):
        Arm("run/", loss=Term(fft_loss))
