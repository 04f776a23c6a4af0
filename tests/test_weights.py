import json
from pathlib import Path

import pytest
import safetensors.torch
import torch
from spandrel import ModelLoader
from spandrel.architectures.Compact import Compact
from spandrel.architectures.ESRGAN import ESRGAN
from torch import nn

import srlib
from srlib.networks import MFSR, PRESETS, SRGAN
from srlib.networks.mfsr import MFSRNetwork


def own_module(width=48):
    return nn.Sequential(nn.Conv2d(3, width, 3, padding=1), nn.PixelShuffle(4))


def assert_same_output(loaded, original):
    lr = torch.rand(1, 3, 12, 9)
    with torch.no_grad():
        torch.testing.assert_close(loaded.cpu()(lr), original.eval()(lr))


@pytest.mark.parametrize("description", [MFSR(1, 8, "series", "parallel"), SRGAN(1, 4), PRESETS["vdsr"]], ids=str)
def test_our_networks_load_from_the_file_alone(description, tmp_path):
    srlib.save_model(original := description(), tmp_path / "model.safetensors")
    assert_same_output(srlib.load_model(tmp_path), original)


def test_a_class_of_ones_own_loads_into_a_module(tmp_path):
    srlib.save_model(original := own_module(), file := tmp_path / "own.safetensors")
    assert_same_output(srlib.load_model(file, into=own_module()), original)
    with pytest.raises(srlib.SrlibError, match="into=module"):
        srlib.load_model(file)
    with pytest.raises(srlib.SrlibError, match=r"0.bias is \(48,\) in the file and \(16,\)"):
        srlib.load_model(file, into=own_module(16))


def test_our_esrgan_gives_spandrels_output_from_the_same_weights(tmp_path):
    theirs = ESRGAN(num_blocks=23)
    torch.save({"params_ema": theirs.state_dict()}, tmp_path / "esrgan.pth")
    ours = srlib.load_model(tmp_path / "esrgan.pth")
    assert isinstance(ours, MFSRNetwork) and ours.config == MFSR(23)
    assert_same_output(ours, theirs)


def test_an_esrgan_variant_stays_spandrels(tmp_path):
    theirs = ESRGAN(num_blocks=1, plus=True)
    safetensors.torch.save_file(theirs.state_dict(), tmp_path / "plus.safetensors")
    assert_same_output(srlib.load_model(tmp_path / "plus.safetensors"), nn.Sequential(theirs, nn.Hardtanh(0, 1)))


def test_a_model_of_another_scale_is_refused(tmp_path):
    torch.save(Compact(upscale=2, num_conv=2).state_dict(), tmp_path / "x2.pth")
    with pytest.raises(srlib.SrlibError, match=r"x2\.pth: a ×2 model"):
        srlib.load_model(tmp_path / "x2.pth")


def test_a_pickle_cannot_run_code(tmp_path):
    class Toucher:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    torch.save({"weight": Toucher()}, tmp_path / "model.pth")
    with pytest.raises(srlib.SrlibError, match="weights alone"):
        srlib.load_model(tmp_path / "model.pth")
    assert not (tmp_path / "touched").exists()


def test_a_newer_format_is_named(tmp_path):
    header = {"srlib": json.dumps({"format": "srlib-weights", "version": 99})}
    safetensors.torch.save_file({"a": torch.zeros(1)}, tmp_path / "new.safetensors", header)
    with pytest.raises(srlib.SrlibError, match="format 99 is newer"):
        srlib.load_model(tmp_path / "new.safetensors")


@pytest.mark.parametrize(
    "names",
    [
        ("conv_first", "body.0.rdb", "conv_body", "conv_up1", "conv_up2", "conv_hr", "conv_last"),
        ("conv_first", "RRDB_trunk.0.RDB", "trunk_conv", "upconv1", "upconv2", "HRconv", "conv_last"),
    ],
)
def test_esrgans_later_layer_names_load_as_ours_and_as_spandrel_reads_them(names, tmp_path):
    layers = [names[0], *(f"{names[1]}{d}.conv{c}" for d in (1, 2, 3) for c in range(1, 6)), *names[2:]]
    keys = [f"{layer}.{kind}" for layer in layers for kind in ("weight", "bias")]
    tensors = dict(zip(keys, ESRGAN(num_blocks=1).state_dict().values(), strict=True))
    safetensors.torch.save_file(tensors, file := tmp_path / "esrgan.safetensors")
    ours = srlib.load_model(file)
    assert isinstance(ours, MFSRNetwork)
    assert_same_output(ours, ModelLoader().load_from_file(file).model)
