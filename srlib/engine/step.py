"""One step of training, for every network and both stages, and all the state that it changes."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.amp import GradScaler
from torch.nn.modules.batchnorm import _NormBase

from srlib.engine import gpu
from srlib.engine.detail import DetailFeatures, FeatureDiscriminator, energy_loss
from srlib.engine.losses import NORMS, VGGFeatures, adversarial_terms, feature_terms
from srlib.engine.optimisers import Optimiser
from srlib.engine.precision import mixed, training_precision
from srlib.engine.recipes import Stage
from srlib.errors import SrlibError
from srlib.networks.base import is_built_in
from srlib.networks.discriminator import Discriminator
from srlib.networks.elastic import with_elastic_trunk
from srlib.networks.fast import with_fast_layers
from srlib.networks.layers import Module, bicubic_skip, build, conv, copy_of, require_scale, start_at_zero, view_with
from srlib.networks.mfsr import MFSRNetwork


def has_edge_branch(network: nn.Module) -> bool:
    """Whether Eq. 7 applies."""
    return isinstance(network, MFSRNetwork) and network.config.edge == "parallel"


class Trainee(nn.Module):
    """A network with the head that only training needs: G_θ2 of Eq. 7, on a parallel edge module."""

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
        return sr, self.edge_head(edges[0]) + (bicubic_skip(lr) if self.network.config.skip else 0)


class TrainingStep:
    """Calling it takes one step on a batch, and never waits for the device."""

    def __init__(self, trainee: Trainee, stage: Stage, seed: int, device: torch.device) -> None:
        self.loss, self.device = stage.loss, device
        self.precision = training_precision(device) if stage.mixed_precision else torch.float32
        tuned = device.type == "cpu" or gpu.is_fast(device)
        self.layout = torch.channels_last if tuned else torch.contiguous_format
        # A module of the user's may `view` its maps, which needs the usual layout.
        self.generator_layout = self.layout if is_built_in(trainee.network) else torch.contiguous_format
        self.trainee = _place(trainee, device, self.generator_layout).train()
        self.generator: Any = with_fast_layers(trainee) if tuned and is_built_in(trainee.network) else trainee
        if stage.elastic:
            self.generator = view_with(self.generator, {"network": with_elastic_trunk(self.generator.network)})
        self.average = copy_of(trainee)
        self.optimiser = Optimiser(trainee, stage.rate, stage.peak_muon_rate)
        self.scaler = GradScaler(device.type, enabled=self.precision == torch.float16)
        self.stateful: dict[str, Any] = {"trainee": trainee, "average": self.average, "optimiser": self.optimiser}
        if self.scaler.is_enabled():
            self.stateful["scaler"] = self.scaler
        if self.loss.perceptual:
            features = DetailFeatures() if self.loss.features == "detail" else VGGFeatures(self.loss.backbone)
            self.features: Any = _place(features, device, self.layout)
        if self.loss.adversarial:
            critic = build(lambda: _discriminator(stage), seed)
            self.critic = _place(critic, device, self.layout)
            self.critic_optimiser = Optimiser(critic, stage.rate)
            self.stateful |= {"critic": critic, "critic_optimiser": self.critic_optimiser}
        self._averaged, self._live = (_averaged_tensors(part) for part in (self.average, trainee))
        self._other_buffers = [
            (average, live, name)
            for average, live in zip(self.average.modules(), trainee.modules(), strict=True)
            for name in live._buffers
            if not (is_built_in(trainee.network) or isinstance(live, _NormBase))
        ]

    def __call__(self, lr: Tensor, hr: Tensor, rate_factor: Tensor, ema_decay: Tensor) -> dict[str, Tensor]:
        """Returns each term of the loss, unweighted."""
        with mixed(self.device, self.precision):
            terms = self.terms(lr, hr)
        total = torch.stack(list(self._weighted(terms).values())).sum()
        self.optimiser.minimise(total, rate_factor, self.scaler, keep_graph="discriminator" in terms)
        if "discriminator" in terms:
            self.critic_optimiser.minimise(terms["discriminator"], rate_factor, self.scaler)
        self.scaler.update()
        with torch.no_grad():
            torch._foreach_lerp_(self._averaged, self._live, [1 - ema_decay] * len(self._live))
            for average, live, name in self._other_buffers:  # by name, since a module may assign them anew
                setattr(average, name, None if (value := getattr(live, name)) is None else value.detach().clone())
        return {name: value.detach() for name, value in terms.items()}

    def terms(self, lr: Tensor, hr: Tensor) -> dict[str, Tensor]:
        sr, edge_image = self.generator(lr.contiguous(memory_format=self.generator_layout), self.loss.edge > 0)
        sr, hr = (images.contiguous(memory_format=self.layout) for images in (sr, hr))
        terms = {"pixel": NORMS[self.loss.pixel_norm](sr, hr)}  # Eq. 6
        if edge_image is not None:
            terms["edge"] = NORMS[self.loss.pixel_norm](edge_image, hr)  # Eq. 7
        if self.loss.energy:
            terms["energy"] = energy_loss(sr, hr)
        if self.loss.features == "detail":
            sr, hr = self.features(sr), self.features(hr)  # which its discriminator judges too
            terms |= self.features.terms(sr, hr)
        elif self.loss.perceptual:
            terms |= feature_terms(self.features, sr, hr, self.loss)  # Eq. 5
        if self.loss.adversarial:
            # Eqs. 2 and 3. Both players move from the same logits: two passes through the discriminator, not five.
            terms |= adversarial_terms(self.critic(hr).float(), self.critic(sr).float(), self.loss.relativistic)
        return terms

    def gradient_norms(self, lr: Tensor, hr: Tensor) -> dict[str, float]:
        """How hard each weighted term pulls on the generator."""
        norms = {}
        for name, term in self._weighted(self.terms(lr, hr)).items():
            gradients = torch.autograd.grad(term, self.optimiser.parameters, retain_graph=True, materialize_grads=True)
            norms[name] = float(torch.nn.utils.get_total_norm(gradients))
        return norms

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self.stateful.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self.stateful.items():
            if name in state:  # another machine may have had no use for a scaler
                part.load_state_dict(state[name])

    def _weighted(self, terms: dict[str, Tensor]) -> dict[str, Tensor]:
        """The summands of Eq. 4."""
        return {name: getattr(self.loss, name) * term for name, term in terms.items() if name != "discriminator"}


def _discriminator(stage: Stage) -> nn.Module:
    if stage.loss.features == "detail":
        return FeatureDiscriminator(stage.discriminator_width)
    return Discriminator(stage.discriminator_depth, stage.discriminator_width)


def _place(module: Module, device: torch.device, layout: torch.memory_format) -> Module:
    return module.to(device, memory_format=layout)  # type: ignore[call-overload]


def _averaged_tensors(module: nn.Module) -> list[Tensor]:
    """The weights, and batch norm's statistics, which must fit the averaged weights."""
    statistics = (t for layer in module.modules() if isinstance(layer, _NormBase) for t in layer.buffers())
    return [tensor for tensor in (*module.parameters(), *statistics) if tensor.is_floating_point()]
