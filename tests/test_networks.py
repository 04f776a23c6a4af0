import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import ndimage

from srlib import SrlibError
from srlib.networks import EDSR, MFSR, PRESETS, SRGAN, VDSR, Bicubic, Discriminator, EnhanceNet, count_parameters
from srlib.networks.base import build
from srlib.networks.mfsr import RRDB, EdgeEnhancer, RefineLayer
from srlib.networks.modules import Sobel

WIRINGS = (None, "series", "parallel")
EVERY_KIND = [MFSR(2, 12, refine, edge) for refine in WIRINGS for edge in WIRINGS] + [
    MFSR(1, 7),
    SRGAN(2, 6),
    VDSR(2, 6),
    EDSR(2, 6),
    EnhanceNet(2, 6),
]


@pytest.mark.parametrize(
    ("make", "count"),
    [
        (lambda: RRDB(64, 32), 719_424),
        (PRESETS["esrgan"], 16_697_987),
        (PRESETS["esrgan-17"], 12_381_443),
        (lambda: RefineLayer(64), 13_440),
        (lambda: EdgeEnhancer(3, 32), 173_443),
        (PRESETS["amfsr"], 12_680_838),
    ],
)
def test_parameter_counts(make, count):
    assert count_parameters(make()) == count


@pytest.mark.parametrize(("blocks", "millions"), [(2, 0.51), (4, 0.66), (16, 1.55)])
def test_srgan_parameter_counts(blocks, millions):
    assert round(count_parameters(SRGAN(blocks)()) / 1e6, 2) == millions


@pytest.mark.parametrize(("name", "millions"), [("vdsr", 0.67), ("edsr", 43.09), ("enhancenet", 0.85)])
def test_the_peers_have_their_published_sizes(name, millions):
    assert round(count_parameters(PRESETS[name]()) / 1e6, 2) == millions


@pytest.mark.parametrize("description", EVERY_KIND, ids=str)
def test_every_network_enlarges_four_times_and_trains_every_parameter(description):
    network = description()
    output = network(torch.rand(2, 3, 7, 5))
    output.square().sum().backward()
    assert output.shape == (2, 3, 28, 20)
    assert all(parameter.grad is not None for parameter in network.parameters())


@pytest.mark.parametrize("description", [MFSR(1, 8, "series", "parallel", skip=True), SRGAN(1, 8, skip=True)], ids=str)
def test_with_the_skip_an_untrained_network_is_torchs_bicubic(description):
    lr = torch.rand(2, 3, 6, 9)
    assert torch.equal(description()(lr), F.interpolate(lr, scale_factor=4, mode="bicubic"))


def test_refine_layer_follows_eq_1():
    module, features = RefineLayer(8), torch.rand(1, 8, 5, 5)
    x, k = module.mix(features).split(2, dim=1), [lambda t, c=c: F.leaky_relu(c(t), 0.2) for c in module.convs]
    y1 = k[0](x[0])
    y2 = k[1](x[1] + y1)
    y3 = k[2](x[2] + y2)
    torch.testing.assert_close(module(features), torch.cat([y1, y2, y3, k[3](x[3] + y3)], dim=1))


def test_sobel_layer_starts_as_scipys_sobel_and_trains_only_gain_and_bias():
    layer, image = Sobel(8), torch.rand(1, 3, 9, 9)
    maps = layer(image)[0].detach().numpy()
    for axis in (0, 1):
        expected = sum(ndimage.sobel(plane, axis, mode="constant") for plane in image[0].numpy())
        np.testing.assert_allclose(maps[[axis, axis + 4]], [expected] * 2, atol=1e-5)
    assert [name for name, _ in layer.named_parameters()] == ["gain", "bias"]


def test_arms_share_the_initial_weights_of_their_common_layers():
    plain, amfsr = build(MFSR(3, 8), 1).state_dict(), build(MFSR(2, 8, "parallel", "parallel"), 1).state_dict()
    common = [name for name in plain.keys() & amfsr.keys() if not name.startswith("upsample.0")]
    assert len(common) > 60
    assert all(torch.equal(plain[name], amfsr[name]) for name in common)
    assert not torch.equal(plain["conv1.weight"], build(MFSR(3, 8), 2).conv1.weight)
    assert not torch.equal(plain["conv2.weight"], plain["conv3.weight"])


def test_dense_blocks_start_at_a_tenth_of_hes_deviation():
    layer = MFSR(1)().trunk[0].dense[0].convs[4]
    assert layer.weight.std().item() == pytest.approx(0.1 * (2 / (192 * 9)) ** 0.5, rel=0.02)
    assert not layer.bias.any()


@pytest.mark.parametrize("depth", [2, 6, 8])
def test_discriminator_has_the_first_of_srgans_convs(depth):
    critic = Discriminator(depth)
    convs = [(m.out_channels, m.stride[0]) for m in critic.modules() if isinstance(m, torch.nn.Conv2d)]
    assert convs == [(64, 1), (64, 2), (128, 1), (128, 2), (256, 1), (256, 2), (512, 1), (512, 2)][:depth]
    assert critic(torch.rand(2, 3, 32, 48)).shape == (2,)


def test_bicubic_keeps_a_ramp_straight_below_8_bits():
    ramp = (0.2 + torch.arange(8) * 1e-3).expand(1, 3, 4, 8)
    expected = 0.2 + ((torch.arange(32) + 0.5) / 4 - 0.5) * 1e-3
    torch.testing.assert_close(Bicubic()(ramp)[0, 0, 0, 8:-8], expected[8:-8])


@pytest.mark.parametrize("options", [{"blocks": 0}, {"edge": "serial"}, {"width": 6, "refine": "series"}])
def test_impossible_networks_are_refused(options):
    with pytest.raises(SrlibError):
        MFSR(**options)


def test_a_divided_trunk_is_the_papers_network_with_the_factor_in_conv2():
    divided, plain = build(MFSR(3, 8, divide_trunk=True), 0), build(MFSR(3, 8), 0)
    lr = torch.rand(1, 3, 6, 9)
    assert not torch.allclose(divided(lr), plain(lr), atol=1e-5)
    with torch.no_grad():
        plain.conv2.weight /= 1.2**3
    assert torch.allclose(divided(lr), plain(lr), atol=1e-6)


def test_with_a_smooth_start_srgan_enlarges_a_slope_exactly_but_for_its_trunk():
    def slopes(side):
        places = (torch.arange(side) + 0.5) / side
        return torch.stack([places.expand(side, -1), places[:, None].expand(-1, side), places[:, None] * places])[None]

    network = build(SRGAN(2, 8, smooth_start=True), 0).eval()
    assert (network(slopes(12)) - slopes(48))[..., 8:-8, 8:-8].abs().max() < 0.05
    network.close[-1].weight.data.zero_()
    torch.testing.assert_close(network(slopes(12))[..., 8:-8, 8:-8], slopes(48)[..., 8:-8, 8:-8])
