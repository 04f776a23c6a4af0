"""Files whose numbers mean something else than 8 bits of sRGB, and the tags that go with a picture."""

import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

import srlib
from srlib.commands.cli import main
from srlib.data.images import read_image
from srlib.engine.metrics import Scorer

TAKEN = "2001:02:03 04:05:06"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def upscale(source, out="out"):
    return main(["upscale", source, "-o", out, "--model", "bicubic"])


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def write_png_with(chunks, dtype=np.uint8):
    plain = imagecodecs.png_encode(np.full((4, 4, 3), 55, dtype))
    Path("in.png").write_bytes(plain[:33] + chunks + plain[33:])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("shot.dng", {}),
        ("shot.NEF", {}),
        ("renamed_dng.tif", {"extratags": [(50706, "B", 4, (1, 4, 0, 0), True)]}),
        ("renamed_nef.tif", {"subfiletype": 1}),
        ("mosaic.tif", {"photometric": 32803}),
    ],
)
def test_a_raw_file_is_refused_as_one(name, options, capsys):
    tifffile.imwrite(name, np.zeros((12, 12), np.uint8), **options)
    assert upscale(name) == 1
    assert "raw file" in capsys.readouterr().err and not list(Path("out").iterdir())


def test_a_raw_files_preview_is_refused_from_pillow_too():
    tifffile.imwrite("shot.dng", np.zeros((12, 12), np.uint8), extratags=[(50706, "B", 4, (1, 4, 0, 0), True)])
    with pytest.raises(srlib.SrlibError, match="raw file"):
        srlib.upscale(Image.open("shot.dng"), "bicubic")


def test_raw_files_in_a_folder_are_named_as_raw(photos, capsys):
    (photos / "0.CR3").write_bytes(b"\0\0\0\x18ftypcrx ")
    assert upscale(str(photos)) == 0 and "raw files, which must be developed first: 0.CR3" in capsys.readouterr().err
    assert upscale(str(photos / "0.CR3")) == 1 and "a camera's raw file" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("dtype", "words"),
    [("i1", " signed 8"), ("i2", " signed 16"), ("u4", "unsigned 32"), ("f2", "floating-point 16"), ("f4", "point 32")],
)
@pytest.mark.parametrize("shape", [(4, 4), (4, 4, 3)])
def test_pixels_with_no_known_range_are_refused_for_what_they_are(dtype, words, shape):
    tifffile.imwrite("in.tif", np.ones(shape, dtype), photometric="rgb" if len(shape) == 3 else "minisblack")
    with pytest.raises(srlib.SrlibError, match=words):
        read_image(Path("in.tif"))


@pytest.mark.parametrize("bits", [10, 12, 14])
@pytest.mark.parametrize("channels", [1, 3])
def test_white_is_white_at_any_depth(bits, channels):
    row = int("1" * bits * channels * 4 + "0" * bits * channels * 4, 2).to_bytes(bits * channels)
    tags = {256: 8, 257: 1, 258: bits, 259: 1, 262: min(channels, 2), 273: 8, 277: channels, 278: 1, 279: len(row)}
    table = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + len(row))
    Path("in.tif").write_bytes(header + row + struct.pack("<H", len(tags)) + table + bytes(4))
    assert read_image(Path("in.tif")).pixels.tolist() == [[[65535] * channels] * 4 + [[0] * channels] * 4]
    if (bits, channels) == (12, 1):  # the one of these that Pillow opens
        assert srlib.upscale(Image.open("in.tif"), "bicubic").getpixel((0, 0)) == 65535


@pytest.mark.parametrize(
    ("extra", "colour", "alpha"), [("assocalpha", 65535, [32768]), ("unassalpha", 32768, [32768]), (0, 32768, [])]
)
@pytest.mark.parametrize("channels", [1, 3])
def test_a_16_bit_tiffs_extra_channel_is_what_it_says(extra, colour, alpha, channels):
    half, photometric = np.full((4, 5, channels + 1), 32768, np.uint16), "rgb" if channels == 3 else "minisblack"
    tifffile.imwrite("in.tif", half, photometric=photometric, extrasamples=[extra])
    assert read_image(Path("in.tif")).pixels[2, 2].tolist() == [colour] * channels + alpha


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize("kept", [6, 60, 9000])
def test_a_16_bit_tiff_that_is_cut_short_gets_one_line(compression, kept, cat, capfd):
    tifffile.imwrite("in.tif", cat.astype(np.uint16) * 257, compression=compression, rowsperstrip=4)
    Path("in.tif").write_bytes(Path("in.tif").read_bytes()[:kept])
    assert upscale("in.tif") == 1
    [line] = capfd.readouterr().err.splitlines()
    assert line.startswith("srlib: in.tif: ")


@pytest.mark.parametrize(
    ("tag", "dtype"),
    [
        (chunk(b"gAMA", struct.pack(">I", 100_000)), np.uint8),
        (chunk(b"cICP", bytes([9, 16, 0, 1])), np.uint16),
        (chunk(b"cHRM", struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)), np.uint8),
    ],
)
def test_a_pngs_colour_space_is_kept_or_its_jpeg_refused(tag, dtype, capsys):
    write_png_with(tag, dtype)
    assert upscale("in.png") == 0
    result = Path("out/in.png").read_bytes()
    assert result.index(tag) < result.index(b"IDAT") and (imagecodecs.png_decode(result) == 55).all()
    assert upscale("in.png", "large.jpg") == 1 and "colour space" in capsys.readouterr().err


