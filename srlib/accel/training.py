"""What makes a training step fast: its precision, its layout in memory, faster layers, and a CUDA graph."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.amp import GradScaler

from srlib.accel import gpu, self_check
from srlib.accel.dense import with_square_trunk
from srlib.accel.graphs import Graph, Work, captured
from srlib.accel.layers import with_fast_layers
from srlib.accel.shared_maps import SharedMaps
from srlib.accel.wide import FrozenConv, with_wide_convs
from srlib.devices import true_float32
from srlib.networks.base import is_built_in
from srlib.networks.routed import RoutedNetwork

if TYPE_CHECKING:
    from srlib.data.patches import Patches
    from srlib.engine.recipes import Stage

LOSS_SCALES = [2.0**power for power in range(16, -5, -2)]
HEADROOM = 16  # for gradients that grow after the first step
MOST_SHARED_PIXELS = 2**23  # LR pixels in all of a stage's batches; their maps take 1 GB in float32


class Acceleration:
    """The choices for one network on one device. None of them changes what a step computes, beyond rounding."""

    def __init__(self, network: nn.Module, stage: "Stage", device: torch.device) -> None:
        self.device, self.stage = device, stage
        is_ours = is_built_in(network) if device.type == "cpu" else gpu.is_untouched(network)
        self.precision = gpu.training_precision(device) if stage.mixed_precision else torch.float32
        if self.precision == torch.float16 and not is_ours:  # it might overflow, which bfloat16 cannot
            self.precision = torch.float32
        self.scaler = LossScale(device.type, enabled=self.precision == torch.float16)
        is_tuned = device.type == "cpu" or gpu.is_fast(device)
        self._layout = torch.channels_last if is_tuned else torch.contiguous_format
        # A module of the user's may `view` its maps, which needs the usual layout.
        self._generator_layout = self._layout if is_ours else torch.contiguous_format
        self._has_fast_layers = is_tuned and is_ours
        self._has_square_trunk = device.type == "cpu" and gpu.is_untouched(network)
        # A graph would freeze whatever Python decides: in a user's code, or in routing.
        has_fixed_loss = all(gpu.has_only_our_layers(term.function) for term in stage.loss.own)  # such as a ranker
        is_fixed = is_ours and has_fixed_loss and not isinstance(network, RoutedNetwork)
        self._awaits_capture = gpu.is_fast(device) and is_fixed
        self.graph: Graph | None = None

    def generator(self, trainee: nn.Module) -> nn.Module:
        """Move it to the device, and give a view of it that shares its weights."""
        trainee.to(self.device, memory_format=self._generator_layout)  # type: ignore[call-overload]
        if self._has_square_trunk:
            trainee = with_square_trunk(trainee)
        return with_fast_layers(trainee) if self._has_fast_layers else trainee

    def placed[Module: nn.Module](self, module: Module) -> Module:
        """A stage's loss, on the device. Its VGG never learns."""
        objective: Any = module.to(self.device, memory_format=self._layout)  # type: ignore[call-overload]
        if self.device.type == "cpu" and hasattr(objective, "vgg"):
            objective.vgg = with_wide_convs(objective.vgg, FrozenConv)
        return objective

    def share_maps(self, objective: Any, folder: Path) -> None:
        """With other runs on the same batches, if the maps are small. A GPU makes them faster than it reads them."""
        stage, loss = self.stage, self.stage.loss
        is_eq_5 = loss.perceptual and loss.features == "esrgan" and not loss.texture
        if self.device.type == "cpu" and is_eq_5 and stage.steps * stage.batch * stage.patch**2 <= MOST_SHARED_PIXELS:
            objective.vgg = SharedMaps(objective.vgg, folder)

    def for_generator(self, batch: Tensor) -> Tensor:
        return batch.contiguous(memory_format=self._generator_layout)

    def for_loss(self, batch: Tensor) -> Tensor:
        return batch.contiguous(memory_format=self._layout)

    def mixed_precision(self) -> AbstractContextManager[Any]:
        return gpu.mixed(self.device, self.precision)

    def whole_stage(self, patches: "Patches") -> AbstractContextManager[Any]:
        """For a stage's steps and all that goes on between them."""
        if gpu.is_fast(self.device):
            patches.keep_on(self.device)
        return self._on_the_plain_path()

    def run(self, update: Work, *arguments: Tensor) -> dict[str, Tensor]:
        """`update` is a `TrainingStep`'s. The first call does all the setting up, and still takes just one step."""
        if self.graph:
            return self.graph(*arguments)
        with gpu.cudnn_search(True) if gpu.is_fast(self.device) else self._on_the_plain_path():
            if self.scaler.is_enabled() and not self.scaler.is_fitted:
                self._fit_loss_scale(update, arguments)
            if self._awaits_capture and self_check.has_passed("graph", self.device):
                with self._rehearsing(update):
                    self.graph = captured(update, arguments)
            self._awaits_capture = False
            return (self.graph or update)(*arguments)

    def _on_the_plain_path(self) -> AbstractContextManager[Any]:
        return true_float32() if self.device.type == "cuda" and not gpu.is_fast(self.device) else nullcontext()

    def _fit_loss_scale(self, update: Work, arguments: Sequence[Tensor]) -> None:
        """Torch finds the scale by skipping steps, which may be all the steps that a short run has."""
        for scale in LOSS_SCALES:
            with self._rehearsing(update):
                self.scaler.set(HEADROOM * scale)
                update(*arguments)
                if self.scaler.get_scale() >= HEADROOM * scale:  # an overflow lowers it
                    break
        self.scaler.set(scale)

    @contextmanager
    def _rehearsing(self, update: Any) -> Iterator[None]:
        """Steps in this block leave no trace, even if one fails half-way."""
        parts = update.__self__.stateful.values()
        before = [copy.deepcopy(part.state_dict()) for part in parts]
        try:
            with torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else []):
                yield
        finally:
            for part, state in zip(parts, before, strict=True):
                part.load_state_dict(state)


class LossScale(GradScaler):
    """Torch's, which also knows whether its scale was set: by a checkpoint, or by trials."""

    is_fitted = False

    def set(self, scale: float) -> None:
        self.load_state_dict(self.state_dict() | {"scale": scale})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._per_optimizer_states.clear()  # of a step that failed half-way
        self.is_fitted = True
