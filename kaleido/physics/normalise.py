"""Take out of k-space what the scanner sets arbitrarily: its scale, its global phase and its unacquired values."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kaleido.core.devices import upload
from kaleido.core.errors import DataError
from kaleido.physics.fourier import centred, ifft

TYPICAL_MAGNITUDE = 0.075
"""``(mean √|k|)²`` of the acquired samples, after normalising."""


def acquired(kspace: Tensor, mask: Tensor) -> Tensor:
    """A complex64 copy of ``(B, coils, T, H, W)`` k-space, with zero wherever the ``(B, T, H)`` mask is false."""
    check_fit(kspace, mask)
    return torch.where(mask[:, None, :, :, None], kspace.to(torch.complex64), 0)


def check_fit(kspace: Tensor, mask: Tensor) -> None:
    """Refuse anything but complex k-space and a bool mask of its lines."""
    if kspace.ndim != 5 or not kspace.is_complex():
        raise DataError(
            f"k-space must be complex (batch, coil, frame, line, readout), not {kspace.dtype} {tuple(kspace.shape)}."
        )
    expected = (len(kspace), *kspace.shape[2:4])
    if mask.shape != expected or mask.dtype != torch.bool:
        raise DataError(
            f"The mask is {mask.dtype} {tuple(mask.shape)}, which does not fit k-space of {tuple(kspace.shape)}. "
            f"Give one bool for each (batch, frame, line): {expected}."
        )


def check_signal(scale: Tensor) -> None:
    """Refuse a batch whose samples' ``scale`` shows broken values or no signal. One blank slice of a stack passes."""
    if torch.is_grad_enabled() and not scale.is_cpu:
        return  # a GPU would wait, and training checks its losses
    largest = scale.max()
    if not largest.isfinite():
        raise DataError("The acquired k-space holds NaN or infinity. Set the mask to false on those lines.")
    if largest == 0:
        raise DataError("The acquired k-space is all zero. Check that the mask marks the lines that hold data.")


def rescaled(kspace: Tensor) -> Tensor:
    """Divide each sample by its peak, so that squares neither overflow nor vanish at any scanner's scale."""
    parts, dims = torch.view_as_real(kspace), tuple(range(1, kspace.ndim + 1))
    peak = torch.maximum(parts.amax(dims), -parts.amin(dims))
    check_signal(peak)
    return kspace * torch.where(peak > 0, 1 / peak, 1).view(-1, *[1] * (kspace.ndim - 1))


def standardised(x: Tensor, dims: Sequence[int], flat: float = 0.0) -> Tensor:
    """Real ``x`` at mean 0 and deviation 1 over ``dims``. A deviation under ``flat`` times the mean stays small."""
    mean = x.mean(tuple(dims), keepdim=True)
    x = x - mean
    deviation = x.square().mean(tuple(dims), keepdim=True).sqrt()  # std_mean takes ten times as long on a CPU
    return x / (deviation + flat * mean).clamp(min=1e-12)


def time_average(kspace: Tensor, mask: Tensor) -> Tensor:
    """Each line's mean over the frames that acquired it, ``(B, coils, H, W)``, from zero-filled k-space."""
    return kspace.sum(2) / mask.sum(1).clamp(min=1)[:, None, :, None]


def central_sum(images: Tensor) -> Tensor:
    """Sum ``(..., H, W)`` images to ``(..., 1, 1)``, with weights that fade away from the middle.

    A body is brighter than the air around it, so this keeps the image's phase even without the centre line.
    """
    for dim in (-2, -1):
        size = images.shape[dim]
        weights = upload(torch.exp(-(centred(size) / (0.175 * size)).square() / 2), images.device, torch.float32)
        images = (images.movedim(dim, -1) * weights).sum(-1, keepdim=True).movedim(-1, dim)
    return images


def normalise(kspace: Tensor, mask: Tensor) -> Tensor:
    """Zero the unacquired lines of ``(B, coils, T, H, W)`` k-space, and give each sample one scale and global phase.

    Neither relies on the centre line, which a high acceleration often misses.
    """
    kspace = acquired(kspace, mask)
    roots = torch.zeros(mask.shape, device=kspace.device)
    lines = mask if mask.is_cpu else slice(None)  # a GPU would wait for their number, and the others are zero
    roots[lines] = kspace.movedim(1, 3)[lines].abs().sqrt().mean((-2, -1))
    scale = (roots.sum((1, 2)) / mask.sum((1, 2)).clamp(min=1)).square() / TYPICAL_MAGNITUDE
    check_signal(scale)
    scale = torch.where(scale > 0, scale, 1).view(-1, 1, 1, 1)
    phase = central_sum(ifft(time_average(kspace, mask) / scale, (-2, -1))).sum(1, keepdim=True).angle()
    return kspace.mul_(torch.polar(1 / scale, -phase)[..., None])
