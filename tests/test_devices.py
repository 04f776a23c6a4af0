"""What can be checked of the GPU's code without one. Torch's `meta` device holds no values, so it raises at any
tensor left on the CPU and at any read that would make a GPU wait."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from srlib.accel import gpu, self_check
from srlib.data.patches import Patches
from srlib.data.sets import ImageSet
from srlib.devices import true_float32
from srlib.engine.loop import Trainee, TrainingStep
from srlib.engine.recipes import FAST, PAPER
from srlib.networks import MFSR, SRGAN, Bicubic
from srlib.networks.base import build

META, CPU, CUDA = map(torch.device, ("meta", "cpu", "cuda"))
AMFSR = MFSR(1, 8, "parallel", "parallel", skip=True)
SMALL = FAST.sized(9, 9, batch=2, patch=8, discriminator_width=4)


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize(
    ("network", "stage"),
    [
        (AMFSR, SMALL.perceptual),
        (SRGAN(1, 8), replace(SMALL.pixel, elastic=True)),
        (MFSR(1, 8), SMALL.for_peer("EnhanceNet").perceptual),
        (MFSR(1, 8), PAPER.pixel),
    ],
)
def test_a_step_stays_on_its_device_and_never_waits_for_it(network, stage, fast, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(gpu, "is_fast", lambda device: fast)
    given_to_adam = []  # which has no meta kernel
    monkeypatch.setattr(
        torch, "_fused_adam_", lambda *lists, lr, **_: given_to_adam.extend([lr, *(t for ts in lists for t in ts)])
    )
    patches = Patches(ImageSet.of(photos), 8, tmp_path / "decoded")
    monkeypatch.setattr(self_check, "has_passed", lambda part, device: False)
    if fast:
        patches.pixels = patches.pixels.to(META)
    take_step = TrainingStep(Trainee(network(), 0), replace(stage, mixed_precision=False), 0, META)
    terms = take_step(*patches.cut(patches.choose(np.random.default_rng(0), 2), META), *torch.ones(2, device=META))
    state = [tensor for tensors in take_step.optimiser.state.values() for tensor in tensors]
    assert given_to_adam
    assert {
        tensor.device for tensor in (*terms.values(), *state, *given_to_adam, *take_step.average.module.buffers())
    } == {META}


def test_bicubic_follows_its_input_to_a_device():
    assert Bicubic().to(META)(torch.empty(1, 3, 5, 6, device=META)).shape == (1, 3, 20, 24)


@pytest.mark.parametrize(
    ("capability", "expected"), [((6, 1), torch.float32), ((7, 5), torch.float16), ((9, 0), torch.bfloat16)]
)
def test_a_gpu_gets_the_type_that_it_has_unless_the_fast_path_is_off(capability, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.delenv("SRLIB_GPU_FAST", raising=False)
    assert gpu.training_precision(CUDA) == expected
    monkeypatch.setenv("SRLIB_GPU_FAST", "0")
    assert gpu.training_precision(CUDA) == torch.float32


def steps_in(dtype, monkeypatch):
    monkeypatch.setattr(gpu, "training_precision", lambda device: dtype)
    take_step = TrainingStep(Trainee(build(replace(AMFSR, skip=False), 0), 0), SMALL.pixel, 0, CPU)
    hr = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    return take_step, lambda: float(take_step(hr[..., ::4, ::4], hr, torch.tensor(0.1), torch.tensor(0.5))["pixel"])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_mixed_precision_follows_float32(dtype, monkeypatch):
    (_, plain), (_, mixed) = steps_in(torch.float32, monkeypatch), steps_in(dtype, monkeypatch)
    expected = [plain() for _ in range(5)]
    assert expected[-1] < 0.95 * expected[0]
    assert [mixed() for _ in range(5)] == pytest.approx(expected, rel=0.02)


def test_a_float16_step_that_overflows_is_skipped(monkeypatch):
    take_step, step_once = steps_in(torch.float16, monkeypatch)
    take_step.speed.scaler.set(2.0**60)
    before = [parameter.clone() for parameter in take_step.trainee.parameters()]
    step_once()
    assert all(map(torch.equal, before, take_step.trainee.parameters()))
    assert all(momentum.isfinite().all() for momentum in take_step.optimiser.state["momentum"])
    assert take_step.speed.scaler.get_scale() == 2.0**59


@pytest.mark.parametrize("chosen", ["highest", "high", "medium"])
def test_true_float32_overrides_the_users_choices_and_puts_them_back(chosen):
    torch.set_float32_matmul_precision(chosen)
    try:
        with torch.autocast("cpu", torch.bfloat16):
            with true_float32():
                assert not (torch.backends.cudnn.allow_tf32 or torch.backends.cuda.matmul.allow_tf32)
                assert (torch.eye(2) @ torch.eye(2)).dtype == torch.float32
            assert (torch.eye(2) @ torch.eye(2)).dtype == torch.bfloat16
        assert torch.backends.cudnn.allow_tf32
        assert torch.get_float32_matmul_precision() == chosen
    finally:
        torch.set_float32_matmul_precision("highest")
