"""A wrapper that runs any network on the kaleidoscope views of an image."""

from collections.abc import Mapping, Sequence
from itertools import product
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from kaleido.core.batch import Batch, Window
from kaleido.core.errors import UsageError
from kaleido.core.labels import IGNORE
from kaleido.networks.any_size import any_size_logits, map_logits, select_frames, training_loss, voxels_at_once
from kaleido.networks.blocks import crop_to, pad_to_multiple
from kaleido.networks.protocols import Budget, Reduce, Sizing, StepLoss
from kaleido.networks.views import factors_for, from_views, to_views


class Kaleidoscope(nn.Module):
    """Segment each view of an image with one 2D or 3D network, and interleave the results.

    Args:
        network: Turns ``(N, C, *size)`` into logits ``(N, classes, *size)``.
        factor: The step between a view's voxels, for all axes or for each.
        train_views: How many views of each image a training step draws. By default it uses them all.
    """

    def __init__(self, network: nn.Module, factor: int | Sequence[int], train_views: int | None = None) -> None:
        super().__init__()
        if train_views is not None and train_views < 1:
            raise UsageError(f"train_views must be at least 1, not {train_views}. Leave it out to use every view.")
        factors_for(factor, 3 if isinstance(factor, int) else len(factor))
        self.network = network
        self.factor: int | Sequence[int] | None = factor
        self.train_views = train_views
        self.steps = factor  # a subclass may record its own argument as ``factor``

    def forward(self, image: Tensor) -> Tensor:
        """Turn ``(B, C, *size)`` into logits ``(B, classes, *size)``."""
        logits = any_size_logits(self.network, (self._split(image),))
        return crop_to(from_views(logits, self.steps), image.shape[2:])

    def map_logits(self, inputs: tuple[Tensor, ...], reduce: Reduce, frames: Sequence[int] | None = None) -> Tensor:
        """See ``PredictsInPieces``. A few views are reduced at a time."""
        (image,) = inputs
        factors = factors_for(self.steps, image.ndim - 2)
        padded = pad_to_multiple(image, factors)
        views = to_views(padded, factors)
        places = ((sample, window) for sample in range(len(image)) for window in self._views(padded.shape[2:]))
        whole = None
        for group in views.split(max(1, voxels_at_once(image.device) // views[0, 0].numel())):
            reduced = map_logits(self.network, (group,), reduce)
            whole = reduced.new_empty(len(image), reduced.shape[1], *padded.shape[2:]) if whole is None else whole
            for view, (sample, window) in zip(reduced, places, strict=False):
                whole[sample][:, *window] = view
        assert whole is not None
        return select_frames(crop_to(whole, image.shape[2:]), frames)

    def preview(self, inputs: tuple[Tensor, ...]) -> Tensor:
        """See ``Previews``. They are the first and the last view's."""
        (image,) = inputs
        views = self._views(image.shape[2:])
        return any_size_logits(self.network, (torch.cat([image[:, :, *views[0]], image[:, :, *views[-1]]]),))

    def training_loss(self, batch: Batch, loss: StepLoss, progress: float = 0.0) -> Tensor:
        """See ``ComputesLoss``. For a voxel-wise loss the views stay apart, and ``train_views`` of them are enough."""
        if not loss.voxelwise:
            return loss(self(*batch.inputs), batch.target)
        views = self._views(batch.size)
        if self.train_views is None or self.train_views >= prod(factors_for(self.steps, len(batch.size))):
            image, target = self._split(batch.inputs[0]), self._split(batch.target[:, None], IGNORE)[:, 0]
        else:
            drawn = (torch.randperm(len(views), generator=batch.generator)[: self.train_views] for _ in batch.samples)
            image, target = batch.patches([[views[index] for index in own.tolist()] for own in drawn])
        return training_loss(self.network, Batch.of((image,), target, batch.generator), loss, progress)

    @staticmethod
    def sized(arguments: Mapping[str, Any], budget: Budget) -> Sizing:
        """See ``SizesItself``. The factor comes from the size, and the views in a step from what it can afford."""
        factor, taken = budget.factors(arguments["factor"]), arguments["train_views"]
        if factor is None:
            return Sizing({})
        views, words = prod(factors_for(factor, 3)), [f"kaleidoscope factor {factor}"]
        if budget.patches and taken is None:
            taken = max(int(budget.fraction * views), 1)
        if taken:
            words.append(f"{min(taken, views)} of each volume's {views} views in a step")
        return Sizing({"factor": factor, "train_views": taken}, min((taken or views) / views, 1), words)

    def _views(self, size: Sequence[int]) -> list[Window]:
        return list(product(*map(_equal_strides, size, factors_for(self.steps, len(size)))))

    def _split(self, image: Tensor, padding: float = 0) -> Tensor:
        factors = factors_for(self.steps, image.ndim - 2)
        return to_views(pad_to_multiple(image, factors, padding), factors)


def _equal_strides(length: int, step: int) -> list[slice]:
    """An axis's views, without the last voxel of those that have one more than the others."""
    count = max(length // step, 1)
    return [slice(start, start + count * step, step) for start in range(min(step, length))]
