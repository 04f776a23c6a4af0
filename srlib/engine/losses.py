"""The loss: AMFSR's Eqs. 2–7, what its peers have in their place, and terms of your own."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from srlib.devices import is_out_of_memory
from srlib.engine import contextual
from srlib.engine.detail import DetailFeatures, FeatureDiscriminator, energy_loss
from srlib.engine.features import NORMS, VGGFeatures, feature_terms
from srlib.engine.recipes import Stage, Term
from srlib.engine.structure import structure_loss
from srlib.errors import SrlibError, in_one_line
from srlib.networks.base import build, copy_of
from srlib.networks.srgan import Discriminator

PIXEL_NORMS: dict[str, Any] = NORMS | {"low frequency": contextual.low_frequency_loss, "structure": structure_loss}
COLOUR_BLOCK = 16  # HR pixels: over this many, invented texture averages out and a colour cast does not


class Objective(nn.Module):
    """A stage's loss, with the VGG and the discriminator that its terms need."""

    def __init__(self, stage: Stage, seed: int, device: torch.device) -> None:
        super().__init__()
        self.loss, self.own = stage.loss, [OwnTerm(term, device) for term in stage.loss.own]
        if self.loss.perceptual:
            self.vgg: Any = DetailFeatures() if self.loss.features == "detail" else VGGFeatures(self.loss.backbone)
        if self.loss.adversarial:
            self.discriminator = build(lambda: _discriminator_for(stage), seed)

    def forward(self, sr: Tensor, hr: Tensor, edge_image: Tensor | None = None) -> dict[str, Tensor]:
        """Each term by its name, unweighted."""
        distance = PIXEL_NORMS[self.loss.pixel_norm]
        terms = {"pixel": distance(sr, hr)}  # Eq. 6
        if edge_image is not None:
            terms["edge"] = distance(edge_image, hr)  # Eq. 7
        if self.loss.energy:
            terms["energy"] = energy_loss(sr, hr)
        if self.loss.colour:
            terms["colour"] = colour_loss(sr, hr)
        fake, real = sr, hr
        if self.loss.features == "detail":  # the shipped model's, whose discriminator judges VGG's maps
            fake, real = self.vgg(sr), self.vgg(hr)
            terms |= self.vgg.terms(fake, real)
        elif self.loss.perceptual and self.loss.features == "contextual":
            terms["perceptual"] = self.perceptual(sr, hr)
        elif self.loss.perceptual:
            terms |= feature_terms(self.vgg, sr, hr, self.loss)  # Eq. 5
        if self.loss.adversarial:
            # Both players move from the same logits: two passes through the discriminator, not five.
            logits = self.discriminator(real).float(), self.discriminator(fake).float()
            terms |= adversarial_terms(*logits, self.loss.relativistic)  # Eqs. 2 and 3
        for term in self.own:
            terms[term.name] = term(sr, hr)
        return terms

    def perceptual(self, sr: Tensor, hr: Tensor) -> Tensor:
        """Eq. 5 alone, which leaves the discriminator's statistics as they are."""
        if self.loss.features == "detail":
            return self.vgg.terms(self.vgg(sr), self.vgg(hr))["perceptual"]
        if self.loss.features == "contextual":
            ours, theirs = (self.vgg(images, [contextual.LAYER])[contextual.LAYER] for images in (sr, hr))
            return contextual.contextual_loss(ours, theirs)
        return feature_terms(self.vgg, sr, hr, self.loss)["perceptual"]

    def weighted(self, terms: dict[str, Tensor]) -> dict[str, Tensor]:
        """The summands of Eq. 4. The discriminator's own loss is not among them."""
        weights = self.loss.weights
        return {name: weights[name] * term for name, term in terms.items() if name != "discriminator"}


def colour_loss(sr: Tensor, hr: Tensor) -> Tensor:
    """The MSE of the blocks' mean colours, which leaves the detail within a block free."""
    return F.avg_pool2d(sr.float() - hr, COLOUR_BLOCK, ceil_mode=True).square().mean()


def relativistic_loss(favoured: Tensor, other: Tensor) -> Tensor:
    """Eq. 2 for logits (real, fake), and Eq. 3 for (fake, real). The two terms are averaged, as in ESRGAN."""
    return (F.softplus(other.mean() - favoured).mean() + F.softplus(other - favoured.mean()).mean()) / 2


def adversarial_terms(real: Tensor, fake: Tensor, relativistic: bool) -> dict[str, Tensor]:
    """The discriminator's loss and the generator's, from logits. SRGAN's are not relativistic."""
    if relativistic:
        return {"discriminator": relativistic_loss(real, fake), "adversarial": relativistic_loss(fake, real)}
    return {"discriminator": (F.softplus(-real) + F.softplus(fake)).mean(), "adversarial": F.softplus(-fake).mean()}


class OwnTerm:
    """Calls a `Term`'s function on plain float32 batches of its own. A module is copied, and is not trained."""

    def __init__(self, term: Term, device: torch.device) -> None:
        self.name, self.function = term.name, term.function
        if isinstance(term.function, nn.Module):
            self.function = copy_of(term.function).to(device).eval().requires_grad_(False)

    def __call__(self, sr: Tensor, hr: Tensor) -> Tensor:
        copies = (batch.float().clone(memory_format=torch.contiguous_format) for batch in (sr, hr))
        try:
            with torch.autocast(sr.device.type, enabled=False), _with_torchs_seed():
                value = self.function(*copies)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            size = f"{sr.shape[3]}×{sr.shape[2]} pixels"
            raise SrlibError(f"the loss {self.name} failed on (sr, hr) of {size}: {in_one_line(error)}") from error
        if not (isinstance(value, Tensor) and value.is_floating_point()):
            found = f"a tensor of {value.dtype}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
            raise SrlibError(f"the loss {self.name} must give a tensor of real numbers, not {found}")
        if sr.requires_grad and not value.requires_grad:
            raise SrlibError(f"the loss {self.name} has no gradient: compute it from `sr` in torch, with no detach")
        return value.float().mean()


@contextmanager
def _with_torchs_seed() -> Iterator[None]:
    """Python's and NumPy's chance follow the step's seed too, or a loss that crops at random could never resume."""
    of_python, of_numpy = random.getstate(), np.random.get_state()
    random.seed(torch.initial_seed())
    np.random.seed(torch.initial_seed() % 2**32)
    try:
        yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)


def _discriminator_for(stage: Stage) -> nn.Module:
    if stage.loss.features == "detail":
        return FeatureDiscriminator(stage.discriminator_width)
    return Discriminator(stage.discriminator_depth, stage.discriminator_width)
