import math
from dataclasses import replace
from queue import SimpleQueue

import pytest
import torch
from conftest import is_a_sample
from PIL import Image
from torch import nn

import srlib
from srlib.commands.cli import main
from srlib.data.sets import ImageSet
from srlib.engine.health import diagnose
from srlib.engine.loop import TrainingStep
from srlib.engine.recipes import FAST, Loss
from srlib.networks import MFSR, SRGAN
from srlib.networks.base import build
from srlib.runs import stages

TINY = FAST.sized(6, 4, batch=2, patch=8, discriminator_width=4)
AMFSR = MFSR(1, 4, "parallel", "parallel", skip=True)


def with_dropout():
    return nn.Sequential(nn.Conv2d(3, 48, 3, padding=1), nn.Dropout(0.2), nn.PixelShuffle(4))


@pytest.mark.parametrize(
    ("model", "stop_at"), [(AMFSR, 3), (AMFSR, 8), (SRGAN(1, 4, skip=True), 9), (build(with_dropout, 0), 4)]
)
def test_a_resumed_run_equals_an_unbroken_one_bit_for_bit(model, stop_at, photos, tmp_path, monkeypatch):
    def train(name):
        return srlib.train(photos, tmp_path / name, model, perceptual_steps=4, recipe=TINY, seed=3)

    unbroken = train("unbroken")
    steps, take_step = SimpleQueue(), TrainingStep.__call__  # a list would change the code's digest at each step

    def interrupt_once(*arguments):
        if is_a_sample():
            return take_step(*arguments)
        steps.put(1)
        if steps.qsize() == stop_at:
            raise KeyboardInterrupt
        return take_step(*arguments)

    monkeypatch.setattr(stages, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(TrainingStep, "__call__", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        train("broken")
    resumed = train("broken")
    assert resumed.path.read_bytes() == unbroken.path.read_bytes()
    assert resumed.curve.equals(unbroken.curve)
    assert train("broken").path.read_bytes() == unbroken.path.read_bytes()
    assert steps.qsize() == 6 + 4 + 1  # only the interrupted step was asked for twice


def test_training_beats_the_untrained_network_on_unseen_images(tmp_path):
    network, unseen = replace(AMFSR, width=8), ImageSet("embedded", crop=128)
    trained = srlib.train("embedded-train", tmp_path, network, recipe=FAST.sized(40, 1, batch=4, patch=16))
    before, after = (srlib.evaluate(model, unseen, "psnr")["psnr"] for model in (network(), trained.path))
    assert (after > before).all()


def test_the_seed_decides_the_run_and_the_callers_state_is_left_alone(photos, tmp_path):
    module = with_dropout()
    weights, state = module[0].weight.clone(), torch.get_rng_state()
    runs = [srlib.train(photos, tmp_path / str(seed), module, recipe=TINY, seed=seed) for seed in (0, 1)]
    assert runs[0].path.read_bytes() != runs[1].path.read_bytes()
    assert torch.equal(module[0].weight, weights) and torch.equal(torch.get_rng_state(), state)


def test_resuming_with_other_settings_or_images_is_refused(photos, tmp_path, capsys):
    command = ["train", "--data", str(photos), "-o", str(tmp_path / "run"), "--steps", "2"]
    assert main(command) == 0
    weights = (tmp_path / "run" / "model.safetensors").read_bytes()
    assert main([*command, "--seed", "1"]) == 1
    assert "seed was 0, is now 1" in capsys.readouterr().err
    Image.new("RGB", (96, 96)).save(photos / "new.png")
    assert main(command) == 1
    assert "image new was absent" in capsys.readouterr().err
    assert (tmp_path / "run" / "model.safetensors").read_bytes() == weights


def test_a_diverging_run_is_reported_and_writes_no_weights(photos, tmp_path):
    recipe = replace(TINY, pixel=replace(TINY.pixel, rate=1e20))
    with pytest.raises(srlib.SrlibError, match=r"pixel stage diverged: .* not finite"):
        srlib.train(photos, tmp_path / "run", AMFSR, recipe=recipe)
    assert not (tmp_path / "run" / "model.safetensors").exists()


def test_a_colour_collapse_is_reported_and_keeps_the_pixel_stages_weights(photos, tmp_path):
    sound = srlib.train(photos, tmp_path / "run", AMFSR, recipe=TINY).path.read_bytes()
    adrift = replace(TINY.perceptual, loss=Loss(adversarial=1, pixel=0), rate=0.1)
    with pytest.raises(srlib.SrlibError, match="perceptual stage collapsed: colour error rose"):
        srlib.train(photos, tmp_path / "run", AMFSR, perceptual_steps=4, recipe=replace(TINY, perceptual=adrift))
    assert (tmp_path / "run" / "model.safetensors").read_bytes() == sound


@pytest.mark.parametrize(
    ("first", "last", "status"),
    [
        ((27, 0.5), (24, 2), "ok"),  # a perceptual stage's usual price
        ((7, 110), (15, 40), "ok"),  # weak, but learning
        ((27, 0.5), (17.7, 25), "collapsed"),
        ((27, 0.5), (17.7, 1), "diverged"),
        ((27, 0.5), (math.nan, math.nan), "diverged"),
    ],
)
def test_diagnosis(first, last, status):
    ends = [{"step": 1, "rgb_psnr": psnr, "colour_error": colour} for psnr, colour in (first, last)]
    assert diagnose(*ends)[0] == status


def test_stage_2_is_not_reused_after_another_stage_1(photos, tmp_path):
    srlib.train(photos, run := tmp_path / "run", AMFSR, steps=2, perceptual_steps=1, recipe=TINY)
    (run / "pixel.checkpoint").unlink(), (run / "model.safetensors").unlink()
    with pytest.raises(srlib.SrlibError, match="pixel stage steps was 2, is now 3"):
        srlib.train(photos, run, AMFSR, steps=3, perceptual_steps=1, recipe=TINY)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_modules_own_buffers_and_weight_norm_come_through_training(photos, tmp_path):
    class Own(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.utils.weight_norm(nn.Conv2d(3, 48, 1))
            self.register_buffer("mask", torch.tensor(-math.inf))
            self.register_buffer("seen", torch.tensor(0))

        def forward(self, lr):
            self.seen = self.seen + self.training
            return nn.functional.pixel_shuffle(self.conv(lr), 4) + self.mask.exp()

    trained = srlib.train(photos, tmp_path / "run", Own(), recipe=TINY).model
    assert (trained.mask, trained.seen) == (-math.inf, 6)


def test_a_module_made_anew_resumes_its_run_and_a_class_is_seeded(photos, tmp_path):
    first, again = (srlib.train(photos, tmp_path / "a", with_dropout(), recipe=TINY) for _ in range(2))
    assert torch.equal(first.model[0].weight, again.model[0].weight)
    one, other = (srlib.train(photos, tmp_path / name, with_dropout, recipe=TINY) for name in "bc")
    assert one.path.read_bytes() == other.path.read_bytes()
    with pytest.raises(srlib.SrlibError, match="fingerprint was"):
        srlib.train(photos, tmp_path / "a", with_dropout().append(nn.ReLU()), recipe=TINY)


def test_a_run_that_learns_and_then_falls_apart_fails_although_it_ends_above_its_start(photos, tmp_path, monkeypatch):
    psnrs, watch = iter([5.0, 23.0, 6.0]), stages.watch

    def scripted(*arguments):
        return watch(*arguments) if is_a_sample() else {"rgb_psnr": next(psnrs), "colour_error": 1.0}

    monkeypatch.setattr(stages, "watch", scripted)
    recipe = srlib.FAST.sized(16, 1, batch=1, patch=8)
    with pytest.raises(srlib.SrlibError, match=r"PSNR fell from 23\.0 to 6\.0"):
        srlib.train(photos, tmp_path / "run", srlib.MFSR(1, 4), recipe=recipe)
