"""`--format` and `--scale`, with every promise that a ×4 PNG has."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import ExifTags, Image

import srlib
from srlib.commands.cli import main
from srlib.data.images import read_image

PROFILE, DATE = imagecodecs.cms_profile("adobergb"), "2020:02:03 04:05:06"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch, cat):
    monkeypatch.chdir(tmp_path)
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: DATE}
    Image.fromarray(cat).save("cat.png", icc_profile=PROFILE, dpi=(100, 50), exif=exif)


def run(line):
    return main(["upscale", *line.split(), "--model", "bicubic"])


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


@pytest.mark.parametrize(("suffix", "kind"), [("png", "PNG"), ("jpg", "JPEG"), ("webp", "WEBP")])
def test_each_format_keeps_the_picture_and_its_tags_and_is_made_once(suffix, kind, cat, capsys):
    for _ in range(2):
        assert run(f"cat.png -o out --format {suffix} --scale 2") == 0
    assert "skipped 1 of 1" in capsys.readouterr().err
    with Image.open(f"out/cat.{suffix}") as result:
        assert (result.format, result.size, result.info["icc_profile"]) == (kind, (120, 80), PROFILE)
        assert result.getexif().get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] == DATE
        pillows = np.asarray(Image.fromarray(cat).resize((120, 80), Image.Resampling.BICUBIC), float)
        assert np.abs(np.asarray(result) - pillows).mean() < 2
    assert read_image(Path(f"out/cat.{suffix}")).dpi == pytest.approx((200, 100), abs=0.1)
    assert run(f"cat.png -o out --format {suffix} --scale 3") == 0
    assert names_in("out") == [f"cat-2.{suffix}", f"cat.{suffix}"]


def test_a_webp_keeps_transparency_and_is_no_input_of_the_next_run(cat):
    alpha = np.tile(np.linspace(0, 255, 60).astype(np.uint8), (40, 1))
    Image.fromarray(np.dstack([cat, alpha])).save("cat.png")
    for kind in ("webp", "png", "webp"):
        assert run(f". -o out --format {kind}") == 0
    assert names_in("out") == ["cat.png", "cat.webp"]
    assert np.array_equal(*(np.asarray(Image.open(f"out/{name}"))[..., 3] for name in names_in("out")))


def test_a_webp_that_is_cut_short_or_anothers_is_kept_and_not_taken_for_the_result(cat):
    assert run("cat.png -o out/cat.webp") == 0
    Path("out/cat.webp").write_bytes(cut := Path("out/cat.webp").read_bytes()[:-5])
    Image.fromarray(cat).save("out/cat-2.webp")
    assert run("cat.png -o out --format webp") == 0
    assert names_in("out") == ["cat-2.webp", "cat-3.webp", "cat.webp"] and Path("out/cat.webp").read_bytes() == cut


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("cat.png -o a.png --format jpg", "leave out --format"),
        ("cat.png -o out --scale 0", "from 1 to 4"),
        ("cat.png -o out --scale 8", "from 1 to 4"),
        ("cat.png -o out --scale nan", "from 1 to 4"),
        ("long.png -o a.webp", "at most 16,383 pixels"),
        ("grey.png -o a.webp", "grey colour profile"),
    ],
)
def test_what_cannot_be_done_is_said_in_one_line(line, cause, capsys):
    Image.new("L", (4096, 1)).save("long.png")
    Image.new("L", (4, 4)).save("grey.png", icc_profile=imagecodecs.cms_profile("gray", gamma=1.8))
    assert run(line) == 1
    [said] = capsys.readouterr().err.splitlines()
    assert cause in said and names_in(".") == ["cat.png", "grey.png", "long.png"]
    assert run("long.png -o a.webp --scale 3.9") == 0


@pytest.mark.parametrize(("scale", "size"), [(1, (300, 7)), (1.5, (450, 11)), (3.99, (1197, 28))])
def test_a_smaller_result_is_the_antialiased_x4_one_in_all_its_16_bits(scale, size):
    deep = np.random.default_rng(0).integers(2**14, 2**15, (300, 7, 4), np.uint16)
    large = torch.from_numpy(srlib.upscale(deep, "bicubic").astype(float)).permute(2, 0, 1)[None]
    wanted = F.interpolate(large, size, mode="bicubic", antialias=True)[0].permute(1, 2, 0)
    found = srlib.upscale(deep, "bicubic", scale=scale)
    assert found.dtype == np.uint16
    np.testing.assert_allclose(found, wanted, atol=1)


def test_every_kind_of_image_takes_a_scale_and_hidden_colours_stay_hidden():
    assert srlib.upscale(torch.rand(2, 3, 5, 6), "bicubic", scale=2).shape == (2, 3, 10, 12)
    assert srlib.upscale(np.zeros((5, 6), np.float32), "bicubic", scale=3).shape == (15, 18)
    logo = Image.new("RGBA", (12, 12), (0, 255, 0, 0))
    logo.paste((200, 0, 0, 255), (3, 3, 9, 9))
    result = np.asarray(srlib.upscale(logo, "bicubic", scale=2))
    assert result.shape == (24, 24, 4) and (result[result[..., 3] > 0][:, :3] == (200, 0, 0)).all()
