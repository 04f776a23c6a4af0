"""What makes a training step fast on the CPU, held to autograd on the ordinary modules."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from srlib.accel.dense import SquareTrunk, with_square_trunk
from srlib.accel.gpu import training_precision
from srlib.data.pairs import read_pairs
from srlib.data.patches import Patches
from srlib.data.sets import ImageSet
from srlib.engine.features import VGGFeatures
from srlib.engine.loop import Trainee, TrainingStep
from srlib.engine.recipes import FAST
from srlib.networks import MFSR
from srlib.networks.base import build
from srlib.networks.mfsr import RRDB
from srlib.runs.stages import run_stage

CPU = torch.device("cpu")
with_bfloat16 = pytest.mark.skipif(training_precision(CPU) != torch.bfloat16, reason="this processor has no bfloat16")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def output_and_gradients(run, owner, features):
    features = features.clone().requires_grad_()
    output = run(features)
    direction = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(output)
    learning = [parameter for parameter in owner.parameters() if parameter.requires_grad]
    return [output, *torch.autograd.grad(output, [features, *learning], direction)]


def errors(found, expected):
    return torch.stack([(one - other).norm() / other.norm() for one, other in zip(found, expected, strict=True)])


def plain_trunk():
    return nn.Sequential(RRDB(16, 8), RRDB(16, 8))


@pytest.mark.parametrize("shape", [(3, 16, 9, 6), (1, 16, 1, 1)])
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
def test_a_square_trunk_gives_autograds_gradients(shape, layout):
    plain, features = plain_trunk().double().to(memory_format=layout), torch.randn(shape).double()
    plain[1].dense[0].convs[2].requires_grad_(False)
    view = with_square_trunk(plain)
    assert type(view) is SquareTrunk
    ours, expected = (output_and_gradients(run, plain, features.to(memory_format=layout)) for run in (view, plain))
    assert errors(ours, expected).max() < 1e-12


@with_bfloat16
def test_in_bfloat16_it_is_as_exact_as_the_plain_one():
    plain, features = plain_trunk().to(memory_format=torch.channels_last), torch.randn(2, 16, 12, 12).bfloat16()
    exact = output_and_gradients(plain, plain, features.float())
    ours, usual = (
        errors(output_and_gradients(torch.autocast("cpu")(module.forward), plain, features), exact).mean()
        for module in (with_square_trunk(plain), plain)
    )
    assert ours < 1.2 * usual


@pytest.mark.parametrize("other", [{"padding": 2, "dilation": 2}, {"groups": 2}, {"padding_mode": "reflect"}])
def test_a_trunk_with_another_kind_of_conv_stays_as_it_is(other):
    plain = plain_trunk()
    plain[1].dense[0].convs[1] = nn.Conv2d(24, 8, 3, **{"padding": 1} | other)
    assert with_square_trunk(plain) is plain


def test_a_step_has_a_square_trunk_unless_that_would_pass_a_users_hook_by():
    def trunk_in_a_step(network):
        return TrainingStep(Trainee(network, 0), FAST.pixel, 0, CPU).generator.network.trunk

    network = MFSR(1, 16)()
    assert type(trunk_in_a_step(network)) is SquareTrunk
    network.trunk[0].dense[0].convs[0].register_forward_hook(lambda *_: None)
    assert trunk_in_a_step(network) is network.trunk


@pytest.fixture
def stage_2(photos, tmp_path, monkeypatch):
    """Trains for two steps. Gives the weights, and the number of HR batches that went through VGG."""
    images, stage = ImageSet.of(photos), replace(FAST.perceptual, steps=2, batch=2, patch=8, discriminator_width=4)
    patches, watched, passes = Patches(images, 8, tmp_path / "decoded"), list(read_pairs(images))[:1], []
    forward = VGGFeatures.forward

    def counting(vgg, batch, names):
        passes.append(len(batch) == stage.batch and not batch.requires_grad)
        return forward(vgg, batch, names)

    def train(shared, seed=0):
        passes.clear()
        trainee, options = Trainee(build(MFSR(1, 4), 0), 0), {"device": CPU, "checkpoint": None, "identity": {}}
        run_stage(trainee, stage, patches, watched, seed=seed, shared=shared, **options)
        return nn.utils.parameters_to_vector(weight.contiguous() for weight in trainee.parameters()), sum(passes)

    monkeypatch.setattr(VGGFeatures, "forward", counting)
    return train


def test_shared_maps_are_made_once_and_change_no_bit(stage_2, tmp_path):
    expected, passes = stage_2(None)
    first, second = stage_2(tmp_path / "maps"), stage_2(tmp_path / "maps")
    next(tmp_path.glob("maps/*/*")).write_bytes(b"damaged")
    mended = stage_2(tmp_path / "maps")
    assert all(torch.equal(weights, expected) for weights, _ in (first, second, mended))
    assert (first[1], second[1], mended[1]) == (passes, 0, 1)


def test_other_patches_or_another_vgg_get_maps_of_their_own(stage_2, tmp_path, monkeypatch):
    _, passes = stage_2(tmp_path / "maps")
    assert stage_2(tmp_path / "maps", seed=1)[1] == passes
    forward = VGGFeatures.forward
    monkeypatch.setattr(VGGFeatures, "forward", lambda vgg, batch, names: forward(vgg, 2 * batch, names))
    assert stage_2(tmp_path / "maps")[1] == passes
