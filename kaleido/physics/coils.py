"""Receive coils: simulating their sensitivities, and estimating them to combine the coils again."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from kaleido.core.devices import upload
from kaleido.physics.fourier import centred, fft, ifft, spatial_dims
from kaleido.physics.normalise import acquired, rescaled, time_average

SMOOTHING = 4.0
"""σ, in pixels, of the blur that leaves a coil's sensitivity and the image's phase but little anatomy."""


def simulate_sensitivities(
    batch: int, coils: int, shape: Sequence[int], generator: torch.Generator, device: torch.device
) -> Tensor:
    """Complex ``(batch, coils, *shape)`` maps of loops on a ring around the image, turned at random.

    Their root sum of squares is 1, since a magnitude image already carries the shading of the coils that acquired it.
    """
    turn = torch.rand(batch, 1, generator=generator)
    jitter, height, offset = torch.rand(3, batch, coils, generator=generator)
    angle = 2 * math.pi * (turn + (torch.arange(coils) + 0.5 * jitter) / coils)
    position = (height - 0.5, 0.75 * angle.sin(), 0.75 * angle.cos())[-len(shape) :]  # in fields of view
    each_coil = (batch, coils, *[1] * len(shape))

    grid = torch.meshgrid([upload(centred(size) / size, device, torch.float32) for size in shape], indexing="ij")
    squared_distance = torch.zeros((), device=device)
    for pixel, coil in zip(grid, position, strict=True):
        squared_distance = squared_distance + (pixel - upload(coil.view(each_coil), device)).square()
    magnitude = (squared_distance + 0.3**2) ** -1.5  # on the axis of a loop of radius 0.3
    phase = 2 * math.pi * upload(offset.view(each_coil), device) + math.pi * squared_distance.sqrt()
    return torch.polar(magnitude / magnitude.square().sum(1, keepdim=True).sqrt(), phase)


def estimate_sensitivities(images: Tensor, dims: Sequence[int]) -> Tensor:
    """Maps of unit root sum of squares from ``(B, coils, ...)`` images, with the image's own smooth phase in them."""
    for dim in dims:
        position = torch.arange(images.shape[dim], device=images.device)
        blur = torch.exp(-((position[:, None] - position) / SMOOTHING).square().clamp(max=60) / 2)
        images = (images.movedim(dim, -1) @ blur.to(images.dtype)).movedim(-1, dim)
    return images / root_sum_of_squares(images).clamp(min=1e-20)


def root_sum_of_squares(images: Tensor) -> Tensor:
    """The magnitude ``(B, 1, ...)`` of complex ``(B, coils, ...)`` images."""
    return images.real.square().addcmul_(images.imag, images.imag).sum(1, keepdim=True).sqrt_()


def combine_coils(kspace: Tensor, mask: Tensor, encoded_axes: int = 2) -> Tensor:
    """The ``(B, T, H, W)`` k-space of one evenly sensitive coil, on the same mask. A single coil is kept as it is."""
    if kspace.shape[1] == 1:
        return kspace[:, 0]
    dims = spatial_dims(encoded_axes)
    reference = kspace = acquired(kspace, mask)
    if encoded_axes == 2:
        # Weighting by a sensitivity mixes neighbouring lines, so the missing ones need a fair value first.
        reference = time_average(kspace, mask)[:, :, None]
        kspace = torch.where(mask[:, None, :, :, None], kspace, reference)
    sensitivities = estimate_sensitivities(ifft(rescaled(reference), dims), dims)
    return fft((ifft(kspace, dims) * sensitivities.conj()).sum(1), dims) * mask[..., None]
