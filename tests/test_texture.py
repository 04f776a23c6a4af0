import numpy as np
import pytest

import srlib
from srlib.data import texture

MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
PIXELS = {"0-255": lambda p: p / 1.0, "0-1": lambda p: p / 255, "imagenet": lambda p: (p / 255 - MEAN) / DEVIATION}


def eqs_1_to_3(pixels, threshold):
    rows, columns, _ = pixels.shape
    total = 0.0
    for y, x in np.ndindex(rows, columns):
        vsp = 0.0
        for dy, dx in np.ndindex(3, 3):
            neighbour = pixels[min(max(y + dy - 1, 0), rows - 1), min(max(x + dx - 1, 0), columns - 1)]
            vsp += ((pixels[y, x] - neighbour) ** 2).sum()
        total += vsp * (vsp >= threshold)
    return total / (rows * columns)


@pytest.mark.parametrize("scale", PIXELS)
@pytest.mark.parametrize("shape", [(21, 13), (1, 6), (1, 1)])
def test_tvat_equals_a_plain_loop(scale, shape, cat, monkeypatch):
    monkeypatch.setattr(texture, "BAND_PIXELS", 1)  # several bands
    image, thresholds = cat[12:, 20:][: shape[0], : shape[1]], [0, 0.3, 5, 25]
    expected = [eqs_1_to_3(PIXELS[scale](image), threshold) for threshold in thresholds]
    assert srlib.tvat(image, thresholds, scale) == pytest.approx(expected, rel=1e-5)
    assert srlib.tvat(image / 255, 5, scale) == pytest.approx(expected[2], rel=1e-5)


def test_a_vsp_on_the_threshold_counts():
    image = np.zeros((3, 3, 3), np.uint8)
    image[1, 1, 0] = 1  # the centre's VSP is 8, and each neighbour's 1
    assert srlib.tvat(image, [1, 8, 9], "0-255") == pytest.approx([16 / 9, 8 / 9, 0])


def test_the_default_is_threshold_5_on_the_imagenet_scale(cat):
    assert srlib.tvat(cat) == pytest.approx(eqs_1_to_3(PIXELS["imagenet"](cat), 5), rel=1e-5)


def test_classes_and_fragments(cat):
    assert texture.classify([0, 1.9, 2, 3.9, 4, 50]).tolist() == [0, 0, 1, 1, 2, 2]
    assert texture.quantile_edges(range(7)) == pytest.approx((2, 4))
    assert texture.classify([0, 3], texture.quantile_edges([0] * 9 + [3])).tolist() == [0, 2]
    pieces = texture.fragments(cat, 16)
    assert pieces.shape == (6, 16, 16, 3)
    np.testing.assert_array_equal(pieces[4], cat[16:32, 16:32])


@pytest.mark.parametrize("arguments", [(np.zeros((4, 4)),), (np.full((4, 4, 3), 9.0),), (np.zeros((4, 4, 3)), 5, "x")])
def test_mistakes_are_refused(arguments):
    with pytest.raises(srlib.SrlibError):
        srlib.tvat(*arguments)
