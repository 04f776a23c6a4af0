"""Fixed filters as modules: Sobel's edge maps, and the bicubic baseline of every table."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from srlib.data.resize import SCALE, cubic

SOBEL_KERNELS = (
    ((-1, -2, -1), (0, 0, 0), (1, 2, 1)),
    ((-1, 0, 1), (-2, 0, 2), (-1, 0, 1)),
    ((-2, -1, 0), (-1, 0, 1), (0, 1, 2)),
    ((0, 1, 2), (-1, 0, 1), (-2, -1, 0)),
)


class Sobel(nn.Module):
    """Edge maps that cycle through four fixed kernels, each map with a trained gain and bias."""

    kernels: Tensor

    def __init__(self, outputs: int) -> None:
        super().__init__()
        kernels = torch.tensor([SOBEL_KERNELS[i % 4] for i in range(outputs)], dtype=torch.float32)
        self.register_buffer("kernels", kernels[:, None], persistent=False)
        self.gain = nn.Parameter(torch.ones(outputs))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, image: Tensor) -> Tensor:
        # Every input channel gets the same kernel, so they can be summed first.
        weight = self.kernels * self.gain[:, None, None, None]
        return F.conv2d(image.sum(dim=1, keepdim=True), weight, self.bias, padding=1)


class Bicubic(nn.Module):
    """MATLAB's bicubic enlargement (a = −0.5, symmetric padding, height first), of any number of channels.

    Torch's own has a = −0.75 and scores 0.2 dB more on Set5, so it is not the baseline that papers print.
    """

    taps: Tensor

    def __init__(self) -> None:
        super().__init__()
        phases = (np.arange(SCALE) + 0.5) / SCALE - 0.5
        taps = torch.tensor(cubic(np.arange(-2, 3)[:, None] - phases), dtype=torch.float32)
        self.register_buffer("taps", taps, persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        # MATLAB rounds an 8-bit image after each pass. Finer pixels keep their precision.
        levels = image * 255
        is_8_bit = ((levels - levels.round()).abs() < 1e-3).flatten(1).all(dim=1)[:, None, None, None]
        levels = torch.where(is_8_bit, levels.round(), levels)
        for _ in ("height", "width"):
            levels = self._widen(levels.mT)
            levels = torch.where(is_8_bit, (levels + 0.5).floor().clamp(0, 255), levels)
        return levels / 255

    def _widen(self, image: Tensor) -> Tensor:
        columns = torch.as_tensor(np.pad(np.arange(image.shape[-1]), 2, "symmetric"), device=image.device)
        return (image[..., columns].unfold(-1, 5, 1).contiguous() @ self.taps).flatten(-2)
