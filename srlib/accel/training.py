"""What makes a training step fast: its precision, its layout in memory, faster layers, and a CUDA graph."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.amp import GradScaler

from srlib.accel import gpu
from srlib.accel.layers import with_fast_layers
from srlib.networks.base import Module, is_built_in

if TYPE_CHECKING:
    from srlib.engine.recipes import Stage


class Acceleration:
    """The choices for one network on one device. None of them changes what a step computes, beyond rounding."""

    def __init__(self, network: nn.Module, stage: "Stage", device: torch.device) -> None:
        self.device = device
        self.precision = gpu.training_precision(device) if stage.mixed_precision else torch.float32
        self.scaler = GradScaler(device.type, enabled=self.precision == torch.float16)
        is_tuned = device.type == "cpu" or gpu.is_fast(device)
        self._layout = torch.channels_last if is_tuned else torch.contiguous_format
        # A module of the user's may `view` its maps, which needs the usual layout.
        self._generator_layout = self._layout if is_built_in(network) else torch.contiguous_format
        self._has_fast_layers = is_tuned and is_built_in(network)
        self._may_be_captured = gpu.is_fast(device) and is_built_in(network) and not stage.loss.own
        self._captured: gpu.Captured | None = None

    def generator(self, trainee: nn.Module) -> nn.Module:
        """Move it to the device, and give a view of it that shares its weights."""
        trainee.to(self.device, memory_format=self._generator_layout)  # type: ignore[call-overload]
        return with_fast_layers(trainee) if self._has_fast_layers else trainee

    def placed(self, module: Module) -> Module:
        return module.to(self.device, memory_format=self._layout)  # type: ignore[call-overload]

    def for_generator(self, batch: Tensor) -> Tensor:
        return batch.contiguous(memory_format=self._generator_layout)

    def for_loss(self, batch: Tensor) -> Tensor:
        return batch.contiguous(memory_format=self._layout)

    def mixed_precision(self) -> AbstractContextManager[Any]:
        return gpu.mixed(self.device, self.precision)

    def run(self, update: Callable[..., dict[str, Tensor]], *arguments: Tensor) -> dict[str, Tensor]:
        if not self._may_be_captured:
            return update(*arguments)
        self._captured = self._captured or gpu.Captured(update)
        return self._captured(*arguments)
