"""View sharing: images of a cine's frames that borrow the lines of the frames around them."""

import torch
from torch import Tensor

from kaleido.physics.coils import estimate_sensitivities, root_sum_of_squares
from kaleido.physics.fourier import ifft
from kaleido.physics.normalise import acquired, central_sum, check_fit, check_signal, time_average

WINDOWS = ((0.12, 0.03), (0.04, 0.03), (0.012, 0.05))
"""Each view's σ as a share of the cycle, and the weight with which it falls back on the wider view before it."""

CHANNELS = 2 + len(WINDOWS)
"""The real and imaginary parts of the time-averaged image, then a view for each window."""

_PLANE = (-2, -1)
_TINY = 1e-12


class SharedViews:
    """The views of k-space ``(B, coils, T, H, W)`` with the mask ``(B, T, H)``, free of its scale, phase and coils."""

    def __init__(self, kspace: Tensor, mask: Tensor) -> None:
        lines = _by_line(kspace, mask)
        average = time_average(lines.transpose(1, 3), mask)
        peak = average.abs().amax((1, 2, 3), keepdim=True)
        check_signal(peak)
        peak = torch.where(peak > 0, peak, 1)

        images = ifft(average / peak, _PLANE)
        lacks_centre = ~mask[:, :, mask.shape[2] // 2].any(1)
        images = images + _column_means(images) * lacks_centre.view(-1, 1, 1, 1)
        combination = estimate_sensitivities(images, _PLANE).conj()
        still = (images * combination).sum(1, keepdim=True)
        level = _tissue_level(still.abs())

        self._mask = mask
        self._lines = torch.view_as_real(lines)
        self._still = still / level
        self._combination = combination / (peak * level)

    def __call__(self, frames: Tensor) -> Tensor:
        """Float32 images ``(B, F, CHANNELS, H, W)`` of the frames numbered in ``(B, F)``."""
        with torch.autocast(frames.device.type, enabled=False):
            lines = _change_weights(self._mask, frames) @ self._lines.flatten(3)
        lines = torch.view_as_complex(lines.unflatten(3, self._lines.shape[3:])).permute(0, 2, 3, 1, 4)
        change = (ifft(lines, _PLANE) * self._combination[:, None]).real.sum(2).unflatten(1, (-1, len(WINDOWS)))
        still = self._still[:, None].expand(-1, frames.shape[1], -1, -1, -1)
        return torch.cat([still.real, still.imag, still.real + change], dim=2)


def _by_line(kspace: Tensor, mask: Tensor) -> Tensor:
    """Zero-filled complex64 ``(B, H, T, coils, W)``, in which each line's frames lie together. Reads no other line."""
    check_fit(kspace, mask)
    if not mask.is_cpu:  # a GPU would wait for the number of lines
        return acquired(kspace, mask).transpose(1, 3).contiguous()
    kspace, kept = kspace.transpose(1, 3), mask.mT.nonzero(as_tuple=True)
    lines = kspace.new_zeros(kspace.shape, dtype=torch.complex64)
    lines[kept] = kspace[kept].to(lines)
    return lines


def _change_weights(mask: Tensor, frames: Tensor) -> Tensor:
    """Weights ``(B, H, F · views, T)`` that turn a line's samples into each view's difference from the time average.

    A line and its mirror image say the same about a real image, so they share one total weight. Taking the real part
    later gives each half of their sum, which the factor 2 makes up for.
    """
    _, count, lines = mask.shape
    mirror = (2 * (lines // 2) - torch.arange(lines, device=mask.device)) % lines
    sampled = mask.transpose(1, 2)[:, :, None].float()
    lag = (torch.arange(count, device=mask.device) - frames[:, None, :, None]) / count
    lag = lag - lag.round()  # the cycle repeats

    views, view = [], torch.zeros((), device=mask.device)
    for sigma, fallback in WINDOWS:
        near = sampled * torch.exp(-(lag / sigma).square().clamp(max=40) / 2)  # denormal numbers are slow
        total = near.sum(3, keepdim=True)
        view = (2 * near + fallback * view) / (total + total[:, mirror] + fallback)
        views.append(view)
    weights = torch.stack(views, dim=3).flatten(2, 3)
    return weights - weights.sum(3, keepdim=True) * sampled / sampled.sum(3, keepdim=True).clamp(min=1)


def _column_means(images: Tensor) -> Tensor:
    """A guess ``(B, coils, 1, W)`` at what the centre line would have added to ``(B, coils, H, W)`` images.

    Without it dark tissue is negative, and removing the phase would turn it bright. Intensities cannot be negative, so
    a column's mean is about as large as its deviation.
    """
    direction = central_sum(images)
    deviation = root_sum_of_squares(images).square().mean(-2, keepdim=True).sqrt()
    return deviation * direction / root_sum_of_squares(direction).clamp(min=_TINY)


def _tissue_level(magnitude: Tensor) -> Tensor:
    """The mean intensity weighted by intensity, which the air in a wide field of view does not lower."""
    total = magnitude.sum(_PLANE, keepdim=True)
    return torch.where(total > 0, magnitude.square().sum(_PLANE, keepdim=True) / total, 1)
