from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data
from torch import nn

import srlib
from srlib.accel import tiling
from srlib.data.patches import Patches
from srlib.data.resize import shrink
from srlib.data.routing import Router, TextureClass
from srlib.data.sets import ImageSet
from srlib.engine.recipes import FAST
from srlib.methods.mmsr import model_x_y
from srlib.networks import MFSR, MMSR, SRGAN, Bicubic
from srlib.networks.base import build
from srlib.networks.elastic import inherit
from srlib.networks.routed import with_exits
from srlib.study.step_times import time_side_by_side

ROUTER = Router(fragment=8, overlap=2)
TINY = FAST.sized(4, 1, batch=2, patch=8, discriminator_width=4)
PHOTO = shrink(data.astronaut())[:70, :90]


class Flat(nn.Module):
    def __init__(self, level):
        super().__init__()
        self.level, self.batches = level, []

    def forward(self, lr):
        self.batches.append(len(lr))
        return torch.full((len(lr), 3, 4 * lr.shape[2], 4 * lr.shape[3]), self.level)


def shallow_network():
    """It sees 2 pixels each way."""
    layers = nn.Conv2d(3, 8, 3, padding=1), nn.Tanh(), nn.Conv2d(8, 48, 3, padding=1), nn.PixelShuffle(4), nn.Sigmoid()
    return nn.Sequential(*layers)


def test_each_fragment_goes_to_the_model_of_its_own_tvat_in_one_batch():
    models = [Flat(level) for level in (0.0, 0.5, 1.0)]
    image = PHOTO[:64, :64]
    sr = srlib.upscale(image / 255, MMSR(models, replace(ROUTER, overlap=0)))
    tvats = np.array([[srlib.tvat(image[y : y + 8, x : x + 8]) for x in range(0, 64, 8)] for y in range(0, 64, 8)])
    expected = (tvats >= 2) * 0.5 + (tvats >= 4) * 0.5
    np.testing.assert_array_equal(sr[..., 0], np.kron(expected, np.ones((32, 32))))
    assert [model.batches for model in models] == [[(expected == level).sum()] for level in (0, 0.5, 1)]


def test_neighbours_cross_fade_over_the_overlap():
    image = np.zeros((8, 16, 3))
    image[::2, 8:] = 1
    row = srlib.upscale(image, MMSR([Flat(0.0), Flat(0.5), Flat(1.0)], ROUTER))[0, :, 0]
    np.testing.assert_allclose(row, [0] * 28 + list(np.arange(1, 16, 2) / 16) + [1] * 28, atol=1e-6)


@pytest.mark.parametrize("size", [(1, 1), (5, 3), (8, 8), (9, 33), (70, 90)])
def test_one_model_in_every_class_gives_its_own_tiled_output_at_any_size(size):
    model, image = build(shallow_network, 0), PHOTO[: size[0], : size[1]] / 255
    for overlap in (0, 1, 4):
        routed = srlib.upscale(image, MMSR([model] * 3, replace(ROUTER, overlap=overlap)))
        tiled = srlib.upscale(image, MMSR([model], replace(ROUTER, overlap=overlap, edges=())))
        np.testing.assert_allclose(routed, tiled, atol=1e-6)
    np.testing.assert_allclose(routed, srlib.upscale(image, model), atol=1e-6)  # half of 4 covers all that it sees


def test_with_no_overlap_each_fragment_is_enlarged_alone():
    model, image = build(shallow_network, 0), PHOTO[:16, :24] / 255
    pieces = [[srlib.upscale(image[y : y + 8, x : x + 8], model) for x in (0, 8, 16)] for y in (0, 8)]
    by_hand = np.vstack([np.hstack(row) for row in pieces])
    np.testing.assert_allclose(srlib.upscale(image, MMSR([model] * 3, replace(ROUTER, overlap=0))), by_hand, atol=1e-6)


def test_an_image_of_several_regions_is_routed_as_a_whole_one(monkeypatch):
    mmsr = MMSR([build(shallow_network, seed) for seed in range(3)], ROUTER)
    whole, calls = srlib.upscale(PHOTO / 255, mmsr), []
    monkeypatch.setattr(tiling, "REGION_BYTES", 1)
    mmsr.register_forward_hook(lambda *_: calls.append(1))
    np.testing.assert_allclose(srlib.upscale(PHOTO / 255, mmsr), whole, atol=1e-6)
    assert len(calls) > 3


def test_random_routing_keeps_the_class_sizes():
    plain, shuffled = ROUTER.classes(PHOTO), replace(ROUTER, shuffle=0).classes(PHOTO)
    assert sorted(plain.ravel()) == sorted(shuffled.ravel()) and (plain != shuffled).mean() > 0.3


def test_a_class_trains_on_its_own_fragments_alone(tmp_path):
    image = np.full((256, 256, 3), 128, np.uint8)
    image[:, 128:] = 255 * np.random.default_rng(0).integers(2, size=(32, 16, 1)).repeat(8, 0).repeat(8, 1)
    Image.fromarray(image).save(tmp_path / "halves.png")
    spreads = []
    for number in (0, 1):
        only = TextureClass(replace(ROUTER, edges=[2]), number)
        patches = Patches(ImageSet.of(tmp_path), 6, tmp_path / ".decoded", only)
        _, hr = patches.cut(patches.choose(np.random.default_rng(0), 100), torch.device("cpu"))
        spreads.append(hr.flatten(1).std(dim=1))
    assert spreads[0].max() == 0 and spreads[1].min() > 0.1


