"""Each fast layer, held to the ordinary module that it is derived from."""

import copy

import pytest
import torch

from srlib.accel import winograd
from srlib.accel.layers import FoldedDoubling, with_fast_layers
from srlib.accel.winograd import WinogradBlock
from srlib.networks import MFSR
from srlib.networks.mfsr import DenseBlock, Doubling


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr(winograd, "LEAST_VALUES", 0)
    torch.manual_seed(0)


def output_and_gradients(module, owner, features):
    features = features.clone().requires_grad_()
    output = module(features)
    direction = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(output)
    return [output, *torch.autograd.grad(output, [features, *owner.parameters()], direction)]


@pytest.mark.parametrize("shape", [(3, 16, 9), (2, 13, 7), (1, 1, 1)])
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
def test_folded_doubling_gives_the_output_and_gradients_of_the_plain_one_in_float64(layout, shape):
    plain = Doubling(32, 16).to(memory_format=layout)
    exact, features = copy.deepcopy(plain).double(), torch.randn(shape[0], 32, *shape[1:]).to(memory_format=layout)
    ours = output_and_gradients(FoldedDoubling(plain), plain, features)
    for found, expected in zip(ours, output_and_gradients(exact, exact, features.double()), strict=True):
        assert (found - expected).norm() < 3e-5 * expected.norm()


@pytest.mark.parametrize("size", [(1, 1), (16, 9), (13, 7), (45, 70), (90, 3), (3, 300)])
def test_a_winograd_block_gives_the_plain_ones_output_whole_or_in_tiles(size, monkeypatch):
    monkeypatch.setattr(winograd, "TILE_PIXELS", 24**2)
    block, features = DenseBlock(32, 16), torch.randn(2, 32, *size)
    with torch.no_grad():
        torch.testing.assert_close(WinogradBlock(block)(features), block(features), atol=2e-5, rtol=0)


def test_the_view_follows_the_networks_weights_and_leaves_it_as_it_was():
    network, lr = MFSR(1, 32, "parallel", "parallel")(), torch.rand(1, 3, 10, 11)
    view = with_fast_layers(network)
    assert {WinogradBlock, FoldedDoubling} <= {type(layer) for layer in view.modules()}
    assert not {WinogradBlock, FoldedDoubling} & {type(layer) for layer in network.modules()}
    with torch.no_grad():
        for parameter in network.trunk.parameters():
            parameter.mul_(5)
        torch.testing.assert_close(view(lr), network(lr), atol=1e-5, rtol=0)
