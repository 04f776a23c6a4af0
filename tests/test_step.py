"""The losses, the optimisers and the step, against the equations and torch's own."""

import copy
from dataclasses import replace

import pytest
import safetensors.torch
import torch
from torch import nn
from torchvision.models import vgg
from torchvision.transforms.functional import normalize

from srlib.engine.features import VGGFeatures, grams
from srlib.engine.loop import Trainee, TrainingStep
from srlib.engine.losses import Objective, adversarial_terms, relativistic_loss
from srlib.engine.optimisers import Optimiser, orthogonalise
from srlib.engine.recipes import FAST, PAPER, PEER_LOSSES, STUDY, Loss, Stage
from srlib.networks import MFSR
from srlib.networks.base import build

CPU = torch.device("cpu")


def test_relativistic_loss_is_half_of_eqs_2_and_3():
    real, fake = torch.randn(5), torch.randn(5)
    d_real, d_fake = torch.sigmoid(real - fake.mean()), torch.sigmoid(fake - real.mean())
    torch.testing.assert_close(2 * relativistic_loss(real, fake), -d_real.log().mean() - (1 - d_fake).log().mean())
    torch.testing.assert_close(2 * relativistic_loss(fake, real), -(1 - d_real).log().mean() - d_fake.log().mean())


def test_vgg19_features_from_a_generated_file_are_torchvisions_conv5_4(empty_data):
    theirs = vgg.make_layers(vgg.cfgs["E"])
    for parameter in theirs.parameters():
        nn.init.kaiming_normal_(parameter) if parameter.ndim > 1 else nn.init.zeros_(parameter)
    tensors = {f"features.{name}": value for name, value in theirs.state_dict().items()}
    safetensors.torch.save_file(tensors | {"head.fc.bias": torch.zeros(9)}, empty_data / "weights/vgg19.safetensors")
    images = torch.rand(1, 3, 32, 32)
    expected = theirs[:35](normalize(images, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    normalised = normalize(images, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    ends = {"relu1_1": 2, "relu2_1": 7, "relu2": 9, "pool2": 10, "relu3_1": 12, "relu5": 36, "pool5": 37}
    for name, maps in VGGFeatures("vgg19")(images, ends).items():
        torch.testing.assert_close(maps, theirs[: ends[name]](normalised), atol=1e-3, rtol=1e-3)
    assert expected.min() < 0  # before the ReLU
    torch.testing.assert_close(VGGFeatures("vgg19")(images, ["conv5"])["conv5"], expected, atol=1e-3, rtol=1e-3)


def test_the_colour_term_sees_a_cast_and_no_detail():
    hr, objective = torch.rand(2, 3, 32, 48), Objective(Stage(1, Loss(colour=1.0), 1e-3), 0, CPU)
    stripes = 0.3 * (-1) ** torch.arange(48)
    assert objective(hr + stripes, hr)["colour"] == pytest.approx(0, abs=1e-9)
    assert objective(hr + stripes + 0.1, hr)["colour"] == pytest.approx(0.01, rel=1e-4)


@pytest.mark.parametrize(("norm", "distance"), [("mse", nn.MSELoss()), ("l1", nn.L1Loss())])
def test_a_pixel_range_weighs_eqs_6_and_7_as_pixels_in_that_range_would(norm, distance):
    sr, hr, edge_image = torch.rand(3, 2, 3, 8, 8)
    objective = Objective(Stage(1, Loss(pixel=0.02, edge=0.5, pixel_norm=norm, pixel_range=255), 1e-3), 0, CPU)
    weighted = objective.weighted(objective(sr, hr, edge_image))
    torch.testing.assert_close(weighted["pixel"], 0.02 * distance(255 * sr, 255 * hr))
    torch.testing.assert_close(weighted["edge"], 0.5 * distance(255 * edge_image, 255 * hr))


def test_only_the_study_recipe_changes_a_peers_loss():
    assert FAST.for_peer("SRGAN").perceptual.loss.features == "srgan"
    assert not any(FAST.for_peer(name).perceptual.loss.colour for name in PEER_LOSSES if name != "PPON")
    assert STUDY.for_peer("SRGAN").perceptual.whitens and not FAST.for_peer("SRGAN").perceptual.whitens
    steadied = STUDY.for_peer("ESRGAN").perceptual.loss
    assert steadied.colour > 0 and replace(steadied, colour=0.0) == FAST.for_peer("ESRGAN").perceptual.loss


def test_eusr_and_ppon_get_a_gentler_muon_in_a_very_short_run_alone():
    short, long = FAST.sized(60, 20), FAST.sized(4000, 2000)
    for stage in (short.for_peer("EUSR").pixel, short.for_peer("PPON").pixel, short.for_peer("PPON").perceptual):
        assert stage.peak_muon_rate == pytest.approx(0.02, rel=1e-3)
    assert long.for_peer("EUSR").pixel.muon_rate == short.for_peer("EDSR").pixel.muon_rate == FAST.pixel.muon_rate


def test_the_paper_recipe_halves_its_rates_where_the_paper_says():
    pixel, perceptual = PAPER.pixel, PAPER.perceptual
    assert [pixel.rate * pixel.rate_factor(s) for s in (0, 199_999, 200_000, 999_999)] == [2e-4, 2e-4, 1e-4, 1.25e-5]
    assert [perceptual.rate_factor(s) for s in (49_999, 50_000, 100_000, 300_000)] == [1, 0.5, 0.25, 0.0625]
    assert (pixel.steps, perceptual.steps, perceptual.rate, pixel.batch, pixel.patch) == (10**6, 400_000, 1e-4, 16, 32)


def test_orthogonalising_keeps_the_singular_vectors_and_evens_the_values():
    for matrices in (torch.randn(3, 8, 40), torch.randn(3, 40, 8)):
        left, _, right = torch.linalg.svd(matrices, full_matrices=False)
        values = left.mT @ orthogonalise(matrices * 1e-9) @ right.mT
        torch.testing.assert_close(values, torch.diag_embed(diagonal := values.diagonal(0, 1, 2)), atol=1e-4, rtol=0)
        assert diagonal.min() > 0.65 and diagonal.max() < 1.25


def test_muon_follows_torchs_own():
    ours = nn.Linear(24, 8, bias=False)
    theirs = copy.deepcopy(ours)
    start = ours.weight.detach().clone()
    optimiser, reference = Optimiser(ours, 0, 0.02), torch.optim.Muon(theirs.parameters(), 0.02, 0, momentum=0.9)
    for _ in range(4):
        theirs.weight.grad = torch.randn(8, 24)
        ours.weight.grad = theirs.weight.grad.clone()
        optimiser.step(torch.tensor(1.0))
        reference.step()
    assert (ours.weight - theirs.weight).norm() < 0.05 * (theirs.weight - start).norm()  # torch's is in bfloat16


def test_stage_2_steps_equal_a_plain_loop_over_eq_4():
    loss = Loss(perceptual=1e-3, adversarial=0.3, pixel=2.0, edge=0.5, backbone="vgg16")
    stage = Stage(3, loss, rate=1e-3, ema=0.9, discriminator_width=4)
    step = TrainingStep(Trainee(build(MFSR(1, 4, "parallel", "parallel"), 0), 0), stage, 0, CPU)
    generator, critic, average = (
        copy.deepcopy(part) for part in (step.trainee, step.objective.discriminator, step.trainee)
    )
    adams = [torch.optim.Adam(part.parameters(), 1e-3, (0.9, 0.99)) for part in (generator, critic)]
    features, random = (lambda images: step.objective.vgg(images, ["conv5"])["conv5"]), torch.Generator().manual_seed(0)
    for _ in range(3):
        lr, hr = torch.rand(3, 3, 8, 8, generator=random), torch.rand(3, 3, 32, 32, generator=random)
        step(lr, hr, torch.tensor(1.0), torch.tensor(0.75))
        sr, edge_image = generator(lr, True)
        total = 1e-3 * (features(sr) - features(hr)).square().mean() + 0.3 * relativistic_loss(critic(sr), critic(hr))
        total = total + 2 * (sr - hr).square().mean() + 0.5 * (edge_image - hr).square().mean()
        for adam, objective in zip(adams, (total, relativistic_loss(critic(hr), critic(sr.detach()))), strict=True):
            adam.zero_grad()
            objective.backward()
            adam.step()
        for kept, new in zip(average.parameters(), generator.parameters(), strict=True):
            kept.data = 0.75 * kept.data + 0.25 * new.data
    for ours, plain in (
        (step.trainee, generator),
        (step.objective.discriminator, critic),
        (step.average.module, average),
    ):
        errors = torch.cat([(a - b).flatten() for a, b in zip(ours.parameters(), plain.parameters(), strict=True)])
        assert errors.abs().mean() < 2e-5  # a step moves a weight by about 1e-3


@pytest.mark.parametrize("edge_weight", [0, 1])
def test_the_edge_term_is_there_only_when_it_has_weight(edge_weight):
    stage = FAST.pixel.with_loss(edge=edge_weight)
    step = TrainingStep(Trainee(MFSR(1, 4, edge="parallel")(), 0), stage, 0, CPU)
    assert ("edge" in step.terms(torch.rand(1, 3, 4, 4), torch.rand(1, 3, 16, 16))) == edge_weight


def test_the_standard_gan_loss_is_cross_entropy():
    real, fake = torch.randn(5), torch.randn(5)
    terms = adversarial_terms(real, fake, relativistic=False)
    torch.testing.assert_close(terms["discriminator"], -(real.sigmoid().log() + (1 - fake.sigmoid()).log()).mean())
    torch.testing.assert_close(terms["adversarial"], -fake.sigmoid().log().mean())


def test_gram_matrices_are_taken_patch_by_patch():
    maps = torch.randn(2, 3, 32, 48)
    patch = maps[1, :, 16:, 16:32].flatten(1)
    assert grams(maps).shape == (12, 3, 3)
    torch.testing.assert_close(grams(maps)[6 + 3 + 1], patch @ patch.T / 256)


def test_a_peer_without_stage_2_gets_as_many_steps():
    assert PAPER.for_peer("EDSR").pixel.steps == 1_400_000
    assert FAST.for_peer("SRGAN").perceptual.loss.backbone == "vgg16"
