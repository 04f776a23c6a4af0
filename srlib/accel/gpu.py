"""The switch for the GPU's fast path, and its main part: a whole training step as one CUDA graph.

It has not yet run on a GPU, so it is off unless SRLIB_GPU_FAST=1. `benchmarks/gpu.py` compares it with the plain one.
"""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

WARM_UP_STEPS = 3


def is_fast(device: torch.device) -> bool:
    return device.type == "cuda" and os.environ.get("SRLIB_GPU_FAST") == "1"


class Captured:
    """Calls `step` as usual a few times, then replays it as one graph: a launch in place of thousands.

    The arguments keep their shapes, and each result is overwritten by the next call.
    """

    def __init__(self, step: Callable[..., dict[str, Tensor]]) -> None:
        self.step, self.calls = step, 0
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self, *arguments: Tensor) -> dict[str, Tensor]:
        self.calls += 1
        if self.calls <= WARM_UP_STEPS:  # on the stream of the capture, as CUDA graphs require
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                results = self.step(*arguments)
            torch.cuda.synchronize()
            return results
        if self.calls == WARM_UP_STEPS + 1:  # a capture records the work without doing it
            self.arguments = [argument.clone() for argument in arguments]
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.results = self.step(*self.arguments)
        for slot, argument in zip(self.arguments, arguments, strict=True):
            slot.copy_(argument)
        self.graph.replay()
        return self.results


def training_precision(device: torch.device) -> torch.dtype:
    """The type for mixed-precision training: a 16-bit one only where the hardware has it. Emulation is slower."""
    if device.type == "cpu":
        is_native = torch.cpu._is_avx512_bf16_supported() and torch.backends.cpu.get_cpu_capability() == "AVX512"
        return torch.bfloat16 if is_native else torch.float32
    if not is_fast(device):
        return torch.float32
    # Cards before compute capability 8, such as the T4, claim bfloat16 and only emulate it.
    return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16


def inference_precision(device: torch.device) -> torch.dtype:
    """Never bfloat16, whose 8 bits would show in an 8-bit picture."""
    return torch.float16 if is_fast(device) else torch.float32


def mixed(device: torch.device, precision: torch.dtype) -> AbstractContextManager[Any]:
    # A CUDA graph cannot hold autocast's cache of cast weights.
    return nullcontext() if precision == torch.float32 else torch.autocast(device.type, precision, cache_enabled=False)
