import numpy as np
import pytest
import torch
from skimage import data, metrics
from torch import nn

import srlib
from srlib.accel import tiling
from srlib.accel.memory import peak_bytes
from srlib.data.tiles import Tile
from srlib.engine.recipes import FAST
from srlib.networks import EDSR, MFSR, SRGAN, VDSR, Bicubic, EnhanceNet
from srlib.networks.base import build


def whole(network, image):
    with torch.no_grad():
        lr = torch.tensor(image).permute(2, 0, 1)[None].float()
        return network.eval()(lr)[0].clamp(0, 1).permute(1, 2, 0).numpy()


@pytest.fixture(scope="module")
def photo():
    """203×157, so that no side divides evenly."""
    return (data.astronaut()[::2, ::2][:157, :203] / 255).astype(np.float32)


def test_tiles_cover_an_image_once_and_keep_to_their_area():
    rng = np.random.default_rng(0)
    for _ in range(300):
        (height, width), halo = np.exp(rng.uniform(0, 6.5, 2)).astype(int).tolist(), int(rng.integers(6))
        image, area, covered = Tile(0, height, 0, width), int(rng.integers(900, 9000)), np.zeros((height, width))
        for tile in image.split(area, halo):
            covered[tile.inside(image)] += 1
            assert tile.grown(halo, image).area <= area
        assert (covered == 1).all()


@pytest.mark.parametrize(
    "description",
    [MFSR(2, 8, "parallel", "parallel"), MFSR(1, 8, skip=True), SRGAN(2, 8), VDSR(7, 8), EDSR(1, 8), EnhanceNet(1, 8)],
    ids=str,
)
def test_tiling_the_upsampler_alone_is_exact(description, photo, monkeypatch):
    monkeypatch.setitem(tiling.PIECE_VALUES, "cpu", 8 * 20**2)
    network, image = build(description, 0), photo[:45, :61]
    last = network.conv4 if isinstance(description, MFSR) else network.tail
    nn.init.normal_(last.weight, std=0.05), nn.init.constant_(last.bias, 0.3)
    np.testing.assert_allclose(srlib.upscale(image, network), whole(network, image), atol=1e-5)


@pytest.mark.slow
def test_past_that_a_trained_network_agrees_to_50_db(photo, tmp_path, monkeypatch):
    recipe = FAST.sized(60, 1, batch=4, patch=16)
    network = srlib.train("embedded-train", tmp_path, MFSR(6, 8, "parallel", "parallel"), recipe=recipe).model.cpu()
    monkeypatch.setattr(tiling, "REGION_BYTES", 4 * tiling.TRUNK_MAPS * 8 * 100**2)
    expected = whole(network, photo)
    assert metrics.peak_signal_noise_ratio(expected, srlib.upscale(photo, network)) >= 50
    monkeypatch.setattr(tiling, "REGION_HALO", 0)  # the network does see across tiles
    assert metrics.peak_signal_noise_ratio(expected, srlib.upscale(photo, network)) < 50


class Cramped(Bicubic):
    """Runs out of memory as a GPU would."""

    def __init__(self, most_pixels):
        super().__init__()
        self.most_pixels, self.sizes = most_pixels, []

    def forward(self, image):
        self.sizes.append(image[0, 0].numel())
        if self.sizes[-1] > self.most_pixels:
            raise torch.OutOfMemoryError
        return super().forward(image)


def test_out_of_memory_shrinks_the_tile_and_goes_on(photo):
    network = Cramped(110**2)
    np.testing.assert_allclose(srlib.upscale(photo, network), whole(Bicubic(), photo), atol=1e-6)
    assert max(network.sizes) == 203 * 157
    with pytest.raises(srlib.SrlibError, match="too little free memory"):
        srlib.upscale(photo, Cramped(70**2))


def test_any_module_gets_tiles_that_fit_the_budget(photo, monkeypatch):
    monkeypatch.setattr(tiling, "REGION_BYTES", 10**6)
    network = Cramped(10**9)
    np.testing.assert_allclose(srlib.upscale(photo, network), whole(Bicubic(), photo), atol=1e-6)
    assert max(network.sizes) <= 2 * tiling.LEAST_REGION


def test_peak_bytes_counts_what_is_alive_together():
    network = nn.Sequential(nn.Conv2d(3, 100, 1), nn.Conv2d(100, 50, 1), nn.Conv2d(50, 20, 1))
    with torch.no_grad():
        assert peak_bytes(network, torch.rand(1, 3, 10, 10)) == 4 * 100 * (100 + 50)


def test_a_half_precision_overflow_is_done_again_in_float32(cat, monkeypatch):
    network = nn.Sequential(nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1), nn.Upsample(scale_factor=4))
    for layer, gain in zip(network, (1e6, 1e-6), strict=False):
        layer.weight.data, layer.bias.data = gain * torch.eye(3)[..., None, None], torch.zeros(3)
    monkeypatch.setattr(tiling, "first_precision", lambda *_: torch.float16)
    np.testing.assert_array_equal(srlib.upscale(cat, network), cat.repeat(4, 0).repeat(4, 1))


def test_a_network_that_gives_nan_is_an_error_and_not_a_black_image(cat, network):
    network.conv4.bias.data.fill_(torch.nan)
    with pytest.raises(srlib.SrlibError, match="not finite"):
        srlib.upscale(cat, network)


def test_a_module_that_views_its_maps_trains_and_upscales(cat, photos, tmp_path):
    class Viewing(nn.Conv2d):
        def forward(self, lr):
            maps = super().forward(lr)
            return nn.functional.pixel_shuffle(maps.view(len(lr), -1).view(maps.shape), 4)

    recipe = FAST.sized(2, 1, batch=2, patch=8)
    assert (
        srlib.upscale(cat, srlib.train(photos, tmp_path / "run", Viewing(3, 48, 1), recipe=recipe).model).shape[0]
        == 160
    )
