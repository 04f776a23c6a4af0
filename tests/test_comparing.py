"""One table for several models and sets, and the figure of crops."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import srlib
from srlib import Metric, SrlibError
from srlib.commands.cli import main

HOSTILE = "=a_b & $c$ |*% \\x"


def level(sr):
    return 255 * sr.mean()


LIGHT, DARK = Metric(level, "higher", name="light"), Metric(level, "lower", name="dark")


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    """Two sets of flat pictures, and three methods' outputs for them. `few` lacks one, and has the extreme levels."""
    monkeypatch.chdir(tmp_path)
    pictures = {
        "one": {"a": 100, "b": 100},
        "two": {"c": 100},
        "low": {"one/a_low": 80, "one/b_low": 90, "two/c_low": 130},
        "high": {"one/a": 110, "one/b": 130, "two/c": 130},
        "few": {"one/a": 101},
    }
    for folder, levels in pictures.items():
        for name, grey in levels.items():
            (path := Path(folder, f"{name}.png")).parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (48, 32), grey).save(path)


def bold_in(markdown):
    return re.findall(r"\*\*([\d.]+)\*\*", markdown)


def test_the_best_of_each_set_is_bold_by_its_metrics_direction():
    found = srlib.compare(None, ["one", "two"], [LIGHT, DARK, level], outputs=["low", "high"])
    assert found.means["light"].tolist() == pytest.approx([85, 120, 130, 130])
    assert bold_in(found.to_markdown()) == ["85.00", "120.00", *["130.00"] * 4]  # a tie is bold twice
    assert "Not ranked" in str(found) and re.search("light ↑ +dark ↓ +level\n", str(found))


def test_a_mean_over_fewer_images_is_never_bold():
    found = srlib.compare(None, ["one", "two"], "psnr", outputs=["low", "high", "few"])
    [few, absent] = [line for line in found.to_markdown().splitlines() if "few" in line]
    assert few == "|  | few | 1 of 2 | 49.453 |"  # 20 log(255 / (219 / 255)), the highest of all
    assert absent == "|  | few | 0 of 1 | – |" and len(found.problems) == 2
    assert not bold_in(srlib.compare(None, "one", "psnr", outputs=["low", "few"]).to_markdown())


def test_outputs_alone_are_ranked_only_on_the_same_pictures():
    found = srlib.compare(None, metrics=DARK, outputs=["low/one", "high/one", "few/one"])
    assert found.means["images"].tolist() == [2, 2, 1] and bold_in(found.to_markdown()) == ["85.00"]


def test_an_undefined_mean_is_not_the_best():
    def doubtful(sr):
        return float("nan") if level(sr) < 85 else level(sr)

    found = srlib.compare("bicubic", "one", Metric(doubtful, "lower"), outputs=["low", "high"])
    assert "undefined" in str(found) and bold_in(found.to_markdown()) == ["100.0"]


def test_the_command_prints_one_table_and_writes_it(capsys):
    options = "--model bicubic --outputs Theirs=high --outputs few --dataset one --dataset two --metrics psnr,ssim"
    assert main(["evaluate", *options.split(), "--table", "t.csv", "--figure", "f.pdf", "--image", "a.png"]) == 1
    assert capsys.readouterr().out.count("Images") == 1 and Path("f.pdf").read_bytes().startswith(b"%PDF")
    table = pd.read_csv("t.csv", keep_default_na=False)
    assert table["model"].tolist() == ["bicubic", "Theirs", "few"] * 2
    assert table["images"].tolist() == [2, 2, 1, 1, 1, 0] and table["images in set"].tolist() == [2] * 3 + [1] * 3
    assert table["best"].tolist() == ["psnr, ssim", "", ""] * 2 and "4 pixels cropped" in table["protocol"][0]


@pytest.mark.parametrize("name", ["t.tex", "t.md", "t.csv"])
def test_only_our_own_unedited_table_is_replaced(name):
    for label in (HOSTILE, "second"):
        srlib.compare({label: "bicubic"}, "one", "psnr", table=name)
    ours = Path(name).read_text(encoding="utf-8")
    assert "second" in ours
    for theirs in ("my paper", f"{ours}my notes"):
        Path(name).write_text(theirs, encoding="utf-8")
        with pytest.raises(SrlibError, match="is there already"):
            srlib.compare("bicubic", "one", "psnr", table=name)
        assert Path(name).read_text(encoding="utf-8") == theirs


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--dataset one --csv one/a.png", "is there already"),
        ("--dataset one --figure one/a.png", "is there already"),
        ("--dataset one --table t.xlsx", "must end in"),
        ("--dataset one --table t.csv --csv t.csv", "would both write"),
        ("--dataset one --figure f.png --image z", "has no picture 'z'"),
        ("--dataset one --figure f.png --box 40 0 16", "does not lie within 48×32"),
        ("--dataset one --dataset two --lr one", "its own lr folder"),
        ("--dataset one --outputs low --damage", "not for outputs"),
        ("--dataset one --dataset three", "no such folder"),
        ("--lr one", "psnr cannot score without references"),
        ("", "a model needs pictures"),
    ],
)
def test_a_slip_is_one_line_before_any_work(options, cause, capsys, monkeypatch):
    monkeypatch.setattr("srlib.engine.evaluation.upscale", None)
    assert main(["evaluate", "--model", "bicubic", "--metrics", "psnr", *options.split()]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line


def test_the_figure_shows_each_models_own_crop_and_scores(photos):
    whole = np.array(Image.open(photos / "1.png"))
    Path("negative").mkdir()
    Image.fromarray(255 - whole).save("negative/1_out.png")
    for _ in range(2):  # our own figure is replaced
        figure = srlib.compare_crops(
            "bicubic", photos, "ssim", image="1", outputs={HOSTILE: "negative"}, box=(10, 30, 20), figure="f.png"
        )
    picture, reference, _, negative = (ax.images[0].get_array() for ax in figure.axes)
    np.testing.assert_array_equal(picture, whole)
    np.testing.assert_array_equal([reference, 255 - negative], [whole[30:50, 10:30]] * 2)
    assert figure.axes[0].patches[0].get_xy() == (9.5, 29.5)
    ssim = srlib.evaluate("bicubic", photos, "ssim")["ssim"][1]
    assert [text.get_text() for text in figure.texts if text.get_weight() == "bold"] == [f"SSIM ↑ {ssim:.4f}"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles_with_no_package():
    srlib.compare({HOSTILE: "bicubic"}, ["one", "two"], ["psnr", DARK], outputs={"[1] x": "few"}, table="t.tex")
    Path("paper.tex").write_text(r"\documentclass{article}\begin{document}\input{t}\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], check=True, capture_output=True, stdin=subprocess.DEVNULL)
