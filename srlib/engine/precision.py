"""Which floating-point type each device computes in. Weights and optimisers always stay in float32."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from srlib.engine import gpu


def training_precision(device: torch.device) -> torch.dtype:
    """The type for mixed-precision training: a 16-bit one only where the hardware has it. Emulation is slower."""
    if device.type == "cpu":
        is_native = torch.cpu._is_avx512_bf16_supported() and torch.backends.cpu.get_cpu_capability() == "AVX512"
        return torch.bfloat16 if is_native else torch.float32
    if not gpu.is_fast(device):
        return torch.float32
    # Cards before compute capability 8, such as the T4, claim bfloat16 and only emulate it.
    return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16


def inference_precision(device: torch.device) -> torch.dtype:
    """Never bfloat16, whose 8 bits would show in an 8-bit picture."""
    return torch.float16 if gpu.is_fast(device) else torch.float32


def mixed(device: torch.device, precision: torch.dtype) -> AbstractContextManager[Any]:
    # A CUDA graph cannot hold autocast's cache of cast weights.
    return nullcontext() if precision == torch.float32 else torch.autocast(device.type, precision, cache_enabled=False)
