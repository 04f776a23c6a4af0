"""Folders that hold low-resolution images beside their references, and `srlib evaluate` on whole and partial sets."""

import shutil

import pandas as pd
import pytest
from PIL import Image

import srlib
from srlib.commands.cli import main
from srlib.data.sets import ImageSet
from srlib.engine.evaluation import Incomplete


def touch(folder, names):
    for name in names.split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.png").touch()


def copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


@pytest.mark.parametrize(
    ("references", "others"),
    [
        ("img_1_HR img_2_HR", "img_1_LR img_2_LR"),
        ("HR/baby HR/low_tide", "LR_bicubic/X4/babyx4 LR_bicubic/X2/babyx2"),
        ("GTmod12/baby", "LRbicx4/baby original/baby"),
        ("4/img_001_SRF_4_HR", "4/img_001_SRF_4_LR 4/img_001_SRF_4_bicubic 4/img_001_SRF_4_SRCNN"),
        ("DIV2K_valid_HR/0801", "DIV2K_valid_LR_mild/0801x4m DIV2K_valid_LR_mild/0802x4m"),
        ("Canon_001_HR", "Canon_001_LR4"),
        ("gt/x4/a", "lq/x4/b"),
        ("target/a", "input/a"),
        ("high_res/a", "low-res/a"),
        ("a b", "lr/a"),
        ("0801", "0801x4"),
        ("HR/a_HR HR/beach-LR", "LR/a_HR"),
        ("beach-LR hr_office chrome girl_run 4x4 input/form", ""),
        ("LR/a LR/b", ""),
        ("ch1/001 ch2/001 a-0.5 a-1.0", ""),
    ],
)
def test_only_high_resolution_images_are_references(references, others, tmp_path):
    touch(tmp_path, f"{references} {others}")
    expected = {tmp_path / f"{name}.png" for name in references.split()}
    assert set(ImageSet.of(tmp_path).files.values()) == expected


def test_set5s_whole_tree_scores_as_set5(benchmark_data):
    tree = benchmark_data / "benchmark/Set5"
    assert srlib.evaluate("bicubic", tree, "psnr")["psnr"].mean() == pytest.approx(28.43, abs=0.005)
    assert ImageSet.of(tree).files == ImageSet("Set5").files


@pytest.mark.parametrize(
    ("reference", "output"),
    [("img_{}_HR", "img_{}_LR"), ("img_{}_HR", "img_{}_LR_ESRGAN"), ("{}_GT", "{}"), ("HR/{}", "LR/X4/{}x4_out")],
)
def test_an_output_named_after_its_input_finds_its_reference(reference, output, photos, tmp_path):
    for file, number in zip(sorted(photos.iterdir()), (1, 10, 2), strict=True):
        copy(file, tmp_path / "references" / f"{reference.format(number)}.png")
        copy(file, tmp_path / "outputs" / f"{output.format(number)}.png")
    scores = srlib.evaluate(None, tmp_path / "references", "psnr", outputs=tmp_path / "outputs")
    assert scores["psnr"].tolist() == [float("inf")] * 3


def test_a_missing_or_doubtful_output_does_not_stop_the_others(photos, tmp_path):
    for source, name in (("0", "0_SR"), ("1", "1_a"), ("1", "1_b")):
        copy(photos / f"{source}.png", tmp_path / "outputs" / f"{name}.png")
    with pytest.raises(Incomplete, match=r"both 1_a.png and 1_b.png.*\n.*no output for 2") as raised:
        srlib.evaluate(None, photos, "psnr", outputs=tmp_path / "outputs")
    assert raised.value.scores["image"].tolist() == ["0"]


def test_part_of_a_set_says_so_and_the_protocol_is_named(photos, empty_data, capsys):
    for name in "01":
        copy(photos / f"{name}.png", empty_data / f"benchmark/Set5/HR/{name}.png")
    assert main(["evaluate", "--model", "bicubic", "--dataset", "Set5", "--metrics", "psnr,ssim"]) == 0
    heading, *_, mean = capsys.readouterr().out.splitlines()
    assert heading == "bicubic on Set5: PSNR, SSIM on Y, 4 pixels cropped; inputs shrunk ×4 by MATLAB's bicubic"
    assert "2 of 5" in mean


def test_every_model_is_scored_on_every_set(photos, network, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    srlib.save_model(network, "mine")
    (tmp_path / "one").mkdir()
    Image.open(photos / "0.png").rotate(90).save("one/turned.png")
    options = "--model bicubic --model mine --dataset photos --dataset one --metrics psnr --metrics ssim --csv all.csv"
    assert main(["evaluate", *options.split()]) == 0
    table = pd.read_csv("all.csv")
    assert list(table) == ["model", "dataset", "image", "psnr", "ssim"] and len(table) == 2 * (3 + 1)
    for (model, dataset), rows in table.groupby(["model", "dataset"]):
        assert rows["psnr"].tolist() == pytest.approx(srlib.evaluate(model, dataset, "psnr")["psnr"].tolist())


@pytest.mark.parametrize(
    "command", ["train --data a --data b -o c", "train --data a -o c --model edsr --model vdsr", "upscale a -o b -o c"]
)
def test_an_option_that_takes_one_value_refuses_two(command, capsys):
    with pytest.raises(SystemExit, match="1"):
        main(command.split())
    assert "was given twice" in capsys.readouterr().err
