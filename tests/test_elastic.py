from dataclasses import replace

import pytest
import torch

import srlib
from srlib.data.sets import ImageSet
from srlib.engine.recipes import FAST
from srlib.networks import MFSR, SRGAN
from srlib.networks.base import build, seeded
from srlib.networks.elastic import inherit, with_elastic_trunk


def first_blocks(description, deep, blocks):
    shallow = replace(description, blocks=blocks)().to(next(deep.parameters())).eval()
    inherit(shallow, deep)
    return shallow


@pytest.mark.parametrize("description", [MFSR(3, 8, "parallel", "parallel"), SRGAN(3, 8)], ids=str)
@torch.no_grad()
def test_each_patch_gets_what_the_inherited_network_of_some_depth_gives(description):
    deep, lr = build(description, 0).double().eval(), torch.rand(1, 3, 6, 6).double()
    for parameter in deep.trunk.parameters():
        parameter.mul_(3)
    by_depth = [first_blocks(description, deep, blocks)(lr)[0] for blocks in (1, 2, 3)]
    with seeded(0):
        outputs = with_elastic_trunk(deep)(lr.expand(24, -1, -1, -1))
    depths = [
        [n for n, wanted in enumerate(by_depth, 1) if torch.allclose(sr, wanted, atol=1e-9, rtol=0)] for sr in outputs
    ]
    assert depths[0] == [3] and {tuple(found) for found in depths} == {(1,), (2,), (3,)}


@pytest.mark.slow
def test_after_one_elastic_training_every_depth_beats_the_untrained_network(tmp_path):
    description, unseen = MFSR(8, 8, skip=True), ImageSet("embedded", crop=128)
    recipe = FAST.sized(40, 1, batch=4, patch=16, elastic=True)
    deep = srlib.train("embedded-train", tmp_path, description, recipe=recipe).model
    untrained = srlib.evaluate(description(), unseen, "psnr")["psnr"].mean()
    for blocks in (1, 4, 8):
        assert srlib.evaluate(first_blocks(description, deep, blocks), unseen, "psnr")["psnr"].mean() > untrained + 0.1


def test_a_deeper_network_cannot_inherit():
    with pytest.raises(srlib.SrlibError, match=r"has no trunk\.1"):
        inherit(MFSR(2, 4)(), MFSR(1, 4)())
