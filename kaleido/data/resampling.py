"""Changing the voxel size of images and label maps while keeping their field of view."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_VOTES_AT_ONCE = 2**16


def resize_image(image: Tensor, size: Sequence[int]) -> Tensor:
    """Interpolate ``(N, C, D, H, W)`` linearly to ``size``."""
    if image.shape[2:] == tuple(size):
        return image
    return F.interpolate(image, tuple(size), mode="trilinear")


class _Between(NamedTuple):
    """Along one axis, the old voxel before each new one, and the weight of the old voxel after that."""

    before: Tensor
    weight: Tensor

    @classmethod
    def of(cls, old: int, new: int, device: torch.device) -> "_Between":
        positions = ((torch.arange(new, device=device) + 0.5) * (old / new) - 0.5).clamp(0, old - 1)
        return cls(positions.long(), positions.frac())


def resize_labels(labels: Tensor, size: Sequence[int], probabilities: Tensor | None = None) -> Tensor:
    """Bring ``(N, D, H, W)`` labels to ``size``. A voxel gets the label whose mask interpolates highest there.

    Nearest-neighbour sampling would leave steps on every surface, which thin structures pay for in Dice. Only voxels
    on a border between labels need the interpolation, and they are few. The labels' ``(N, classes, D, H, W)``
    ``probabilities`` take the masks' place, and put a border between the old voxels where the network saw it.
    """
    changed = {
        axis: _Between.of(labels.shape[axis], length, labels.device)
        for axis, length in enumerate(size, start=1)
        if length != labels.shape[axis]
    }
    if not changed:
        return labels
    resized, on_border = labels.contiguous(), torch.zeros(labels.shape, dtype=torch.bool, device=labels.device)
    for axis in reversed(changed):
        old, inner = resized.movedim(axis, 0), on_border.movedim(axis, 0)
        inner[:-1] |= inner[1:] | (old[:-1] != old[1:])
        resized, on_border = (tensor.index_select(axis, changed[axis].before) for tensor in (resized, on_border))
    for voxels in on_border.nonzero().split(_VOTES_AT_ONCE):
        resized[*voxels.T] = _vote(labels, voxels.T, changed, probabilities)
    return resized


def _vote(labels: Tensor, voxels: Tensor, changed: dict[int, _Between], probabilities: Tensor | None) -> Tensor:
    """The label with the most weight among the old voxels around each of the ``(4, n)`` new ones. Ties go low."""
    index, weights = list(voxels[:, None]), torch.ones(1, voxels.shape[1], device=labels.device)
    for axis, between in changed.items():
        before, weight = between.before[voxels[axis]], between.weight[voxels[axis]]
        after = (before + 1).clamp_max(labels.shape[axis] - 1)
        index[axis] = torch.stack([before, after]).view(2, *[1] * (weights.ndim - 1), len(before))
        weights = torch.stack([weights * (1 - weight), weights * weight])
    if probabilities is not None:
        weighted = probabilities.movedim(1, -1)[*index] * weights[..., None]
        return weighted.flatten(0, -3).sum(dim=0).argmax(dim=1).to(labels.dtype)
    corners, weights = labels[*index].flatten(0, -2), weights.flatten(0, -2)
    totals = torch.zeros_like(weights)
    for corner, weight in zip(corners, weights, strict=True):
        totals.addcmul_(corners == corner, weight)
    return corners.where(totals == totals.amax(dim=0), corners.amax(dim=0)).amin(dim=0)
