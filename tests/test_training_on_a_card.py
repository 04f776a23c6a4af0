"""Training's CUDA branches, on the simulated card. The CPU and the plain path give the expected values."""

from concurrent.futures import Executor, Future
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import srlib
from srlib.accel import self_check
from srlib.accel.fused import FusedBlock
from srlib.data.routing import Router
from srlib.engine.loop import Trainee, TrainingStep
from srlib.engine.recipes import FAST
from srlib.errors import SrlibWarning
from srlib.networks import MFSR, SRGAN
from srlib.networks.base import build, seeded
from srlib.networks.mfsr import DenseBlock
from srlib.runs import stages

both_cards = pytest.mark.parametrize("model", ["T4", "H100"])
TINY = FAST.sized(3, 2, batch=2, patch=8, discriminator_width=4)
SMALL = MFSR(1, 8, "parallel", skip=True)


class InThisThread(Executor):
    """The simulated card holds for one thread."""

    def submit(self, function, /, *args, **kwargs):
        future = Future()
        future.set_result(function(*args, **kwargs))
        return future


def flat(module):
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()]).cpu()


def stepper(network, stage, device):
    take_step = TrainingStep(Trainee(build(network, 0), 0), stage, 0, device)

    def step(number):
        hr = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(number)).to(device)
        return take_step(hr[..., ::4, ::4], hr, *torch.tensor([1 / (number + 1), 0.5]).to(device))

    return take_step, step


@both_cards
def test_both_stages_follow_the_cpu_and_resume_as_an_unbroken_run(model, simulate, photos, tmp_path, monkeypatch):
    def train(name, recipe=TINY):
        return srlib.train(photos, tmp_path / name, SMALL, recipe=recipe, perceptual_steps=2)

    def save_and_stop(progress, checkpoint):
        save(progress, checkpoint)
        if progress.steps_done == 1:
            raise KeyboardInterrupt

    expected, save = train("cpu", TINY.sized(3, 2, mixed_precision=False)).curve, stages.StageProgress._save
    with simulate(model) as card:
        unbroken = train("unbroken")
        assert card.counts["replays"] >= 5 and next(unbroken.model.parameters()).is_cuda
        with monkeypatch.context() as patch:
            patch.setattr(stages, "CHECKPOINT_SECONDS", 0)
            patch.setattr(stages.StageProgress, "_save", save_and_stop)
            for _ in ("pixel", "perceptual"):
                with pytest.raises(KeyboardInterrupt):
                    train("broken")
        assert torch.equal(flat(train("broken").model), flat(unbroken.model))
    assert not torch.backends.cudnn.benchmark
    for column in ("pixel", "perceptual", "rgb_psnr"):
        np.testing.assert_allclose(unbroken.curve[column], expected[column], rtol=0.05)


@both_cards
def test_an_mmsr_trains_upscales_and_scores(model, simulate, photos, cat, tmp_path):
    with simulate(model):
        models, router = [SRGAN(1, 4, skip=True), MFSR(1, 4, skip=True)], Router([2], fragment=8, overlap=2)
        trained = srlib.train_mmsr("embedded", tmp_path / "run", models, router, recipe=TINY, executor=InThisThread())
        picture, scores = srlib.upscale(cat, trained.model), srlib.evaluate(trained.path, photos, "psnr")
    assert np.abs(picture.astype(int) - srlib.upscale(cat, trained.path)).max() <= 1
    np.testing.assert_allclose(scores["psnr"], srlib.evaluate(trained.path, photos, "psnr")["psnr"], atol=0.01)


def test_a_fused_block_gives_the_dense_blocks_output_and_gradients(simulate):
    with seeded(0):
        block, features, pull = (
            DenseBlock(12, 6),
            torch.randn(2, 12, 5, 7, requires_grad=True),
            torch.randn(2, 12, 5, 7),
        )
    output = block(features)
    expected = [output, *torch.autograd.grad(output, [features, *block.parameters()], pull)]
    with simulate("T4"):  # which has no TF32
        features = features.detach().cuda().requires_grad_()
        output = FusedBlock(block.cuda())(features)
        found = [output, *torch.autograd.grad(output, [features, *block.parameters()], pull.cuda())]
        found = [tensor.cpu() for tensor in found]
    torch.testing.assert_close(found, expected)