def test_a_png_that_only_says_it_is_ordinary_can_become_a_jpeg():
    write_png_with(chunk(b"gAMA", struct.pack(">I", 45455)))
    assert upscale("in.png", "large.jpg") == 0


@pytest.mark.parametrize(("transfer", "name"), [(16, "PQ"), (18, "HLG")])
def test_an_hdr_avif_is_refused_by_name(transfer, name):
    pixels = np.full((16, 16, 3), 594, np.uint16)
    Path("in.avif").write_bytes(imagecodecs.avif_encode(pixels, bitspersample=10, primaries=9, transfer=transfer))
    with pytest.raises(srlib.SrlibError, match=rf"in\.avif: an HDR picture \({name}\)"):
        read_image(Path("in.avif"))


@pytest.mark.parametrize(("primaries", "is_tagged"), [(12, True), (1, False)])
def test_an_avifs_wide_gamut_is_kept(primaries, is_tagged):
    pixels = np.full((16, 16, 3), 99, np.uint8)
    Path("in.avif").write_bytes(imagecodecs.avif_encode(pixels, primaries=primaries, transfer=13))
    assert upscale("in.avif") == 0
    assert (chunk(b"cICP", bytes([primaries, 13, 0, 1])) in Path("out/in.png").read_bytes()) == is_tagged


def test_a_cameras_adobe_rgb_gets_its_profile(cat):
    exif = Image.Exif()
    exif[0x8769] = {0xA001: 0xFFFF, 0xA005: {1: "R03"}}
    Image.fromarray(cat).save("in.jpg", exif=exif)
    Path("profile.icc").write_bytes(read_image(Path("in.jpg")).colour_profile)
    red = ImageCms.getOpenProfile("profile.icc").profile.red_colorant[0]
    assert red == pytest.approx((0.6097, 0.3111, 0.0195), abs=1e-3)  # Adobe RGB (1998), adapted to D50


@pytest.mark.parametrize("source", ["in.jpg", "in.png", "in.tif"])
@pytest.mark.parametrize(("out", "kind"), [("large.jpg", "JPEG"), ("new/large.PNG", "PNG")])
def test_a_named_output_is_of_its_kind_and_keeps_the_date_and_the_printed_size(source, out, kind, cat):
    exif = Image.Exif()
    exif[274], exif[0x8769] = 6, {36867: TAKEN}
    Image.fromarray(cat).save(source, dpi=(300, 150), exif=exif.tobytes(), quality=98)
    assert upscale(source, out) == 0
    with Image.open(out) as large:
        assert (large.format, large.size) == (kind, (160, 240))
        assert large.info["dpi"] == pytest.approx((600, 1200), abs=0.1)
        assert large.getexif().get_ifd(0x8769)[36867] == TAKEN and 274 not in large.getexif()
        assert np.abs(np.array(large) / 1.0 - srlib.upscale(np.rot90(cat, -1), "bicubic")).mean() < 3


def test_a_16_bit_tiff_keeps_its_date_and_printed_size(cat):
    tifffile.imwrite("in.tif", cat.astype(np.uint16) * 257, resolution=(300, 300), datetime=TAKEN)
    assert upscale("in.tif", "large.jpg") == 0
    with Image.open("large.jpg") as large:
        assert (large.info["dpi"], large.getexif()[306]) == ((1200, 1200), TAKEN)
        assert np.array(large).mean() == pytest.approx(cat.mean(), abs=1)


def test_a_jpeg_is_never_asked_to_hold_transparency(capsys):
    Image.new("RGBA", (4, 4)).save("in.png")
    assert upscale("in.png", "large.jpg") == 1
    assert "transparency" in capsys.readouterr().err and not Path("large.jpg").exists()


@pytest.mark.parametrize(
    "convert", [lambda pixels: pixels / 255, lambda pixels: pixels.astype(np.uint16) * 257], ids=["float", "uint16"]
)
def test_a_score_does_not_depend_on_the_pixels_type(convert, cat):
    scorer, noisy = Scorer("psnr,ssim"), cat ^ np.uint8(5)
    assert scorer(convert(noisy), convert(cat)) == scorer(convert(noisy), cat) == scorer(noisy, cat)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda pixels: pixels / 1.0, "must lie in 0–1"),
        (lambda pixels: pixels.transpose(2, 0, 1), "H×W×C"),
        (lambda pixels: pixels[:1], "its reference's is"),
    ],
)
def test_pixels_that_cannot_be_scored_are_refused(spoil, message, cat):
    with pytest.raises(srlib.SrlibError, match=message):
        Scorer("psnr")(spoil(cat), cat)


@pytest.mark.parametrize("mode", ["P", "CMYK"])
def test_a_pil_image_is_scored_by_its_colours(mode, cat):
    scorer, image = Scorer("psnr"), Image.fromarray(cat ^ np.uint8(5)).convert(mode)
    assert scorer(image, cat) == scorer(np.array(image.convert("RGB")), cat)
