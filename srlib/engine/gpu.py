"""The switch for the GPU's fast path, and its main part: a whole training step as one CUDA graph.

It has not yet run on a GPU, so it is off unless SRLIB_GPU_FAST=1. `benchmarks/gpu.py` compares it with the plain one.
"""

import os
from collections.abc import Callable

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
