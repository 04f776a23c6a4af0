"""Networks that are not ours: in their trainers' wrappers, with windows or global pooling, or in another range."""

import argparse
import json
import warnings

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from PIL import Image
from skimage import data
from spandrel.architectures.Compact import Compact
from spandrel.architectures.ESRGAN import ESRGAN
from torch import nn

import srlib
from srlib.accel import tiling
from srlib.commands.cli import main
from srlib.errors import SrlibWarning

PHOTO = (data.astronaut()[:336, :504] / 255).astype(np.float32)  # each side divides by 7, 8 and 12


class Enlarging(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.largest = function, 0

    def forward(self, image):
        self.largest = max(self.largest, image[0, 0].numel())
        return F.interpolate(self.function(image), scale_factor=4)


def windows(side):
    def mix(image):
        cells = image.view(1, 3, image.shape[2] // side, side, image.shape[3] // side, side)
        return ((cells + cells.mean(dim=(3, 5), keepdim=True)) / 2).view(image.shape)

    return mix


def padded_windows(image):
    height, width = image.shape[2:]
    return windows(16)(F.pad(image, (0, -width % 16, 0, -height % 16)))[..., :height, :width]


def pooling(image):
    return (image + image.mean(dim=(2, 3), keepdim=True)) / 2


def called(module):
    return module(torch.from_numpy(PHOTO).permute(2, 0, 1)[None].contiguous())[0].permute(1, 2, 0).numpy()


@pytest.fixture
def small_regions(monkeypatch):
    monkeypatch.setattr(tiling, "REGION_BYTES", 2 * 10**7)


@pytest.fixture
def little_memory(small_regions, monkeypatch):
    monkeypatch.setattr(tiling, "free_bytes", lambda: 0)


@pytest.mark.filterwarnings("error")
def test_a_module_runs_whole_when_it_fits(small_regions):
    np.testing.assert_allclose(srlib.upscale(PHOTO, Enlarging(pooling)), called(Enlarging(pooling)), atol=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("function", [windows(7), windows(8), windows(12), padded_windows])
def test_tiles_keep_to_a_modules_windows(function, little_memory):
    result = srlib.upscale(PHOTO, module := Enlarging(function))
    assert module.largest < 336 * 504
    np.testing.assert_allclose(result, called(module), atol=1e-6)


def test_tiles_that_change_the_output_are_mentioned(little_memory):
    with pytest.warns(SrlibWarning, match="504×336 pixels do not fit in memory whole, and tiles change"):
        srlib.upscale(PHOTO, Enlarging(pooling), quiet=True)


def test_the_command_names_the_picture_that_tiles_changed(little_memory, photos, monkeypatch, capsys):
    monkeypatch.setattr("srlib.commands.upscale_batch.load_model", lambda *_, **__: Enlarging(pooling))
    Image.fromarray(data.astronaut()).save(photos / "0.png")
    with warnings.catch_warnings(action="default"):
        assert main(["upscale", str(photos), "-o", str(photos / "out")]) == 0
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith(f"srlib: {photos / '0.png'}: 512×512 pixels do not fit")


@pytest.mark.filterwarnings("error")
def test_after_a_failed_allocation_tiles_keep_to_the_windows_too():
    def greedy(image):
        torch.empty(2**60 if image[0, 0].numel() > 250**2 else 0, dtype=torch.uint8)
        return windows(12)(image)

    np.testing.assert_allclose(srlib.upscale(PHOTO, Enlarging(greedy)), called(Enlarging(windows(12))), atol=1e-6)


def test_memory_that_grows_faster_than_the_area_is_foreseen(little_memory, monkeypatch):
    def attending(image):
        torch.empty(image[0, 0].numel() ** 2 // 64, dtype=torch.uint8)  # 0.45 GB for the whole photograph
        return image

    monkeypatch.setattr(tiling, "free_bytes", lambda: 2 * 10**8)
    srlib.upscale(PHOTO, module := Enlarging(attending))
    assert module.largest < 336 * 504


@pytest.mark.slow
def test_craft_gives_what_spandrel_gives(benchmark_data):
    if not (file := benchmark_data / "weights/craft_x4.safetensors").exists():
        pytest.skip(f"needs CRAFT's weights at {file}")
    craft, lr = srlib.load_model(file), torch.from_numpy(PHOTO[:272, :304]).permute(2, 0, 1)
    torch.testing.assert_close(srlib.upscale(lr, craft), craft.descriptor(lr[None].contiguous())[0])


@pytest.mark.parametrize(("name", "function"), [("0–255", lambda x: 255 * x), ("−1 to 1", lambda x: 2 * x - 1)])
def test_a_module_that_gives_another_range_is_told_which(name, function, cat, photos):
    for picture in (cat, np.full((8, 8, 3), 20, np.uint8)):
        with pytest.raises(srlib.SrlibError, match=f"gives pixels in {name} .* must give them in 0–1"):
            srlib.upscale(picture, Enlarging(function))
    with pytest.raises(srlib.SrlibError, match=name):
        srlib.evaluate(Enlarging(function), photos, "psnr")


def test_an_output_far_outside_the_range_is_mentioned_and_overshoot_is_not(cat):
    with pytest.warns(SrlibWarning, match="runs from 99 to 99, and is clipped to 0–1"):
        srlib.upscale(cat, Enlarging(lambda image: torch.full_like(image, 99)))
    with warnings.catch_warnings(action="error"):
        srlib.upscale(cat, Enlarging(lambda image: 2 * image - 0.4))


def test_a_module_is_put_in_evaluation_mode_by_its_own_method(cat):
    class Fusing(nn.Upsample):
        gain = 0

        def train(self, mode=True):
            self.gain = 0 if mode else 1
            return super().train(mode)

        def forward(self, image):
            return self.gain * super().forward(image)

    np.testing.assert_array_equal(srlib.upscale(cat, module := Fusing(scale_factor=4))[::4, ::4], cat)
    assert module.training and module.gain == 0


def under(prefix, tensors):
    return {prefix + name: tensor for name, tensor in tensors.items()}


def zeroed(tensors):
    return {name: 0 * tensor for name, tensor in tensors.items()}


WRAPPINGS = {
    "compiled": lambda tensors: under("_orig_mod.", tensors),
    "compiled and parallel": lambda tensors: {"params": under("_orig_mod.module.", tensors)},
    "lightning": lambda tensors: {
        "epoch": 1,
        "hyper_parameters": argparse.Namespace(rate=1e-4),
        "state_dict": under("net.", tensors),
    },
    "with its discriminator": lambda tensors: under("model.G.module.", tensors) | {"model.D.weight": torch.ones(1)},
    "with its average": lambda tensors: {"generator": zeroed(tensors), "generator_ema": tensors, "step": 5},
    "a model and its average": lambda tensors: {"model": zeroed(tensors), "model_ema": tensors, "ema": {"decay": 0.9}},
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.parametrize("make", [lambda: ESRGAN(num_filters=8, num_blocks=1), lambda: Compact(num_conv=1)])
def test_a_network_is_found_in_its_trainers_wrappers(wrapping, make, cat, tmp_path):
    torch.save(WRAPPINGS[wrapping]((theirs := make()).state_dict()), file := tmp_path / "wrapped.ckpt")
    small = cat[:8, :8] / 255
    for loaded in (srlib.load_model(file), srlib.load_model(file, into=make())):
        np.testing.assert_allclose(srlib.upscale(small, loaded), srlib.upscale(small, theirs), atol=1e-5)


def test_a_file_of_two_networks_is_refused_with_their_names(tmp_path):
    tensors = Compact(num_conv=1).state_dict()
    torch.save(under("teacher.", tensors) | under("student.", tensors), tmp_path / "two.pth")
    with pytest.raises(srlib.SrlibError, match=r"several networks \(teacher, student\)"):
        srlib.load_model(tmp_path / "two.pth")


@pytest.mark.parametrize("wrap", [nn.DataParallel, lambda module: torch.compile(module, backend="eager")])
def test_a_wrapped_network_of_ours_loads_from_its_file_alone(wrap, network, cat, tmp_path):
    srlib.save_model(wrap(network), file := tmp_path / "wrapped.safetensors")
    np.testing.assert_array_equal(srlib.upscale(cat, file), srlib.upscale(cat, network))


@pytest.mark.parametrize("wrap", [nn.DataParallel, lambda module: module])
def test_the_first_releases_file_of_a_wrapped_network_loads_as_its_error_advises(wrap, network, tmp_path):
    header = {"srlib": json.dumps({"format": "srlib-weights", "version": 1, "class": "DataParallel"})}
    safetensors.torch.save_file(under("module.", network.state_dict()), file := tmp_path / "old.safetensors", header)
    with pytest.raises(srlib.SrlibError, match="into=module"):
        srlib.load_model(file)
    srlib.load_model(file, into=wrap(blank := network.config()))
    torch.testing.assert_close(blank.state_dict(), network.state_dict())


def test_one_of_spandrels_networks_loads_again_once_saved(cat, tmp_path):
    torch.save(Compact(num_conv=1).state_dict(), tmp_path / "theirs.pth")
    srlib.save_model(srlib.load_model(tmp_path / "theirs.pth"), tmp_path / "saved")
    np.testing.assert_array_equal(srlib.upscale(cat, tmp_path / "saved"), srlib.upscale(cat, tmp_path / "theirs.pth"))


@pytest.mark.parametrize("stars", [0, 8])
def test_an_untrained_module_on_a_dark_picture_is_not_taken_for_one_of_another_range(stars):
    sky = np.zeros((16, 16, 3), np.uint8)
    sky[range(stars), range(stars)] = 255
    assert not srlib.upscale(sky, Enlarging(lambda image: torch.full_like(image, -0.4))).any()
    if stars:
        with pytest.raises(srlib.SrlibError, match="0–255"):
            srlib.upscale(sky, Enlarging(lambda image: 255 * image))
