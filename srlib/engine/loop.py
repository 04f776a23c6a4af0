"""The training loop, for every network and both stages. Read it beside AMFSR's Eqs. 2–7, which are in `losses.py`."""

from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from srlib.accel.training import Acceleration
from srlib.data.patches import Patches
from srlib.engine.losses import Objective
from srlib.engine.optimisers import MovingAverage, Optimiser
from srlib.engine.recipes import Stage
from srlib.errors import SrlibError
from srlib.networks.base import build, is_built_in, require_scale, view_with
from srlib.networks.elastic import with_elastic_trunk
from srlib.networks.layers import bicubic_skip, conv, start_at_zero
from srlib.networks.mfsr import MFSRNetwork


class Progress(Protocol):
    """All that a run does besides training: the curve, the checkpoints, and stopping."""

    steps_done: int

    def after_step(self, terms: dict[str, Tensor]) -> None: ...


def train_stage(take_step: "TrainingStep", patches: Patches, seed: int, progress: Progress) -> None:
    stage = take_step.stage
    for step in range(progress.steps_done, stage.steps):
        lr, hr = draw_batch(patches, stage, seed, step, take_step.device)
        schedule = torch.tensor([stage.rate_factor(step), stage.ema_decay(step)])
        terms = take_step(lr, hr, *schedule.to(take_step.device, non_blocking=True))
        take_step.optimiser.after_step(step + 1)
        progress.after_step(terms)


def draw_batch(patches: Patches, stage: Stage, seed: int, step: int, device: torch.device) -> tuple[Tensor, Tensor]:
    rng, torchs_seed = chance_of(stage, seed, step)
    set_seed = torch.default_generator.manual_seed if device.type == "cpu" else torch.manual_seed
    set_seed(torchs_seed)  # for dropout or noise in a network of your own
    return patches.draw(rng, stage.batch, device, stage.damage)


def chance_of(stage: Stage, seed: int, step: int) -> tuple[np.random.Generator, int]:
    """All of a step's chance comes from the seed and the step's number, so a resumed run equals an unbroken one."""
    is_stage_2 = bool(stage.loss.perceptual or stage.loss.adversarial)  # which must not see stage 1's patches again
    rng = np.random.default_rng([seed, is_stage_2, step])
    return rng, int(rng.integers(2**63))


class TrainingStep:
    """Calling it takes one step on a batch, and gives each term of the loss, unweighted."""

    def __init__(self, trainee: "Trainee", stage: Stage, seed: int, device: torch.device) -> None:
        self.trainee, self.stage, self.device = trainee.train(), stage, device
        self.speed = Acceleration(trainee.network, stage, device)
        self.generator: Any = self.speed.generator(trainee)
        if stage.elastic:
            self.generator = view_with(self.generator, {"network": with_elastic_trunk(self.generator.network)})
        self.objective = self.speed.placed(Objective(stage, seed, device))
        self.optimiser = Optimiser(trainee, stage.rate, stage.peak_muon_rate, stage.whitens)
        if stage.loss.adversarial:
            self.discriminator_optimiser = Optimiser(self.objective.discriminator, stage.rate)
        self.average = MovingAverage(trainee, has_constant_buffers=is_built_in(trainee.network))

    def __call__(self, lr: Tensor, hr: Tensor, rate_factor: Tensor, ema_decay: Tensor) -> dict[str, Tensor]:
        return self.speed.run(self.update, lr, hr, rate_factor, ema_decay)

    def update(self, lr: Tensor, hr: Tensor, rate_factor: Tensor, ema_decay: Tensor) -> dict[str, Tensor]:
        with self.speed.mixed_precision():
            terms = self.terms(lr, hr)
        total = torch.stack(list(self.objective.weighted(terms).values())).sum()  # Eq. 4
        is_adversarial, scaler = "discriminator" in terms, self.speed.scaler
        self.optimiser.minimise(total, rate_factor, scaler, keep_graph=is_adversarial)
        if is_adversarial:
            self.discriminator_optimiser.minimise(terms["discriminator"], rate_factor, scaler)  # Eq. 2
        scaler.update()
        self.average.update(ema_decay)
        return {name: value.detach() for name, value in terms.items()}

    def terms(self, lr: Tensor, hr: Tensor) -> dict[str, Tensor]:
        sr, edge_image = self.generator(self.speed.for_generator(lr), with_edge_image=self.stage.loss.edge > 0)
        return self.objective(self.speed.for_loss(sr), self.speed.for_loss(hr), edge_image)

    def gradient_norms(self, lr: Tensor, hr: Tensor) -> dict[str, float]:
        """How hard each weighted term pulls on the generator."""
        norms = {}
        for name, term in self.objective.weighted(self.terms(lr, hr)).items():
            gradients = torch.autograd.grad(term, self.optimiser.parameters, retain_graph=True, materialize_grads=True)
            norms[name] = float(torch.nn.utils.get_total_norm(gradients))
        return norms

    @property
    def stateful(self) -> dict[str, Any]:
        """All that a step changes, under the names that checkpoints use."""
        parts = {"trainee": self.trainee, "average": self.average.module, "optimiser": self.optimiser}
        if self.speed.scaler.is_enabled():
            parts["scaler"] = self.speed.scaler
        if self.stage.loss.adversarial:
            parts |= {"critic": self.objective.discriminator, "critic_optimiser": self.discriminator_optimiser}
        return parts


class Trainee(nn.Module):
    """A network with the head that only training needs: G_θ2 of Eq. 7, which turns the edge features into an image."""

    def __init__(self, network: nn.Module, seed: int) -> None:
        super().__init__()
        self.network: Any = network
        if has_edge_branch(network):
            config: Any = network.config
            self.edge_head = build(lambda: conv(config.width, 3), seed)
            if config.skip:
                start_at_zero(self.edge_head)

    def forward(self, lr: Tensor, with_edge_image: bool) -> tuple[Tensor, Tensor | None]:
        if not (with_edge_image and hasattr(self, "edge_head")):
            return require_scale(lr, self.network(lr)), None
        edges: list[Tensor] = []  # through a hook, so that a subclass is trained by its own `forward`
        with self.network.edge_upsample.register_forward_hook(lambda _, __, features: edges.append(features)):
            sr = require_scale(lr, self.network(lr))
        if len(edges) != 1 or edges[0][:, 0].shape != sr[:, 0].shape:
            raise SrlibError(
                f"{type(self.network).__name__} cannot have the edge loss, which needs `edge_upsample` to run once "
                "and at the output's size: train it with recipe.with_loss(edge=0)"
            )
        edge_image = self.edge_head(edges[0])
        if self.network.config.skip:
            edge_image = edge_image + bicubic_skip(lr)
        return sr, edge_image


def has_edge_branch(network: nn.Module) -> bool:
    """Whether Eq. 7 applies."""
    return isinstance(network, MFSRNetwork) and network.config.edge == "parallel"
