"""`srlib.train` with a module, starting weights or a folder of the user's."""

from dataclasses import replace

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn

import srlib
from srlib.data.pairs import read_pairs
from srlib.data.sets import ImageSet
from srlib.engine.recipes import FAST, RECIPES
from srlib.networks import MFSR, SRGAN
from srlib.networks.base import build
from srlib.networks.layers import bicubic_skip
from srlib.networks.mfsr import MFSRNetwork
from srlib.runs.starting import is_trained, was_overwritten
from srlib.weights.checkpoints import load_checkpoint

TINY = FAST.sized(4, 1, batch=2, patch=8, discriminator_width=4)
AMFSR = MFSR(1, 4, "parallel", "parallel", skip=True)


def sequence():
    return nn.Sequential(nn.Conv2d(3, 48, 1), nn.PixelShuffle(4))


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = sequence()
        nn.init.normal_(self.layers[0].weight, std=0.003)
        nn.init.zeros_(self.layers[0].bias)

    def forward(self, lr):
        return bicubic_skip(lr) + self.layers(lr)


def loaded(make, state):
    module = make()
    module.load_state_dict(state)
    return module


def test_the_weights_file_is_the_run_that_was_reported_and_the_other_is_kept(photos, tmp_path):
    run, network = tmp_path / "run", MFSR(1, 4, skip=True)
    pixel = srlib.train(photos, run, network, recipe=TINY).path.read_bytes()
    gan = srlib.train(photos, run, network, recipe=TINY, perceptual_steps=1).path.read_bytes()
    assert [file.name for file in run.glob("*.safetensors")] == ["model.safetensors"] and gan != pixel
    curve = (run / "curve.csv").read_text()
    with pytest.raises(srlib.SrlibError, match="loss pixel was"):
        srlib.train(
            photos,
            run,
            network,
            recipe=replace(TINY, perceptual=TINY.perceptual.with_loss(pixel=0.5)),
            perceptual_steps=1,
        )
    assert (run / "model.safetensors").read_bytes() == gan and (run / "curve.csv").read_text() == curve
    (run / "perceptual.checkpoint").unlink()
    assert srlib.train(photos, run, network, recipe=TINY).path.read_bytes() == pixel
    assert (run / "model-1.safetensors").read_bytes() == gan


def test_other_peoples_files_in_the_folder_are_left_alone(photos, tmp_path):
    theirs = {"curve.csv": "epoch,loss\n1,0.5\n", ".video.part": "half", f".{'0' * 32}.part": "half"}
    for name, text in theirs.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(srlib.SrlibError, match=r"a curve\.csv that srlib did not write"):
        srlib.train(photos, tmp_path, sequence, recipe=TINY)
    assert (tmp_path / "curve.csv").read_text() == theirs.pop("curve.csv")
    (tmp_path / "curve.csv").unlink()
    srlib.train(photos, tmp_path, sequence, recipe=TINY)
    assert {name: (tmp_path / name).read_text() for name in theirs} == theirs


@pytest.mark.parametrize("make", [sequence, Residual, SRGAN(1, 2)])
def test_weights_that_were_loaded_are_told_from_those_that_were_drawn(make):
    assert not was_overwritten(make()) and was_overwritten(loaded(make, make().state_dict()))


@pytest.mark.parametrize("through_a_function", [False, True])
def test_other_starting_weights_are_another_run(through_a_function, photos, tmp_path):
    def train(seed):
        state = build(sequence, seed).state_dict()
        model = (lambda: loaded(sequence, state)) if through_a_function else loaded(sequence, state)
        return srlib.train(photos, tmp_path / "run", model, recipe=TINY).path.read_bytes()

    assert train(1) == train(1)
    with pytest.raises(srlib.SrlibError, match=r"fingerprint was|the starting weights changed"):
        train(2)


def test_trained_weights_are_told_from_random_ones():
    pairs = list(read_pairs(ImageSet("embedded", crop=64)))
    for name in ("amfsr-lite", "amfsr-lite-psnr"):
        shipped = srlib.load_model(name)
        assert is_trained(loaded(shipped.config, shipped.state_dict()), pairs)
    assert not any(is_trained(build(make, seed), pairs) for make in (sequence, Residual, AMFSR) for seed in range(5))