def test_a_tiny_class_is_named_before_any_model_trains(photos, tmp_path):
    with pytest.raises(srlib.SrlibError, match=r"class TVAT 0–2 has 0 fragments of 32×32.*needs 16.*quantile_edges"):
        srlib.train_mmsr(photos, tmp_path / "run", recipe=TINY)
    assert not list(tmp_path.glob("run/class-*"))


def test_a_mistyped_model_is_named_before_any_other_trains(tmp_path):
    with pytest.raises(srlib.SrlibError, match="4_2: no such weights file"):
        srlib.train_mmsr("embedded", tmp_path, ["1-2", "1-2", "4_2"], ROUTER, recipe=TINY)
    assert not list(tmp_path.glob("class-*"))


@pytest.mark.slow
def test_a_trained_mmsr_is_one_file_that_works_like_any_network(tmp_path, photos):
    models = [SRGAN(1, 4, skip=True), MFSR(1, 4, skip=True), SRGAN(2, 4, skip=True)]
    trained = srlib.train_mmsr("embedded", tmp_path / "run", models, ROUTER, recipe=TINY, perceptual_steps=1)
    loaded = srlib.load_model(trained.path)
    assert loaded.router == ROUTER and [model.config for model in loaded.models] == models
    assert all(model.tail.weight.any() for model in loaded.models[::2])  # they start at zero
    np.testing.assert_array_equal(srlib.upscale(PHOTO, trained.path), srlib.upscale(PHOTO, trained.model))
    assert srlib.evaluate(trained.path, photos, "psnr")["psnr"].between(20, 50).all()
    assert srlib.train(photos, tmp_path / "tuned", trained.path, recipe=TINY).model.router == ROUTER


def test_any_module_can_be_a_classes_model(tmp_path):
    own, router = build(shallow_network, 0), replace(ROUTER, edges=[2])
    with ThreadPoolExecutor(1) as here:
        trained = srlib.train_mmsr("embedded", tmp_path, [own, SRGAN(1, 4)], router, recipe=TINY, executor=here)
    assert not torch.equal(trained.model.models[0][0].weight, own[0].weight)
    with pytest.raises(srlib.SrlibError, match="into=module"):
        srlib.load_model(trained.path)
    for message, other in {
        "skip=False": MMSR([own, SRGAN(1, 4, skip=True)()], router),
        "edges=": MMSR([own, SRGAN(1, 4)()], replace(router, edges=[3])),
    }.items():
        with pytest.raises(srlib.SrlibError, match=message):
            srlib.load_model(trained.path, into=other)
    loaded = srlib.load_model(trained.path, into=MMSR([own, SRGAN(1, 4)()], router))
    np.testing.assert_array_equal(srlib.upscale(PHOTO, loaded), srlib.upscale(PHOTO, trained.model))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MMSR([Bicubic()] * 2), "3 classes"),
        (lambda: Router(edges=[4, 2]), "rising"),
        (lambda: Router(overlap=33), "must not exceed"),
        (lambda: model_x_y("4-9", FAST), "discriminator depth"),
        (lambda: with_exits(MFSR(2, 4)(), [1, 2, 3], ROUTER), "from 1 to 2"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(srlib.SrlibError, match=message):
        make()


def test_model_x_y_has_x_blocks_and_y_convs():
    network, recipe = model_x_y("4-6", FAST)
    assert (network.blocks, recipe.perceptual.discriminator_depth) == (4, 6)


def test_a_routed_trunk_gives_each_fragment_the_output_of_its_depth(tmp_path):
    deep = build(MFSR(3, 8, "parallel", "parallel"), 0)
    for parameter in deep.trunk.parameters():
        parameter.data *= 8  # or the depths would hardly differ
    image = torch.full((1, 3, 32, 128), 0.5)
    image[..., ::2, 64:] = 1
    srlib.save_model(with_exits(deep, (1, 2, 3), Router(overlap=32)), tmp_path / "routed.safetensors")
    routed, shallow = srlib.load_model(tmp_path / "routed.safetensors"), MFSR(1, 8, "parallel", "parallel")()
    inherit(shallow, deep)
    smooth, busy = np.s_[..., :160], np.s_[..., -160:]
    torch.testing.assert_close(routed(image)[smooth], shallow(image)[smooth])
    torch.testing.assert_close(routed(image)[busy], deep(image)[busy])
    assert (shallow(image) - deep(image))[busy].abs().max() > 1e-3


@pytest.mark.slow
def test_models_are_timed_side_by_side():
    groups = [{name: (SRGAN(1, 4), TINY)} for name in "abc"]
    rows = time_side_by_side(groups, rounds=2)
    assert len(rows) == 3 * 2 * 2 and set(rows["devices"]) == {3} and (rows["seconds"] > 0).all()
