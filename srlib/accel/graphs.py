"""CUDA graphs: a function's thousands of launches, recorded once and replayed as one."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

from srlib.errors import SrlibWarning

Work = Callable[..., dict[str, Tensor]]


class Graph:
    """Making it calls `work` once in earnest, and once more to record it.

    Later arguments keep these shapes, and each call overwrites the results of the one before.
    """

    def __init__(self, work: Work, arguments: Sequence[Tensor]) -> None:
        self.arguments = [argument.clone() for argument in arguments]
        self.graph, stream = torch.cuda.CUDAGraph(), _side_stream(arguments[0].device)
        torch.cuda.synchronize(arguments[0].device)
        try:
            with torch.cuda.stream(stream):
                work(*self.arguments)  # the libraries choose their kernels now, which they cannot do in a capture
                with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"), _refusing_waits():
                    self.results = work(*self.arguments)
        finally:
            torch.cuda.synchronize(arguments[0].device)

    def __call__(self, *arguments: Tensor) -> dict[str, Tensor]:
        for slot, argument in zip(self.arguments, arguments, strict=True):
            slot.copy_(argument)
        self.graph.replay()
        return self.results


def captured(work: Work, arguments: Sequence[Tensor]) -> Graph | None:
    """None if it cannot be recorded, or if the card has no room for that. The caller then goes on without."""
    try:
        return Graph(work, arguments)
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        warnings.warn(f"going on without a CUDA graph, which is slower: {cause}", SrlibWarning, stacklevel=1)
        return None


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all captures, since cuBLAS keeps a workspace for each stream that it has seen."""
    return torch.cuda.Stream(device)


@contextmanager
def _refusing_waits() -> Iterator[None]:
    """Torch then refuses a wait for the card before CUDA sees it. CUDA's own refusal leaves the process unsound."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that this mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