@pytest.mark.slow
def test_trained_weights_are_tuned_gently_however_they_were_loaded(photos, tmp_path, monkeypatch):
    monkeypatch.setitem(RECIPES, "fast", TINY)
    shipped = srlib.load_model("amfsr-lite-psnr")
    tuned = srlib.train(photos, tmp_path / "run", loaded(shipped.config, shipped.state_dict()), steps=2)
    assert tuned.curve["rgb_psnr"].iloc[-1] > tuned.curve["rgb_psnr"].iloc[0] - 0.1
    assert load_checkpoint(tmp_path / "run" / "pixel.checkpoint")["settings"]["rate"] == 1e-3 / 30


def test_a_subclass_with_its_own_forward_keeps_the_edge_loss_or_is_told_that_it_cannot(photos, tmp_path):
    class Passing(MFSRNetwork):
        def forward(self, lr):
            return super().forward(lr)

    class Padding(MFSRNetwork):
        def forward(self, lr):
            return super().forward(F.pad(lr, (0, 1, 0, 1)))[..., :-4, :-4]

    recipe = TINY.sized(2, 1, mixed_precision=False)
    parent, child = (
        srlib.train(photos, tmp_path / name, make, recipe=recipe).curve["edge"].dropna().tolist()
        for name, make in {"parent": AMFSR, "child": lambda: Passing(AMFSR)}.items()
    )
    assert child == pytest.approx(parent, rel=1e-3) and child
    with pytest.raises(srlib.SrlibError, match=r"Padding cannot have the edge loss.*with_loss\(edge=0\)"):
        srlib.train(photos, tmp_path / "padding", Padding(AMFSR), recipe=recipe)


def test_a_module_that_fuses_its_weights_in_eval_gets_a_true_curve(photos, tmp_path):
    class TwoBranches(nn.Module):
        def __init__(self):
            super().__init__()
            self.one, self.other = nn.Conv2d(3, 48, 1), nn.Conv2d(3, 48, 1)

        def forward(self, lr):
            return F.pixel_shuffle(self.one(lr) + self.other(lr), 4)

    class Fusing(TwoBranches):
        def train(self, mode=True):
            self.fused = [(a + b).detach() for a, b in zip(self.one.parameters(), self.other.parameters(), strict=True)]
            return super().train(mode)

        def forward(self, lr):
            return super().forward(lr) if self.training else F.pixel_shuffle(F.conv2d(lr, *self.fused), 4)

    plain, fusing = (srlib.train(photos, tmp_path / kind.__name__, kind, recipe=TINY) for kind in (TwoBranches, Fusing))
    assert fusing.curve["rgb_psnr"].tolist() == pytest.approx(plain.curve["rgb_psnr"].tolist(), abs=1e-3)
    assert fusing.curve["rgb_psnr"].iloc[-1] > fusing.curve["rgb_psnr"].iloc[0] + 0.01
    torch.testing.assert_close(*(safetensors.torch.load_file(run.path) for run in (plain, fusing)))


class WithBilinearStart(Residual):
    """As LapSRN: its skip is a layer that starts as bilinear enlargement."""

    def __init__(self):
        super().__init__()
        self.skip = nn.ConvTranspose2d(3, 3, 8, stride=4, padding=2, bias=False)
        ramp = 1 - (torch.arange(8) - 3.5).abs() / 4
        self.skip.weight.data = torch.eye(3)[..., None, None] * ramp.outer(ramp)

    def forward(self, lr):
        return self.skip(F.pad(lr, (1, 1, 1, 1), "replicate"))[..., 4:-4, 4:-4] + self.layers(lr)


class WithMeanShift(Residual):
    """As EDSR: fixed layers take the mean colour out, and put it back."""

    def __init__(self):
        super().__init__()
        self.out, self.back = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1)
        for layer, sign in ((self.out, -1), (self.back, 1)):
            layer.weight.data, layer.bias.data = torch.eye(3)[..., None, None], sign * torch.tensor([0.45, 0.44, 0.4])

    def forward(self, lr):
        return self.back(super().forward(self.out(lr)))


@pytest.mark.parametrize("make", [WithBilinearStart, WithMeanShift])
def test_a_layer_that_was_set_by_hand_does_not_make_a_new_network_a_trained_one(make):
    assert not is_trained(build(make, 0), list(read_pairs(ImageSet("embedded", crop=64))))
