"""The smooth phase that field inhomogeneity gives an image, and that a magnitude image has lost."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from kaleido.core.devices import upload
from kaleido.core.errors import UsageError
from kaleido.physics.fourier import centred, fourier_series, spatial_dims
from kaleido.physics.normalise import standardised


class PhaseModel(ABC):
    """A distribution of phase maps."""

    @abstractmethod
    def __call__(self, batch: int, shape: Sequence[int], generator: torch.Generator, device: torch.device) -> Tensor:
        """Float32 radians ``(batch, *shape)`` on ``device``, for a 2D or 3D ``shape``. ``generator`` is on the CPU."""


class PaperPhase(PhaseModel):
    """The DiSK authors' field: the angle of the inverse FFT of N(4, 0.5) noise under a narrow Gaussian window.

    It is nearly flat in the middle of the image and turns towards the edges.
    """

    def __call__(self, batch: int, shape: Sequence[int], generator: torch.Generator, device: torch.device) -> Tensor:
        window = _window(max(1, round(shape[-2] / 200)), len(shape))
        noise = 4 + 0.5 * torch.randn(batch, *window.shape, generator=generator)
        return fourier_series(upload(noise * window, device, torch.complex64), shape).angle()


class SmoothPhase(PhaseModel):
    """Scanner-like fields: a random offset plus ramps and bumps, which may wrap several times across the image.

    Args:
        strength: The largest standard deviation over the image, in radians. Each field draws its own, from a quarter
            of this upwards.
        weak_share: The share of samples that get the paper's weak field instead. Train with 0.5 to cover both.
    """

    def __init__(self, strength: float = 2.0, weak_share: float = 0.0) -> None:
        if not 0 <= strength < math.inf:
            raise UsageError(f"The phase's strength is in radians and must be 0 or more, not {strength}.")
        if not 0 <= weak_share <= 1:
            raise UsageError(f"weak_share must be from 0 to 1, not {weak_share}.")
        self.strength = strength
        self.weak_share = weak_share

    def __call__(self, batch: int, shape: Sequence[int], generator: torch.Generator, device: torch.device) -> Tensor:
        window = _window(1.5, len(shape))
        harmonics = window * torch.randn(batch, *window.shape, dtype=torch.complex64, generator=generator)
        amount, offset, choice = torch.rand(3, batch, *[1] * len(shape), generator=generator)
        is_weak = choice < self.weak_share
        if is_weak.all():
            return PaperPhase()(batch, shape, generator, device)
        # A long period, so that opposite edges differ.
        field = standardised(fourier_series(upload(harmonics, device), shape, period=3).real, spatial_dims(len(shape)))
        field.mul_(upload(self.strength * (0.25 + 0.75 * amount), device)).add_(upload(2 * math.pi * offset, device))
        if not is_weak.any():
            return field
        return torch.where(upload(is_weak, device), PaperPhase()(batch, shape, generator, device), field)


def _window(sigma: float, dimensions: int) -> Tensor:
    """A Gaussian over centred harmonics, out to where it is negligible."""
    axis = centred(2 * math.ceil(5 * sigma) + 1).float()
    squared_radius = torch.stack(torch.meshgrid([axis] * dimensions, indexing="ij")).square().sum(0)
    return torch.exp(-squared_radius / (2 * sigma**2))
