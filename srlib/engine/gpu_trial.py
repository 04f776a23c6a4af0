"""A GPU's self-check, which `accel/self_check.py` runs as a program: each daring part beside its plain form."""

import os
import sys
from collections.abc import Iterator
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn

from srlib.accel import gpu, self_check
from srlib.accel.fused import FusedBlock
from srlib.accel.inference import CAPTURED_AT
from srlib.accel.self_check import MATCHES
from srlib.data.resize import SCALE
from srlib.devices import true_float32
from srlib.engine.loop import Trainee, TrainingStep
from srlib.engine.recipes import Loss, Stage
from srlib.engine.upscaling import upscale
from srlib.networks.base import build, copy_of, seeded
from srlib.networks.mfsr import MFSR, DenseBlock

NETWORK = MFSR(1, 16)
# Both players, both optimisers and the average. It has no VGG, which would be a download.
STAGE = Stage(
    4, Loss(adversarial=1e-3), 1e-3, 2e-3, ema=0.5, mixed_precision=True, discriminator_depth=2, discriminator_width=8
)
# Rounding to 16 bits stays well below this share of a gradient or of a change in the weights, and a fault well above.
TOLERANCE = 0.2
LOSS_TOLERANCE = 0.05


class Mismatch(Exception):
    """A part gave another result than its plain form."""


def try_parts(device: torch.device) -> Iterator[tuple[str, str]]:
    trials = {"fused": _try_fused_block, "graph": _try_graphs, "upscaling": _try_upscaling}
    found = dict.fromkeys(self_check.PARTS[device.type], MATCHES)
    for part in list(found):
        self_check.assume(device, found)
        try:
            with seeded(0), torch.enable_grad():
                trials[part](device)
        except Exception as error:  # whatever it is, the part is not to be used
            found[part] = f"{type(error).__name__}: {' '.join(str(error).split())[-300:]}"
        yield part, found[part]


def _try_fused_block(device: torch.device) -> None:
    block, precision = DenseBlock(64, 32).to(device), gpu.training_precision(device)
    features, pull = (torch.randn(2, 64, 12, 10).to(device, precision) for _ in range(2))

    def changes(form: nn.Module, inputs: Tensor) -> list[Tensor]:
        """Less what the skip passes on, which would hide the rest."""
        output = form(inputs.requires_grad_())
        of_inputs, *of_weights = torch.autograd.grad(output, [inputs, *block.parameters()], pull.to(output))
        return [output.detach().float() - features, of_inputs.float() - pull, *of_weights]

    with true_float32():
        expected = changes(block, features.float().clone())
    for ours, theirs in zip(changes(FusedBlock(block), features.clone()), expected, strict=True):
        _require_close("outputs or gradients", ours, theirs, TOLERANCE)


def _try_graphs(device: torch.device) -> None:
    found = self_check.findings(device)
    with patch.dict(os.environ, SRLIB_GPU_FAST="0"):
        plain_losses, _ = _train(device, expects_graph=False)
    self_check.assume(device, found | {"graph": "off"})
    _, eager_change = _train(device, expects_graph=False)
    self_check.assume(device, found)
    losses, change = _train(device, expects_graph=True)
    _require_close("losses", losses / plain_losses, torch.ones_like(losses), LOSS_TOLERANCE)
    _require_close("weights", change, eager_change, TOLERANCE)
    _try_upscaling(device)


def _train(device: torch.device, expects_graph: bool) -> tuple[Tensor, Tensor]:
    """Each step's terms, and the change in the averaged weights. No two steps are alike, so a frozen input shows."""
    take_step, losses = TrainingStep(Trainee(build(NETWORK, 0), 0), STAGE, 0, device), []
    before = _flat(take_step.average.module)
    for step in range(STAGE.steps):
        hr = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(step)).to(device) / (step + 1)
        schedule = torch.tensor([STAGE.rate_factor(step), STAGE.ema_decay(step)]).to(device)
        losses.append(torch.stack([*take_step(hr[..., ::SCALE, ::SCALE], hr, *schedule).values()]))
    if expects_graph and not take_step.speed.graph:
        raise Mismatch("the step could not be captured")
    return torch.stack(losses), _flat(take_step.average.module) - before


def _try_upscaling(device: torch.device) -> None:
    network = build(MFSR(1, 16, "parallel", "parallel", skip=True, flat_gate=True), 0)
    nn.init.normal_(network.conv4.weight, std=0.1)  # type: ignore[union-attr, arg-type]
    on_gpu = copy_of(network).to(device)
    for image in np.random.default_rng(0).integers(256, size=(CAPTURED_AT + 1, 10, 12, 3), dtype=np.uint8):
        levels = np.abs(upscale(image, on_gpu).astype(int) - upscale(image, network)).max()
        if levels > 1:
            raise Mismatch(f"a picture differs from the CPU's by {levels} levels")


def _flat(module: nn.Module) -> Tensor:
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()])


def _require_close(what: str, ours: Tensor, theirs: Tensor, tolerance: float) -> None:
    share = float((ours - theirs).norm() / theirs.norm())
    if not share < tolerance:
        raise Mismatch(f"the {what} differ by {share:.0%}")


if __name__ == "__main__":
    chosen = torch.device(sys.argv[1])
    if chosen.type == "cuda":
        torch.cuda.set_device(chosen)
    for name, outcome in try_parts(chosen):
        print(f"{name}: {outcome}", flush=True)
