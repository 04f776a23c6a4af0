"""Whitening for Muon: a step that is even over a layer's inputs, as Muon's own is over its outputs.

Neighbouring pixels are nearly equal, and so are many channels. A plain step therefore changes mostly the brightness,
and the finer directions wait. Here the gradient G becomes P·orthogonalise(P·G), where P damps the strong directions.
As in Shampoo, P is a root of the gradients' covariance, with one factor for the channels and one for a filter's taps.
"""

import torch
from torch import Tensor

POWER, DAMPING, MEMORY = 0.35, 3e-3, 0.95
RENEWED_EVERY = 50


def is_renewed_after(steps_done: int) -> bool:
    """The roots are dear, and after the first steps they change slowly."""
    return steps_done % RENEWED_EVERY == 0 or steps_done in (1, 2, 4, 8, 16)


class Whitening:
    """For a batch of filters of one shape: N × outputs × channels × any taps."""

    def __init__(self, filters: Tensor) -> None:
        count, outputs, channels = filters.shape[:3]
        self.shape = (count, outputs, channels, filters[0, 0, 0].numel())
        self.roots = [torch.eye(size).to(filters).repeat(count, 1, 1) for size in self.shape[2:]]
        self.covariances = [torch.zeros_like(root) for root in self.roots]

    def observe(self, gradients: Tensor) -> None:
        """Each step counts alike, however large its gradient."""
        gradients = with_norms(gradients.reshape(self.shape), 1.0)
        by_channel, by_tap = gradients.transpose(1, 2).flatten(2), gradients.flatten(1, 2).mT
        for covariance, rows in zip(self.covariances, (by_channel, by_tap), strict=True):
            covariance.baddbmm_(rows, rows.mT, beta=MEMORY, alpha=1 - MEMORY)

    def renew(self) -> None:
        for root, covariance in zip(self.roots, self.covariances, strict=True):
            finite = covariance.cpu().double().nan_to_num(0, 0, 0)  # a run may diverge
            variances, directions = torch.linalg.eigh(finite)
            relative = variances.clamp(min=0) / (variances.mean(dim=1, keepdim=True) + 1e-30)
            root.copy_(directions * (relative[:, None] + DAMPING) ** -POWER @ directions.mT)

    def __call__(self, matrices: Tensor) -> Tensor:
        of_channels, of_taps = self.roots
        whitened = torch.einsum("nij,nojt,nts->nois", of_channels, matrices.reshape(self.shape), of_taps)
        return whitened.reshape(matrices.shape)


def with_norms(batch: Tensor, norms: Tensor | float) -> Tensor:
    return batch * (norms / (norms_of(batch) + 1e-20))


def norms_of(batch: Tensor) -> Tensor:
    return torch.linalg.vector_norm(batch, dim=tuple(range(1, batch.ndim)), keepdim=True)
