"""Whitened Muon, and the choice of busy patches: the two things that the `study` recipe adds to a step."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.linalg import fractional_matrix_power
from scipy.ndimage import gaussian_filter
from torch import nn

import srlib
from srlib.data.patches import Patches
from srlib.data.sets import ImageSet
from srlib.engine.optimisers import Optimiser
from srlib.engine.whitening import DAMPING, POWER, Whitening
from srlib.networks.base import build
from srlib.runs import stages

TINY = srlib.FAST.sized(6, 1, batch=2, patch=8, whitens=True, draws=2, mixed_precision=False)
NETWORK = srlib.MFSR(1, 8, "parallel", "parallel")


def test_whitening_applies_the_roots_of_the_channels_and_the_taps_covariances():
    gradient, other = np.random.default_rng(0).normal(size=(2, 5, 4, 9)) * np.arange(1, 10)

    def root(covariance):
        relative = covariance / np.diag(covariance).mean()
        return fractional_matrix_power(relative + DAMPING * np.eye(len(relative)), -POWER)

    both = np.kron(
        root(np.einsum("oit,ojt->ij", gradient, gradient)), root(np.einsum("oit,ois->ts", gradient, gradient))
    )
    whitening = Whitening(torch.zeros(1, 5, 4, 3, 3))
    whitening.observe(torch.tensor(1e-6 * gradient).float().view(1, 5, 4, 3, 3))
    whitening.renew()
    found = whitening(torch.tensor(other).float().view(1, 5, 36))[0]
    np.testing.assert_allclose(found, other.reshape(5, 36) @ both, rtol=1e-3, atol=1e-3)


def test_whitened_muon_finds_a_filter_from_smooth_maps_where_plain_muon_stalls():
    noise = np.random.default_rng(0).normal(size=(300, 2, 4, 12, 12))
    batches = torch.tensor(gaussian_filter(noise, (0, 0, 1, 1, 1)) + 0.3).float()
    teacher = build(lambda: nn.Conv2d(4, 4, 3, bias=False), 1)

    def distance_left(whitens):
        student = build(lambda: nn.Conv2d(4, 4, 3, bias=False), 0)
        optimiser = Optimiser(student, 0, 0.1, whitens)
        for step, maps in enumerate(batches):
            student.zero_grad()
            (student(maps) - teacher(maps).detach()).square().mean().backward()
            optimiser.step(torch.tensor(1 - step / len(batches)))
            optimiser.after_step(step + 1)
        return (student.weight - teacher.weight).norm().item()

    assert distance_left(True) < distance_left(False) / 10


def test_a_whitened_run_resumes_bit_for_bit_at_every_step(photos, tmp_path, monkeypatch):
    def train(name):
        return srlib.train(photos, tmp_path / name, NETWORK, recipe=TINY)

    def save_and_stop(progress, checkpoint):
        save(progress, checkpoint)
        if progress.steps_done < TINY.pixel.steps:
            raise KeyboardInterrupt

    unbroken, save = train("unbroken"), stages.StageProgress._save
    monkeypatch.setattr(stages, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(stages.StageProgress, "_save", save_and_stop)
    for _ in range(TINY.pixel.steps - 1):
        with pytest.raises(KeyboardInterrupt):
            train("broken")
    assert train("broken").path.read_bytes() == unbroken.path.read_bytes()


def test_a_whitened_run_that_diverges_says_so(photos, tmp_path):
    with pytest.raises(srlib.SrlibError, match="pixel stage diverged"):
        srlib.train(photos, tmp_path / "run", NETWORK, recipe=replace(TINY, pixel=replace(TINY.pixel, rate=1e20)))


def test_a_cuda_graph_takes_up_each_new_whitening(simulate, photos, tmp_path):
    def losses(name, recipe=TINY):
        return srlib.train(photos, tmp_path / name, NETWORK, recipe=recipe).curve["pixel"].dropna().to_numpy()

    expected, unwhitened = losses("cpu"), losses("plain", TINY.sized(6, 1, whitens=False))
    with simulate("H100") as card:
        found = losses("card")
        assert card.counts["replays"] >= TINY.pixel.steps
    assert abs(found - expected).max() < abs(unwhitened - expected).max() / 10


@pytest.mark.parametrize(("draws", "share"), [(1, 0.25), (2, 0.5), (8, 1.0)])
def test_more_draws_keep_the_busy_patches(draws, share, tmp_path):
    (folder := tmp_path / "images").mkdir()
    for name in "abc":
        Image.new("RGB", (64, 64), "grey").save(folder / f"{name}.png")
    Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)).save(folder / "d.png")
    patches = Patches(ImageSet(str(folder)), 8, tmp_path / "decoded", draws=draws)
    _, hr = patches.draw(np.random.default_rng(0), 600, torch.device("cpu"))
    assert len(hr) == 600
    assert (hr.std(dim=(1, 2, 3)) > 0.1).float().mean().item() == pytest.approx(share, abs=0.06)