def test_the_first_step_does_all_the_setting_up_and_later_ones_are_one_launch_with_no_wait(simulate):
    with simulate("H100") as card:
        take_step, step = stepper(SMALL, TINY.pixel, card.device)
        step(0)
        assert all(count == 1 for count in take_step.optimiser.state["count"])
        arguments = [argument.clone() for argument in take_step.speed.graph.arguments]
        card.counts.clear()
        take_step(*arguments)
        assert card.counts == {"launches": len(arguments), "replays": 1}


def test_the_optimiser_and_the_average_take_no_more_launches_for_more_weights(simulate):
    def launches(blocks):
        take_step, step = stepper(MFSR(blocks, 8), TINY.pixel, card.device)
        step(0)
        factor = torch.tensor(0.5).cuda()
        card.counts.clear()
        take_step.optimiser.step(factor)
        take_step.average.update(factor)
        return card.counts["launches"]

    with simulate("H100") as card:
        assert launches(1) == launches(2)


@both_cards
def test_a_capture_that_fails_half_way_leaves_the_run_as_it_was(model, simulate, monkeypatch):
    def weights_after_two_steps():
        take_step, step = stepper(SMALL, TINY.pixel, card.device)
        step(0), step(1)
        assert take_step.speed.graph is None
        return flat(take_step.average.module)

    def waiting(gradients):
        return gradients + 0 * gradients.sum().item()

    monkeypatch.setattr("srlib.engine.optimisers.orthogonalise", waiting)
    with simulate(model) as card:
        with pytest.warns(SrlibWarning, match="without a CUDA graph"):
            found = weights_after_two_steps()
        self_check.assume(card.device, {"fused": self_check.MATCHES, "graph": "differs"})
        assert torch.equal(found, weights_after_two_steps())


def test_a_t4_skips_none_of_stage_2s_first_steps(simulate):
    with simulate("T4") as card:
        take_step, step = stepper(SMALL, TINY.perceptual, card.device)
        for number in range(8):
            step(number)
        assert take_step.speed.precision == torch.float16
        for optimiser in (take_step.optimiser, take_step.discriminator_optimiser):
            assert optimiser.state["count"][0] == 8


def test_a_users_module_loss_or_hook_runs_at_every_step_and_a_module_never_in_float16(simulate):
    calls = []

    class Own(nn.Sequential):
        def forward(self, lr):
            calls.append(self[0](lr).view(len(lr), -1).dtype)
            return super().forward(lr)

    def hooked():
        network = SMALL()
        network.conv1.register_forward_hook(lambda _, __, maps: calls.append(maps.dtype))
        return network

    def loss(sr, hr):
        calls.append(sr.dtype)
        return (sr - hr).abs()

    with simulate("T4") as card:
        for network, stage in (
            (lambda: Own(nn.Conv2d(3, 48, 1), nn.PixelShuffle(4)), TINY.pixel),
            (hooked, TINY.pixel),
            (SMALL, TINY.with_terms(srlib.Term(loss)).pixel),
        ):
            _, step = stepper(network, stage, card.device)
            step(0)
            calls.clear()
            step(1), step(2)
            assert calls == [torch.float32] * 2


def test_the_plain_path_is_true_float32(simulate, monkeypatch):
    network, stage = replace(SMALL, skip=False), replace(TINY.pixel, mixed_precision=False)
    expected = float(stepper(network, stage, torch.device("cpu"))[1](0)["pixel"])
    with simulate("H100") as card:
        with_tf32 = float(stepper(network, stage, card.device)[1](0)["pixel"])
        monkeypatch.setenv("SRLIB_GPU_FAST", "0")
        card.counts.clear()
        plain = float(stepper(network, TINY.pixel, card.device)[1](0)["pixel"])
    assert plain == pytest.approx(expected, rel=3e-7) and with_tf32 != pytest.approx(expected, rel=3e-7)
    assert not card.counts["replays"]
