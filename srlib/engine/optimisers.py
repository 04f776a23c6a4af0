"""Adam, Muon and the moving average, written over whole lists of tensors, with no step that waits for the device."""

from collections import defaultdict
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor, nn
from torch.amp import GradScaler
from torch.nn.modules.batchnorm import _NormBase
from torch.optim.adam import adam

from srlib.engine.whitening import Whitening, is_renewed_after, norms_of, with_norms
from srlib.networks.base import copy_of

ADAM_BETAS = (0.9, 0.99)
MUON_MOMENTUM = 0.9


class Optimiser:
    """Adam, with Muon on the hidden layers if `muon_rate` is given.

    Torch's own Muon takes no convs and orthogonalises one matrix at a time. An RRDB trunk has hundreds of
    convs in five shapes, so here each shape is one batch.
    """

    _step_supports_amp_scaling = True  # tells GradScaler not to wait for the device

    def __init__(self, network: nn.Module, rate: float, muon_rate: float | None = None, whitens: bool = False) -> None:
        self.rate, self.muon_rate = rate, muon_rate or 0.0
        self.parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self.param_groups = [{"params": self.parameters}]
        by_shape: dict[torch.Size, list[int]] = defaultdict(list)
        self.adam_indices: list[int] = []
        for index, parameter in enumerate(self.parameters):
            hidden = parameter.ndim >= 2 and min(parameter.shape[:2]) > 3  # neither reads nor writes RGB
            (by_shape[parameter.shape] if muon_rate and hidden else self.adam_indices).append(index)
        self.muon_groups = list(by_shape.values())
        adam_parameters = [self.parameters[index] for index in self.adam_indices]
        self.state = {
            "mean": [torch.zeros_like(parameter) for parameter in adam_parameters],
            "square": [torch.zeros_like(parameter) for parameter in adam_parameters],
            "count": [parameter.new_zeros(()) for parameter in adam_parameters],
            "momentum": [self.parameters[group[0]].new_zeros(len(group), *shape) for shape, group in by_shape.items()],
        }
        self.whitenings = [Whitening(momentum) for momentum in self.state["momentum"] if whitens]
        if whitens:
            self.state["whitening"] = [tensor for one in self.whitenings for tensor in (*one.covariances, *one.roots)]

    def minimise(self, loss: Tensor, rate_factor: Tensor, scaler: GradScaler, keep_graph: bool = False) -> None:
        """One step down `loss`. Under float16, `scaler` skips a step whose gradients overflow."""
        for parameter in self.parameters:
            parameter.grad = None
        scaler.scale(loss).backward(inputs=self.parameters, retain_graph=keep_graph)
        scaler.unscale_(self)  # type: ignore[arg-type]
        scaler.step(self, rate_factor)  # type: ignore[arg-type]

    @torch.no_grad()
    def step(self, rate_factor: Tensor) -> None:
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters]
        overflowed = getattr(self, "found_inf", None)  # which the scaler sets
        adam(
            [self.parameters[index] for index in self.adam_indices],
            [gradients[index] for index in self.adam_indices],
            self.state["mean"],
            self.state["square"],
            [],
            self.state["count"],
            fused=True,
            found_inf=overflowed,
            amsgrad=False,
            beta1=ADAM_BETAS[0],
            beta2=ADAM_BETAS[1],
            lr=self.rate * rate_factor,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )
        for group, momentum, whitening in zip_longest(self.muon_groups, self.state["momentum"], self.whitenings):
            weights: list[Tensor] = [self.parameters[index] for index in group]
            batch = _batch_like(weights)
            torch._foreach_copy_(batch.unbind(), [gradients[index] for index in group])
            gradient, rate = batch.contiguous(), self.muon_rate * rate_factor
            if overflowed is not None:
                gradient, rate = torch.where(overflowed > 0, momentum, gradient), rate * (overflowed == 0)
            momentum.lerp_(gradient, 1 - MUON_MOMENTUM)
            direction = gradient.lerp(momentum, MUON_MOMENTUM).flatten(2)  # Nesterov
            if whitening:
                whitening.observe(gradient)
                even = orthogonalise(whitening(direction))
                update = rate * with_norms(whitening(even), norms_of(even))
            else:
                update = rate * orthogonalise(direction)
            torch._foreach_sub_(weights, batch.copy_(update.reshape(momentum.shape)).unbind())

    def after_step(self, steps_done: int) -> None:
        """The work that waits for the device, and so can be no part of a CUDA graph."""
        if is_renewed_after(steps_done):
            for whitening in self.whitenings:
                whitening.renew()

    def state_dict(self) -> dict[str, list[Tensor]]:
        return self.state

    def load_state_dict(self, state: dict[str, list[Tensor]]) -> None:
        for name, tensors in self.state.items():
            for tensor, stored in zip(tensors, state[name], strict=True):
                tensor.copy_(stored)


def _batch_like(weights: list[Tensor]) -> Tensor:
    """Its items lie in memory as the weights do. Only then does a GPU take a whole list in one launch."""
    item = torch.empty_like(weights[0])
    return item.new_empty_strided((len(weights), *item.shape), (item.numel(), *item.stride()))


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring every singular value of each matrix near 1, by Muon's five quintic Newton–Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-20)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices


class MovingAverage:
    """`module` is a copy of `live` that follows its weights."""

    def __init__(self, live: nn.Module, has_constant_buffers: bool) -> None:
        self.module: Any = copy_of(live)
        self._averaged, self._live = _averaged_tensors(self.module), _averaged_tensors(live)
        self._other_buffers = [
            (average, layer, name)
            for average, layer in zip(self.module.modules(), live.modules(), strict=True)
            for name in layer._buffers
            if not (has_constant_buffers or isinstance(layer, _NormBase))
        ]

    @torch.no_grad()
    def update(self, decay: Tensor) -> None:
        if decay.is_cpu:
            torch._foreach_lerp_(self._averaged, self._live, [1 - decay] * len(self._live))
        else:  # where that would be a launch for each tensor
            torch._foreach_mul_(self._averaged, decay)
            torch._foreach_add_(self._averaged, torch._foreach_mul(self._live, 1 - decay))
        for average, layer, name in self._other_buffers:  # by name, since a module may assign them anew
            value = getattr(layer, name)
            setattr(average, name, None if value is None else value.detach().clone())


def _averaged_tensors(module: nn.Module) -> list[Tensor]:
    """The weights, and batch norm's statistics, which must fit the averaged weights."""
    statistics = (t for layer in module.modules() if isinstance(layer, _NormBase) for t in layer.buffers())
    return [tensor for tensor in (*module.parameters(), *statistics) if tensor.is_floating_point()]
