"""Keeping the allocator out of the way, and finding how much memory a network needs."""

import ctypes
import gc
import platform
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_users = 0


@contextmanager
def reusing_memory(largest: int = 2**31 - 1) -> Iterator[None]:
    """Keep freed blocks of up to `largest` bytes for reuse, until the end of the block.

    glibc hands large blocks back to the system, and each step then pays a page fault for every 4 KB again.
    """
    global _users
    if _GLIBC and not _users:
        _GLIBC.mallopt(M_MMAP_THRESHOLD, largest)
        _GLIBC.mallopt(M_TRIM_THRESHOLD, -1)
    _users += 1
    try:
        yield
    finally:
        _users -= 1
        if _GLIBC and not _users:  # the limits that glibc's own tuning rises to
            _GLIBC.mallopt(M_MMAP_THRESHOLD, 2**25)
            _GLIBC.mallopt(M_TRIM_THRESHOLD, 2**26)


def release_memory() -> None:
    """Hand back the freed blocks that `reusing_memory` has kept."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def release_card_memory() -> None:
    """Torch keeps what it has freed on a card, where no other process can have it."""
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


def peak_bytes(network: nn.Module, image: Tensor) -> int:
    """The most that a forward pass's tensors hold at one time."""
    weights = {tensor.untyped_storage().data_ptr() for tensor in (*network.parameters(), *network.buffers())}
    live: dict[int, int] = {}
    peak = 0

    class Counting(TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            nonlocal peak
            result = function(*args, **(kwargs or {}))
            if isinstance(result, Tensor) and result.layout == torch.strided:
                storage = result.untyped_storage()
                if (address := storage.data_ptr()) not in live and address not in weights:
                    live[address] = storage.nbytes()
                    weakref.finalize(storage, live.pop, address, None)
                    peak = max(peak, sum(live.values()))
            return result

    with Counting():
        network(image)
    return peak
