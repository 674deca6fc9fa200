"""The centred, orthonormal Fourier transform. Index ``N // 2`` is the origin of both the image and its k-space."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from kaleido.core.devices import upload

LARGEST_KEPT_RAMP = 2**18


def fft(x: Tensor, dims: Sequence[int], times: Tensor | float = 1) -> Tensor:
    """Take images ``x * times`` to k-space along ``dims``. A small ``times``, such as one for all frames, is free."""
    before, after = _centring(x, dims)
    kspace: Tensor = torch.fft.fftn(x * (times * before), dim=tuple(dims), norm="ortho")
    return kspace.mul_(after)


def ifft(x: Tensor, dims: Sequence[int]) -> Tensor:
    """Take k-space to images along ``dims``."""
    before, after = _centring(x, dims)
    image: Tensor = torch.fft.ifftn(x * before.conj(), dim=tuple(dims), norm="ortho")
    return image.mul_(after.conj())


def spatial_dims(encoded_axes: int) -> tuple[int, ...]:
    """The Fourier-encoded axes of a ``(..., T, H, W)`` tensor."""
    return tuple(range(-encoded_axes, 0))


def centred(size: int) -> Tensor:
    """Each index's distance from the origin, in float64 on the CPU."""
    return torch.arange(size, dtype=torch.float64) - size // 2


def phase_ramp(like: Tensor, turns: Sequence[Tensor], dims: Sequence[int]) -> Tensor:
    """The product of ``exp(2πi · turns)`` along each of ``dims``, ready to multiply ``like``."""
    dtype = torch.promote_types(like.dtype, torch.complex64)
    ramp = torch.ones((), dtype=dtype, device=like.device)
    for along, dim in zip(turns, dims, strict=True):
        trailing = like.ndim - 1 - dim % like.ndim
        ramp = ramp * upload(torch.exp(2j * math.pi * along), like.device, dtype).view(-1, *[1] * trailing)
    return ramp


def fourier_series(coefficients: Tensor, shape: Sequence[int], period: float = 1.0) -> Tensor:
    """Evaluate a few centred harmonics ``(N, *harmonics)`` on a grid ``(N, *shape)``, without a full-size FFT.

    The first harmonic repeats after ``period`` fields of view.
    """
    for size in shape:
        turns = torch.outer(centred(coefficients.shape[1]), centred(size)) / (size * period)
        waves = upload(torch.exp(2j * math.pi * turns), coefficients.device, coefficients.dtype)
        coefficients = coefficients.movedim(1, -1) @ waves
    return coefficients


def _centring(x: Tensor, dims: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Ramps that stand in for ``ifftshift`` and ``fftshift``, which would copy the data once for each axis."""
    sizes, last = tuple(x.shape[dim] for dim in dims), tuple(dim % x.ndim - x.ndim for dim in dims)
    make = _ramps if math.prod(sizes) <= LARGEST_KEPT_RAMP else _ramps.__wrapped__
    return make(sizes, last, x.dtype, x.device)


@lru_cache(maxsize=16)
@torch.inference_mode(False)  # or training could not use the ramps that a validation made
def _ramps(
    sizes: tuple[int, ...], dims: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, Tensor]:
    like = torch.empty([0] * -min(dims), dtype=dtype, device=device)
    before = [(centred(size) + size // 2) * (size // 2) / size for size in sizes]
    after = [centred(size) * (size // 2) / size for size in sizes]
    return phase_ramp(like, before, dims), phase_ramp(like, after, dims)
