"""Images as people bring them, through `srlib upscale` and `srlib.upscale`."""

import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageCms, ImageOps

import srlib
from srlib.commands.cli import main
from srlib.data.images import Picture, read_image, read_rgb, write_png

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.fixture
def through_the_command(tmp_path, network):
    srlib.save_model(network, tmp_path / "model.safetensors")

    def run(file):
        assert main(["upscale", str(file), "-o", str(tmp_path / "out"), "--model", str(tmp_path)]) == 0
        return tmp_path / "out" / f"{file.stem}.png"

    return run


def pixels_of(png):
    return imagecodecs.png_decode(png.read_bytes())


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags


@pytest.mark.parametrize(
    ("name", "save", "levels"),
    [
        ("clean.png", lambda image, file: image.save(file), 0.01),
        ("png_named.jpg", lambda image, file: image.save(file, "PNG"), 0.01),
        ("кот 猫.bmp", lambda image, file: image.save(file), 0.01),
        ("cmyk.tif", lambda image, file: image.convert("CMYK").save(file), 0.01),
        ("cmyk.jpg", lambda image, file: image.convert("CMYK").save(file, quality=98), 2),
        ("phone.jpg", lambda image, file: image.rotate(90, expand=True).save(file, exif=exif(6), quality=98), 3),
        ("turned.tif", lambda image, file: image.rotate(90, expand=True).save(file, exif=exif(6)), 0.01),
        ("turned.webp", lambda image, file: image.rotate(180).save(file, exif=exif(3), lossless=True), 0.01),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(
    name, save, levels, cat, network, through_the_command, tmp_path
):
    save(Image.fromarray(cat), tmp_path / name)
    result = pixels_of(through_the_command(tmp_path / name))
    assert result.shape == (160, 240, 3)
    assert np.abs(result / 1.0 - srlib.upscale(cat, network)).mean() <= levels


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_channels_and_depth_are_kept_and_scaled_by_type(channels, dtype, cat, through_the_command, tmp_path):
    dark = (np.dstack([cat, cat])[..., :channels] / 255 * 0.4 * np.iinfo(dtype).max).astype(dtype).squeeze()
    (tmp_path / "in.png").write_bytes(imagecodecs.png_encode(np.ascontiguousarray(dark)))
    result = pixels_of(through_the_command(tmp_path / "in.png"))
    assert (result.dtype, result.shape) == (dtype, (160, 240, *dark.shape[2:]))
    assert result.mean() == pytest.approx(dark.mean(), rel=0.15)
    assert dtype == np.uint8 or len(np.unique(result)) > 1000


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("planar", [False, True])
def test_16_bit_tiffs_are_turned_as_pillow_turns_8_bit_ones(orientation, planar, cat, tmp_path):
    deep = cat.astype(np.uint16) * 256 + 7
    stored, layout = (deep.transpose(2, 0, 1), "separate") if planar else (deep, "contig")
    tag = (274, "H", 1, orientation, True)
    tifffile.imwrite(tmp_path / "deep.tif", stored, photometric="rgb", planarconfig=layout, extratags=[tag])
    Image.fromarray(cat).save(tmp_path / "shallow.png", exif=exif(orientation))
    with Image.open(tmp_path / "shallow.png") as shallow:
        expected = np.array(ImageOps.exif_transpose(shallow)).astype(np.uint16) * 256 + 7
    np.testing.assert_array_equal(read_image(tmp_path / "deep.tif").pixels, expected)


def test_a_hidden_colour_does_not_bleed(cat, network):
    alpha = np.where(np.arange(60) < 30, 255, 0).astype(np.uint8) * np.ones((40, 1), np.uint8)
    magenta, green = (
        srlib.upscale(np.dstack([np.where(alpha[..., None], cat, np.uint8(hidden)), alpha]), network)
        for hidden in ([255, 0, 255], [0, 255, 0])
    )
    np.testing.assert_array_equal(magenta, green)
    assert (magenta[:, :112, 3] == 255).all() and (magenta[:, 128:, 3] == 0).all()


def test_a_palettes_transparency_is_kept(through_the_command, tmp_path):
    image = Image.new("P", (12, 6))
    image.putpalette([200, 0, 0, 0, 200, 0])
    image.paste(1, (6, 0, 12, 6))
    image.save(tmp_path / "palette.png", transparency=1)
    assert pixels_of(through_the_command(tmp_path / "palette.png"))[12, [0, -1], 3].tolist() == [255, 0]
    assert read_rgb(tmp_path / "palette.png")[0, [0, -1]].tolist() == [[200, 0, 0], [255, 255, 255]]


def test_the_colour_profile_is_kept(cat, through_the_command, tmp_path):
    Image.fromarray(cat).save(tmp_path / "tagged.jpg", icc_profile=SRGB)
    write_png(tmp_path / "deep.png", Picture(cat.astype(np.uint16) * 257, SRGB))
    for name in ("tagged.jpg", "deep.png"):
        with Image.open(through_the_command(tmp_path / name)) as result:
            assert result.info["icc_profile"] == SRGB


@pytest.mark.parametrize("model", ["bicubic", None])
@pytest.mark.parametrize("size", [(1, 1), (23, 37), (1, 9)])
def test_any_size_is_enlarged_exactly_four_times(size, model, network):
    assert srlib.upscale(np.zeros((*size, 3), np.uint8), model or network).shape == (4 * size[0], 4 * size[1], 3)


def test_each_damaged_file_gets_one_line_and_the_rest_are_done(cat, tmp_path, capsys):
    folder = tmp_path / "in"
    folder.mkdir()
    for name in ("good.png", "cut.png", "cut.jpg"):
        Image.fromarray(cat).save(folder / name)
    write_png(folder / "cut16.png", Picture(cat.astype(np.uint16) * 257))
    for file in folder.glob("cut*"):
        file.write_bytes(file.read_bytes()[: file.stat().st_size * 3 // 4])
    (folder / "empty.png").touch()
    (folder / "phone.heic").write_bytes(struct.pack(">I", 24) + b"ftypheic")
    (folder / "notes.txt").write_text("not an image")
    assert main(["upscale", str(folder), "-o", str(tmp_path / "out"), "--model", "bicubic"]) == 1
    printed = capsys.readouterr()
    assert printed.out.split() == [str(tmp_path / "out" / "good.png")]
    passed_over, *faults = printed.err.splitlines()
    assert passed_over.endswith("not named as an image: notes.txt")
    named = [line.split(": ")[1] for line in faults]
    assert named == [str(folder / name) for name in ("cut.jpg", "cut.png", "cut16.png", "empty.png", "phone.heic")]


def test_no_output_overwrites_an_input_or_another_output(cat, tmp_path, capsys):
    (tmp_path / "sub").mkdir()
    inputs = [tmp_path / name for name in ("a.png", "a.jpg", "A.bmp", "a-2.png", "sub/a.png")]
    for file in inputs:
        Image.fromarray(cat).save(file)
    before = [file.read_bytes() for file in inputs]
    assert main(["upscale", str(tmp_path), "-o", str(tmp_path), "--model", "bicubic"]) == 0
    assert len({line.lower() for line in capsys.readouterr().out.splitlines()}) == 5
    assert [file.read_bytes() for file in inputs] == before


def test_upscale_gives_back_the_kind_that_it_took(cat, network):
    expected = srlib.upscale(cat, network)
    tensor = torch.from_numpy(cat).permute(2, 0, 1)
    picture = srlib.upscale(Image.fromarray(cat), network)
    assert isinstance(picture, Image.Image)
    np.testing.assert_array_equal(picture, expected)
    np.testing.assert_array_equal(srlib.upscale(tensor, network).permute(1, 2, 0), expected)
    np.testing.assert_allclose(srlib.upscale(cat / 255, network) * 255, expected, atol=0.501)
    batch = srlib.upscale(torch.stack([tensor, tensor]).double() / 255, network)
    assert (batch.shape, batch.dtype) == ((2, 3, 160, 240), torch.float64)
    assert srlib.upscale(Image.fromarray(cat).convert("L"), network).mode == "L"


def test_upscale_leaves_a_training_network_as_it_was(cat):
    network = torch.nn.Sequential(torch.nn.BatchNorm2d(3), torch.nn.Upsample(scale_factor=4))
    srlib.upscale(cat, network)
    assert network[0].training and not network[0].running_mean.any()


@pytest.mark.parametrize(
    ("image", "model", "message"),
    [
        (np.full((4, 4, 3), 200.0), "bicubic", "must lie in 0–1"),
        (np.zeros((3, 8, 8), np.uint8), "bicubic", "H×W×C"),
        (np.zeros((4, 4, 3), np.int64), "bicubic", "not int64"),
        (np.zeros((4, 4, 3), np.uint8), torch.nn.Upsample(scale_factor=2), "not a ×4 RGB network"),
        (np.zeros((4, 4, 3), np.uint8), "amfsr", "no trained weights"),
    ],
)
def test_mistakes_are_named(image, model, message):
    with pytest.raises(srlib.SrlibError, match=message):
        srlib.upscale(image, model)


def test_earlier_outputs_are_not_enlarged_again(cat, tmp_path):
    for name in ("a.jpg", "a.png"):
        Image.fromarray(cat).save(tmp_path / name)
    original = (tmp_path / "a.png").read_bytes()
    for source in (tmp_path / "a.jpg", tmp_path, tmp_path):
        assert main(["upscale", str(source), "-o", str(tmp_path), "--model", "bicubic"]) == 0
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a-2.png", "a-3.png", "a.jpg", "a.png"]
    assert (tmp_path / "a.png").read_bytes() == original


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(("photometric", "expected"), [("minisblack", 1000), ("miniswhite", 64535)])
def test_a_16_bit_grey_tiff_is_never_a_negative(photometric, expected, order, tmp_path):
    tifffile.imwrite(tmp_path / "scan.tif", np.full((4, 5), 1000, np.uint16), photometric=photometric, byteorder=order)
    try:
        Image.open(tmp_path / "scan.tif").close()
    except OSError:
        assert (photometric, order) == ("miniswhite", ">")  # which an older Pillow cannot open
        with pytest.raises(srlib.SrlibError, match=r"scan\.tif"):
            read_image(tmp_path / "scan.tif")
    else:
        assert read_image(tmp_path / "scan.tif").pixels.tolist() == [[[expected]] * 5] * 4


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_a_network_of_another_type_upscales(dtype, cat, network):
    expected = srlib.upscale(cat, network).astype(int)
    assert np.abs(srlib.upscale(cat, network.to(dtype)) - expected).max() <= 1
