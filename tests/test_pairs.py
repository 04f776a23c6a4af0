"""Given low-resolution images: finding them, checking them, and training on them."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch
from PIL import Image
from skimage import data

import srlib
from srlib import FAST, MFSR, ImageSet, SrlibError
from srlib.commands.cli import main
from srlib.data import pairs
from srlib.data.pairs import read_pair, read_pairs, read_reference
from srlib.data.patches import Patches
from srlib.runs import samples, staleness
from srlib.study import Arm, Study
from srlib.study.profiles import SMOKE

TINY, NETWORK = FAST.sized(2, 1, batch=2, patch=8), MFSR(1, 4, skip=True)
PHOTOS = [data.astronaut()[100 * number :, 60 * number :][:192, :192] for number in range(4)]


def save(pixels, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.ascontiguousarray(pixels)).save(path)


def darker_input(hr):
    return np.array(Image.fromarray(hr).reduce(4)) // 2


@pytest.fixture
def paired(tmp_path):
    for number, hr in enumerate(PHOTOS):
        save(hr, tmp_path / f"pairs/HR/{number}.png")
        save(darker_input(hr), tmp_path / f"pairs/LR/{number}.png")
    return tmp_path / "pairs"


@pytest.mark.parametrize(
    ("twins", "others"),
    [
        ("HR/0001=LR_bicubic/X4/0001x4", "LR_bicubic/X2/0001x2 LR_bicubic/X3/0001x3"),
        ("DIV2K_train_HR/0001=DIV2K_train_LR_bicubic/X4/0001x4", "DIV2K_train_LR_bicubic/X2/0001x2"),
        ("GTmod12/baby=LRbicx4/baby", "LRbicx2/baby LRbicx3/baby original/baby"),
        ("img_001_SRF_4_HR=img_001_SRF_4_LR", "img_001_SRF_4_bicubic img_001_SRF_4_SRCNN"),
        ("image_SRF_4/a_SRF_4_HR=image_SRF_4/a_SRF_4_LR", "image_SRF_2/a_SRF_2_HR image_SRF_2/a_SRF_2_LR"),
        ("Canon_001_HR=Canon_001_LR4", "Canon_001_LR2"),
        ("train_HR/1=train_LR/1 val_HR/1=val_LR/1", ""),
        ("gt/one/0=lq/one/0 gt/two/0=lq/two/0", ""),
        ("HR/box2=LR/box2 HR/box3=LR/box3x4", ""),
        ("HR/a=LR/mild/a", "LR/mild/b"),
    ],
)
def test_the_usual_layouts_are_paired_by_themselves(twins, others, tmp_path):
    for name in f"{twins} {others}".replace("=", " ").split():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"{name}.png").touch()
    images = ImageSet.of(tmp_path)
    expected = [[tmp_path / f"{name}.png" for name in pair.split("=")] for pair in twins.split()]
    assert [[path, images.lr_file(name)] for name, path in images.files.items()] == expected


def test_a_folder_with_inputs_for_other_scales_only_is_shrunk_by_the_protocol(paired):
    (paired / "LR").rename(paired / "LRbicx2")
    assert ImageSet.of(paired).digest == ImageSet.of(paired / "HR").digest


def test_lr_may_have_any_name_and_lie_among_the_references(paired):
    (paired / "LR").rename(paired / "HR/small")
    read = list(read_pairs(ImageSet.of(paired / "HR", lr=paired / "HR/small")))
    np.testing.assert_array_equal([pair.lr for pair in read], [darker_input(hr) for hr in PHOTOS])


def test_every_wrong_pair_is_named_at_once_before_any_step(paired, tmp_path, capsys):
    chosen = shutil.copytree(paired / "LR", tmp_path / "chosen/LR").parent
    (paired / "LR/0.png").unlink()
    save(darker_input(PHOTOS[1]), paired / "LR/1.jpg")
    save(PHOTOS[2][::2, ::2], paired / "LR/2.png")
    save(darker_input(PHOTOS[0]), paired / "LR/3.png")
    save(data.coffee()[:192, :192], chosen / "HR/cup.png")
    assert main(["train", "--data", str(paired), "--select", str(chosen), "-o", str(tmp_path / "run")]) == 1
    said = capsys.readouterr().err
    for words in ("0.png: no ×4 low", "1.png: both", "2.png: 96×96", "3.png: it does not show", "cup.png: no ×4 low"):
        assert said.count(words) == 1
    assert not list(tmp_path.glob("run/*.*checkpoint"))


def test_a_harshly_treated_input_and_a_noisy_bare_sky_are_still_their_pictures(tmp_path):
    noise = np.random.default_rng(0).normal(0, 30, (48, 48, 3))
    for name, hr in {"face": PHOTOS[0], "sky": np.full((192, 192, 3), 200, np.uint8)}.items():
        soft = Image.fromarray(hr).reduce(16).resize((48, 48))
        save(hr, tmp_path / f"{name}_HR.png")
        save((0.6 * np.array(soft) + noise).clip(0, 255).astype(np.uint8), tmp_path / f"{name}_LR.jpg")
    assert len(list(read_pairs(ImageSet.of(tmp_path)))) == 2


@pytest.mark.parametrize(("lr", "words"), [(1e-4, "not a learning rate"), ("1e-4", "no such folder")])
def test_a_learning_rate_is_no_folder(lr, words, photos, tmp_path):
    with pytest.raises(SrlibError, match=words):
        srlib.train(photos, tmp_path / "run", NETWORK, lr=lr, recipe=TINY)


@pytest.mark.parametrize("crop", [None, 50, 61])
@pytest.mark.parametrize("lr_shape", [(25, 22), (26, 23)])
def test_odd_sides_and_crops_keep_a_pair_aligned(crop, lr_shape, tmp_path):
    lr = PHOTOS[0][:104:4, :92:4]
    save(lr.repeat(4, 0).repeat(4, 1)[:103, :89], tmp_path / "a_HR.png")
    save(lr[: lr_shape[0], : lr_shape[1]], tmp_path / "a_LR.png")
    images = ImageSet(str(tmp_path), crop=crop)
    pair = read_pair(images, "a_HR")
    assert pair.hr.shape[:2] == {None: (100, 88), 50: (48, 48), 61: (60, 60)}[crop]
    np.testing.assert_array_equal(pair.lr.repeat(4, 0).repeat(4, 1), pair.hr)
    np.testing.assert_array_equal(read_reference(images, "a_HR"), pair.hr)


def test_patches_come_from_the_given_files_as_they_are_now(paired, tmp_path):
    def brightness():
        patches = Patches(ImageSet.of(paired), 8, tmp_path / "decoded")
        lr, hr = patches.draw(np.random.default_rng(0), 32, torch.device("cpu"))
        return float(lr.mean() / hr.mean())

    assert brightness() == pytest.approx(1 / 2, abs=0.01)
    for number, hr in enumerate(PHOTOS):
        save(darker_input(hr) // 2, paired / f"LR/{number}.png")
    assert brightness() == pytest.approx(1 / 4, abs=0.01)


def test_training_learns_from_the_given_inputs_and_will_not_resume_on_others(paired, tmp_path):
    def train():
        recipe = FAST.sized(30, 1, batch=2, patch=8)
        return srlib.train(paired / "HR", tmp_path / "run", NETWORK, lr=paired / "LR", recipe=recipe)

    dark = darker_input(PHOTOS[0])
    assert srlib.upscale(dark, train().model).mean() > 1.3 * dark.mean()
    save(darker_input(PHOTOS[3]) + 1, paired / "LR/3.png")
    with pytest.raises(SrlibError, match=r"image 3 was \w+ with the input"):
        train()


def test_a_studys_keys_follow_the_given_files_and_hold_no_path(paired, tmp_path, monkeypatch):
    monkeypatch.setenv("SRLIB_OUT", str(tmp_path / "out"))

    def plan(folder):
        images = ImageSet.of(folder / "HR", lr=folder / "LR")
        study = Study("99", replace(SMOKE, seeds=1, metrics=("psnr",)), images=images)
        return study, study.score({"": Arm(NETWORK)}, on=study.profile.tests)

    study, experiment = plan(paired)
    with ThreadPoolExecutor(1) as here:
        study.run(here)
    assert experiment.rows()[["dataset", "psnr"]].values.tolist() == [["pairs from LR", pytest.approx(14, abs=5)]]
    assert tmp_path.name not in json.dumps(study.planned[0].spec)
    moved = shutil.copytree(paired, tmp_path / "elsewhere/pairs")
    assert plan(moved)[0].planned[0].key == study.planned[0].key
    save(darker_input(PHOTOS[0]) + 1, moved / "LR/0.png")
    assert plan(moved)[0].planned[0].key != study.planned[0].key


def test_an_edit_to_the_reading_of_given_inputs_is_noticed(paired, monkeypatch):
    notes = staleness.notes_on(samples.images_code(ImageSet.of(paired)))
    read = pairs._read_given
    monkeypatch.setattr(pairs, "_read_given", lambda *arguments: read(*arguments)[::-1])
    assert staleness.changed(samples.images_code(ImageSet.of(paired)), notes) == ["reading of given inputs"]


def test_a_run_may_lie_among_its_images(photos):
    first = srlib.train(photos, photos / "run", NETWORK, recipe=TINY).path.read_bytes()
    assert (photos / "run/sample.png").exists()
    assert srlib.train(photos, photos / "run", NETWORK, recipe=TINY).path.read_bytes() == first


@pytest.mark.skipif(not hasattr(psutil.Process, "memory_maps"), reason="this system does not list mapped files")
def test_the_decoded_pixels_are_let_go_before_they_are_removed(photos, tmp_path, monkeypatch):
    """Windows cannot delete a file that is mapped."""
    mapped, remove = [], shutil.rmtree

    def noting(folder, **options):
        mapped.append([one.path for one in psutil.Process().memory_maps() if one.path.startswith(str(folder))])
        remove(folder, **options)

    monkeypatch.setattr(shutil, "rmtree", noting)
    srlib.train(photos, tmp_path / "run", NETWORK, recipe=TINY)
    with pytest.raises(SrlibError, match="other settings"):
        srlib.train(photos, tmp_path / "run", NETWORK, recipe=TINY, seed=1)
    assert len(mapped) >= 2 and not any(mapped)
