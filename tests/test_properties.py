"""What must hold for every input. The examples are drawn from a fixed seed."""

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from torch import nn

import srlib
from srlib.data.resize import shrink
from srlib.data.routing import Router
from srlib.data.texture import SCALES, fragment_tvats
from srlib.data.tiles import Tile
from srlib.methods.flock import Parts
from srlib.networks import MMSR, Bicubic

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
sides = st.integers(1, 90)


def images(most=12, multiple=1):
    side = st.integers(1, most).map(lambda count: multiple * count)
    return arrays(np.uint8, st.tuples(side, side, st.just(3)))


@seeded
@given(sides, sides, st.integers(1, 3000), st.integers(0, 12), st.sampled_from([1, 8]))
def test_tiles_cover_every_pixel_once(height, width, area, halo, row_multiple):
    whole, covered = Tile(3, 3 + height, 5, 5 + width), np.zeros((height, width), int)
    for tile in whole.split(area, halo, row_multiple):
        assert tile.area > 0
        covered[tile.inside(whole)] += 1
    assert (covered == 1).all()


@seeded
@given(images(30), st.integers(2, 12), st.data())
def test_fragments_blend_back_into_the_image(image, fragment, data):
    router = Router(fragment=fragment, overlap=data.draw(st.integers(0, fragment)))
    enlarged = srlib.upscale(image, MMSR([nn.Upsample(scale_factor=4)] * 3, router))
    np.testing.assert_array_equal(enlarged, image.repeat(4, 0).repeat(4, 1))


@seeded
@given(images(6, multiple=4))
def test_shrinking_commutes_with_mirroring_and_treats_channels_apart(image):
    assert shrink(image).shape == (image.shape[0] // 4, image.shape[1] // 4, 3)
    np.testing.assert_array_equal(shrink(image[::-1, ::-1, ::-1]), shrink(image)[::-1, ::-1, ::-1])


@seeded
@given(st.integers(0, 255), st.integers(1, 9), st.integers(1, 9))
def test_a_flat_image_stays_flat_both_ways(level, height, width):
    assert (shrink(np.full((4 * height, 4 * width, 3), level, np.uint8)) == level).all()
    assert (255 * Bicubic()(torch.full((1, 3, height, width), level / 255)) - level).abs().max() < 1e-3


@seeded
@given(images(), st.sampled_from(list(SCALES)), st.floats(0, 50))
def test_tvat_is_equations_1_to_3(image, scale, threshold):
    height, width, _ = image.shape
    padded = np.pad(image / 255 * SCALES[scale], ((1, 1), (1, 1), (0, 0)), "edge")
    neighbours = (padded[y : y + height, x : x + width] for y in range(3) for x in range(3))
    vsps = sum(((other - padded[1:-1, 1:-1]) ** 2).sum(axis=2) for other in neighbours)
    least, most = (vsps[vsps >= threshold + margin].sum() / vsps.size for margin in (1e-6, -1e-6))
    for found in (srlib.tvat(image, threshold, scale), fragment_tvats(image[None], threshold, scale)[0]):
        assert least * (1 - 1e-6) <= found <= most * (1 + 1e-6)


@st.composite
def dimensions(draw):
    integer, log = draw(st.booleans()), draw(st.booleans())
    if integer:
        low = draw(st.integers(1 if log else -50, 50))
        return srlib.Dimension(low, low + draw(st.integers(1, 30)), integer, log)
    low = draw(st.floats(1e-9 if log else -1e6, 1e6))
    return srlib.Dimension(low, low + draw(st.floats(1e-3, 1e9)), integer, log)


@seeded
@given(st.lists(dimensions(), min_size=1, max_size=4), st.integers(2, 9), st.integers(1, 5), st.integers(0, 99))
def test_the_search_keeps_to_its_bounds_and_its_budget(bounds, population, iterations, seed):
    asked = []

    def towards_a_corner(x):
        asked.append(x)
        return -x.sum()

    found = srlib.mfs(towards_a_corner, bounds, population, iterations, seed, parts=Parts(pso=False))
    assert len(asked) == found.nfev == population * iterations
    assert found.fun == min(-x.sum() for x in asked)
    for values, bound in zip(np.transpose(asked), bounds, strict=True):
        assert ((bound.low <= values) & (values <= bound.high)).all()
        assert not bound.integer or (values % 1 == 0).all()
