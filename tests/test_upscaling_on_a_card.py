"""Upscaling and scoring on simulated GPUs. The CPU gives the expected values."""

import gc
import weakref

import numpy as np
import pytest
import torch
from spandrel.architectures.Compact import Compact
from torch import nn

import srlib
from srlib.accel import self_check
from srlib.accel.inference import CAPTURED_AT
from srlib.devices import default_device
from srlib.networks.base import build, copy_of

both_cards = pytest.mark.parametrize("model", ["T4", "H100"])


def levels_apart(ours, theirs):
    return np.abs(ours.astype(int) - theirs).max()


@pytest.fixture
def foreign(tmp_path):
    torch.save(build(lambda: Compact(num_feat=8, num_conv=1), 0).state_dict(), tmp_path / "compact.pth")
    return srlib.load_model(tmp_path / "compact.pth")


def types_seen(network, layer, image):
    seen = []
    with layer.register_forward_hook(lambda _, __, maps: seen.append(maps.dtype)):
        srlib.upscale(image, network)
    return seen


@both_cards
def test_float16_does_not_show_in_8_bits_and_deeper_pictures_get_float32(model, simulate, cat):
    shallow, deep = cat[:16, :20], cat[:16, :20].astype(np.uint16) * 257
    with simulate(model):
        found = srlib.upscale(shallow), srlib.upscale(deep)
    assert levels_apart(found[0], srlib.upscale(shallow)) == 1  # which shows that it was float16
    assert levels_apart(found[1], srlib.upscale(deep)) <= 1


@both_cards
def test_scores_are_the_cpus(model, simulate, network, photos):
    metrics = ["psnr", "ssim", "lpips-vgg"]
    expected = srlib.evaluate(network, photos, metrics)
    with simulate(model):
        found = srlib.evaluate(network.cuda(), photos, metrics)
    np.testing.assert_allclose(found[metrics], expected[metrics], rtol=1e-4)


def test_a_size_that_keeps_coming_is_replayed_and_follows_new_pixels_and_weights(simulate, network, cat):
    def results(network):
        pictures = [srlib.upscale(cat[top : top + 12, :12], network) for top in range(CAPTURED_AT + 1)]
        network.conv1.weight.data.mul_(3)  # in place, where the graph reads it
        pictures.append(srlib.upscale(cat[:12, :12], network))
        network.conv2.bias.data = network.conv2.bias + 1  # in another place
        return np.stack([*pictures, srlib.upscale(cat[:12, :12], network)])

    expected = results(copy_of(network))
    with simulate("T4") as card:
        assert levels_apart(results(network.cuda()), expected) <= 1
    assert card.counts["replays"] == 3


def test_sizes_that_vary_are_neither_captured_nor_searched_for(simulate, network, cat, monkeypatch):
    searching, convolve = [], torch.nn.functional.conv2d

    def noting(*arguments, **options):
        searching.append(torch.backends.cudnn.benchmark)
        return convolve(*arguments, **options)

    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    monkeypatch.setattr(torch.nn.functional, "conv2d", noting)
    with simulate("H100") as card:
        for side in range(8, 9 + CAPTURED_AT):
            srlib.upscale(cat[:side, :side], network.cuda())
    assert searching and not any(searching) and not card.counts["replays"]
    assert torch.backends.cudnn.benchmark


def test_a_graph_goes_with_its_network(simulate, network, cat):
    with simulate("H100") as card:
        own = copy_of(network).cuda()
        for _ in range(CAPTURED_AT):
            srlib.upscale(cat[:8, :8], own)
        weight, own = weakref.ref(own.conv1.weight), None
        gc.collect()
        assert card.counts["replays"] == 1 and weight() is None


def test_a_hook_sees_float32_maps_at_every_call(simulate, network, cat):
    with simulate("T4"):
        network.cuda()
        for _ in range(CAPTURED_AT + 1):
            assert types_seen(network, network.trunk[0].dense[0].convs[0], cat[:8, :8]) == [torch.float32]


def test_a_users_module_gets_float32_and_spandrels_what_it_declares(simulate, foreign, cat):
    own = nn.Sequential(nn.Conv2d(3, 48, 1), nn.PixelShuffle(4))
    with simulate("T4"):
        assert types_seen(own.cuda(), own[0], cat) == [torch.float32]
        assert types_seen(foreign.cuda(), foreign.network.body[0], cat) == [torch.float16]
        foreign.descriptor.supports_half = False
        assert types_seen(foreign, foreign.network.body[0], cat) == [torch.float32]


def test_spandrels_clamp_does_not_hide_an_overflow(simulate, foreign, cat):
    first, *_, last = foreign.network.body
    for parameter in foreign.parameters():
        parameter.data.abs_()  # so that the overflow stays an infinity, and never becomes NaN
    first.weight.data *= 1e5
    last.weight.data = torch.full_like(last.weight, 1e-7)
    expected = srlib.upscale(cat, foreign)
    with simulate("T4"):
        assert levels_apart(srlib.upscale(cat, foreign.cuda()), expected) <= 1


def test_apples_gpu_only_upscales_and_only_if_it_has_passed(simulate, cat):
    expected = srlib.upscale(cat[:12, :12])
    with simulate("M2") as card:
        assert default_device().type == "cpu" and next(srlib.load_model("amfsr-lite").parameters()).is_cpu
        assert levels_apart(srlib.upscale(cat[:12, :12]), expected) <= 1 and card.counts["launches"]
        card.counts.clear()
        self_check.assume(card.device, {"upscaling": "differs"})
        assert levels_apart(srlib.upscale(cat[:12, :12]), expected) == 0 and not card.counts["launches"]
