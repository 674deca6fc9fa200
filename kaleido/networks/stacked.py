"""KAN3D with its views stacked as channels."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn

from kaleido.core.batch import Batch, Windows
from kaleido.core.devices import WEIGHT_UNIT, draw_by_weight, upload
from kaleido.core.errors import UsageError
from kaleido.core.labels import IGNORE
from kaleido.networks.any_size import select_frames, voxels_at_once
from kaleido.networks.blocks import crop_to, pad_to_multiple
from kaleido.networks.can3d import CAN3D, DILATIONS, WIDTHS, Head, check_volume
from kaleido.networks.protocols import Budget, Reduce, Sizing, StepLoss
from kaleido.networks.views import factors_for, from_views, to_views

CoarseMaps = tuple[Tensor, Tensor, Tensor]
"""On the views' grid: the views ``(B, C, views, d, h, w)``, and CAN3D's features and logits."""


def stack_views(image: Tensor, factors: Sequence[int], padding: float = 0) -> Tensor:
    """Turn ``(B, C, D, H, W)`` of any size into ``(B, C, views, d, h, w)``."""
    views = to_views(pad_to_multiple(image, factors, padding), factors)
    return rearrange(views, "(b view) c d h w -> b c view d h w", b=len(image))


class StackedViews(nn.Module):
    """Runs on the views' coarse grid, and has logits for every voxel. They are the sum of three terms.

    CAN3D's own logits are shared by all views, and so learn from every voxel. A head for each view says where in the
    coarse cell a boundary lies. The voxel's intensity, times a slope that the features give for each class, lets a
    structure thinner than a cell follow the image from the first steps.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        factors: Sequence[int],
        widths: Sequence[int],
        dilations: Sequence[int],
        dropout: float,
    ) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.factors = factors
        self.network = CAN3D(num_classes, prod(factors) * in_channels, widths, dilations, dropout)
        self.view_head = Head(widths[0], num_classes * prod(factors))
        self.slope_head = Head(widths[0], in_channels * num_classes, classes_last=True)
        for parameter in (*self.view_head.parameters(), *self.slope_head.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, image: Tensor, context: Tensor | None = None) -> CoarseMaps:
        views = stack_views(image, self.factors)
        return views, *self.network.features_and_logits(views.flatten(1, 2), context)

    def logits(self, maps: CoarseMaps, size: Sequence[int]) -> Tensor:
        """``(B, classes, *size)``."""
        return crop_to(from_views(self._as_views(self._view_logits(*maps)), self.factors), size)

    def map_logits(self, maps: CoarseMaps, reduce: Reduce, size: Sequence[int]) -> Tensor:
        """``reduce`` of ``logits``, which exist for one slab at a time."""
        views = maps[0]
        depth = max(1, voxels_at_once(views.device) // views[:, 0, :, 0].numel())
        whole, thickness = None, depth * self.factors[0]
        for index, slab in enumerate(zip(*(tensor.split(depth, dim=-3) for tensor in maps), strict=True)):
            reduced = crop_to(from_views(self._as_views(reduce(self._view_logits(*slab))), self.factors), size[1:])
            whole = reduced.new_empty(*reduced.shape[:2], *size) if whole is None else whole
            whole[:, :, index * thickness : (index + 1) * thickness] = reduced[:, :, : size[0] - index * thickness]
        assert whole is not None
        return whole

    def loss(self, maps: CoarseMaps, target: Tensor, loss: StepLoss) -> Tensor:
        """For a voxel-wise loss the views stay apart, one after another along the depth."""
        if not loss.voxelwise:
            return loss(self.logits(maps, target.shape[1:]), target)
        stacked_target = stack_views(target[:, None], self.factors, IGNORE).flatten(1, 3)
        return loss(self._view_logits(*maps).flatten(2, 3), stacked_target)

    def _view_logits(self, views: Tensor, features: Tensor, shared: Tensor) -> Tensor:
        """Logits ``(B, classes, views, d, h, w)``."""
        logits: Tensor = self.view_head(features).unflatten(1, (self.num_classes, -1)) + shared[:, :, None]
        slopes = self.slope_head(features).split(self.num_classes, dim=1)
        for slope, intensity in zip(slopes, views.to(logits.dtype).unbind(1), strict=True):
            logits.addcmul_(slope[:, :, None], intensity[:, None])
        return logits

    @staticmethod
    def _as_views(stacked: Tensor) -> Tensor:
        return rearrange(stacked, "b c view d h w -> (b view) c d h w")


class Context(nn.Module):
    """A CAN3D on the eight stacked views of an overview, which is every ``steps``-th voxel of a volume.

    Attributes:
        overview: That window.
        cell: The voxels of the volume under one of the CAN3D's features.
    """

    def __init__(self, network: CAN3D, steps: Sequence[int], out_channels: int) -> None:
        super().__init__()
        self.network = network
        self.feedback = nn.Conv3d(network.num_classes, network.widths[0], 1, bias=False)
        self.join = nn.ConvTranspose3d(network.widths[0], out_channels, 2, 2, bias=False)
        self.overview = tuple(slice(None, None, step) for step in steps)
        self.cell = [2 * step for step in steps]

    def forward(self, overview: Tensor, crops: Sequence[Windows] = ()) -> tuple[Tensor, Tensor]:
        """Features on the overview's grid, of each sample's ``crops`` if given, and logits for every cell."""
        features, logits = self.network.features_and_logits(stack_views(overview, (2, 2, 2)).flatten(1, 2))
        features = features + self.feedback(logits.softmax(dim=1))
        return self.join(features_under(features, self.cell, crops) if crops else features), logits


DEFAULT_FACTOR = 2
CROP_SIZE = (16, 32, 32)
MAX_CROPS = 64
LARGEST_WHOLE = 2**18
"""The voxels of a volume beyond which a second network gives the context."""

WHOLE_WIDTHS, CROP_WIDTHS = (32, 64, 96, 128), (32, 64)


class StackedKAN3D(nn.Module):
    """One wide CAN3D that sees every view at once, as channels.

    On whole volumes it is deep enough to gather its own context. With ``train_crops`` it is shallow, and a second CAN3D
    on one coarse view tells it where it is. Then it trains on small crops around the structures, which teach thin ones
    fastest, and still predicts a whole volume in one pass.

    Args:
        num_classes: The structures and the background.
        in_channels: The image's channels.
        factor: The step between a view's voxels, for all axes or for each. By default 2.
        train_crops: How many crops of each volume a training step takes. By default it takes the whole volume.
        crop_size: Of those crops, in voxels.
        widths: The channels at each level. By default (32, 64, 96, 128), or with ``train_crops`` (32, 64).
        context_widths: The same for the second CAN3D.
        dilations: One for each block of the coarsest level, which with ``train_crops`` is the second CAN3D's.
        dropout: The probability of dropping a feature between blocks, in training.
    """

    def __init__(
        self,
        num_classes: int = 11,
        in_channels: int = 1,
        factor: int | Sequence[int] | None = None,
        train_crops: int | None = None,
        crop_size: Sequence[int] = CROP_SIZE,
        widths: Sequence[int] | None = None,
        context_widths: Sequence[int] = WIDTHS,
        dilations: Sequence[int] = DILATIONS,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if len(crop_size) != 3 or min(crop_size) < 1 or (train_crops is not None and train_crops < 1):
            raise UsageError(
                f"Give a crop_size of three positive lengths and train_crops of at least 1, not {crop_size} and "
                f"{train_crops}. For whole volumes, leave train_crops out, and give fit --adapt.parts false."
            )
        self.num_classes = num_classes
        self.in_channels = in_channels
        self.factor = factor
        self.train_crops = train_crops
        self.crop_size = crop_size
        self.widths = widths
        self.context_widths = context_widths
        self.dilations = dilations
        self.dropout = dropout

        factors = factors_for(DEFAULT_FACTOR if factor is None else factor, 3)
        self.context: Context | None = None
        if train_crops is None:
            self.detail = StackedViews(num_classes, in_channels, factors, widths or WHOLE_WIDTHS, dilations, dropout)
        else:
            widths = widths or CROP_WIDTHS
            self.detail = StackedViews(num_classes, in_channels, factors, widths, (1, 1), dropout)
            coarsest_steps = [step * 2 ** (len(widths) - 1) for step in factors]
            network = CAN3D(num_classes, 8 * in_channels, context_widths, dilations, dropout)
            self.context = Context(network, coarsest_steps, widths[-1])

    def forward(self, image: Tensor) -> Tensor:
        """Turn ``(B, in_channels, D, H, W)`` into logits ``(B, num_classes, D, H, W)``."""
        return self.detail.logits(self._maps(image), image.shape[2:])

    def map_logits(self, inputs: tuple[Tensor, ...], reduce: Reduce, frames: Sequence[int] | None = None) -> Tensor:
        """See ``PredictsInPieces``."""
        (image,) = inputs
        return select_frames(self.detail.map_logits(self._maps(image), reduce, image.shape[2:]), frames)

    def preview(self, inputs: tuple[Tensor, ...]) -> Tensor:
        """See ``Previews``. They are the context's logits, if there is one."""
        (image,) = inputs
        logits: Tensor = self(image) if self.context is None else self.context(image[:, :, *self.context.overview])[1]
        return logits

    def training_loss(self, batch: Batch, loss: StepLoss, progress: float = 0.0) -> Tensor:
        """See ``ComputesLoss``. The context has a loss of its own, so that it learns from the whole volume."""
        if self.context is None or self.train_crops is None:
            return self.detail.loss(self._maps(batch.inputs[0]), batch.target, loss)
        overviews, classes = batch.patches([[self.context.overview]] * len(batch))
        cells = classes[:, ::2, ::2, ::2]
        structures = cells.masked_fill((cells >= self.num_classes) & (cells != IGNORE), 0)
        crops = draw_crops(structures, self.context.cell, batch.size, self.crop_size, self.train_crops, batch.generator)
        image, target = batch.patches(crops)
        context, cell_logits = self.context(overviews, crops)
        return (self.detail.loss(self.detail(image, context), target, loss) + loss.auxiliary(cell_logits, cells)) / 2

    @staticmethod
    def sized(arguments: Mapping[str, Any], budget: Budget) -> Sizing:
        """See ``SizesItself``. The size alone decides whether there are crops, and the device only how many."""
        factor, crops = budget.factors(arguments["factor"]), arguments["train_crops"]
        words = [f"kaleidoscope factor {factor}"] if factor else []
        one = prod(min(side / length, 1) for side, length in zip(arguments["crop_size"], budget.shape, strict=True))
        if budget.patches and crops is None and prod(budget.shape) > LARGEST_WHOLE:
            crops = min(max(round(budget.fraction / one), 1), MAX_CROPS)
        if crops:
            words.append(f"{crops} crops of each volume in a step")
        return Sizing({"factor": factor, "train_crops": crops}, min(crops * one, 1) if crops else 1, words)

    def _maps(self, image: Tensor) -> CoarseMaps:
        check_volume(image, self.in_channels)
        context = None if self.context is None else self.context(image[:, :, *self.context.overview])[0]
        maps: CoarseMaps = self.detail(image, context)
        return maps


BACKGROUND_SHARE = 0.25


def draw_crops(
    classes: Tensor,
    cell: Sequence[int],
    size: Sequence[int],
    crop_size: Sequence[int],
    count: int,
    generator: torch.Generator,
) -> list[Windows]:
    """``count`` crops of each volume of ``size``, centred as often on a small structure as on a large one.

    ``classes`` is ``(B, d, h, w)``, with one class for each cell of ``cell`` voxels. Crops grow by less than a cell, so
    that the last one ends with the volume, and are cut to an axis that is shorter.
    """
    flat, device = classes.flatten(1).long(), classes.device
    cells_of_class = flat.new_zeros(len(flat), IGNORE + 1).scatter_add_(1, flat, torch.ones_like(flat))
    structures = cells_of_class[:, 1:IGNORE].count_nonzero(dim=1).clamp(min=1)
    weights = ((1 - BACKGROUND_SHARE) / structures[:, None] / cells_of_class).gather(1, flat)
    weights = weights.where(flat != 0, BACKGROUND_SHARE / cells_of_class[:, :1])
    drawn = draw_by_weight(weights.masked_fill_(flat == IGNORE, 1 / WEIGHT_UNIT), count, generator)  # it may be all

    sides = np.minimum(crop_size + np.subtract(size, crop_size) % cell, size)
    _, *grid = classes.shape
    facts = [grid[1] * grid[2], grid[2], 1], grid, cell, (size - sides) // cell
    strides, lengths, step, last = upload(np.array(facts), device)
    offsets = torch.rand(*drawn.shape, 3, generator=generator).numpy() * sides // cell  # the cell lies anywhere in it
    firsts = (drawn[..., None] // strides % lengths - upload(offsets, device, torch.int64)).clamp_(min=0).minimum(last)
    return [Windows(starts, tuple(sides.tolist())) for starts in firsts * step]


def features_under(features: Tensor, cell: Sequence[int], crops: Sequence[Windows]) -> Tensor:
    """The cells of ``(B, C, d, h, w)`` under each sample's crops. All samples have as many."""
    device, starts = features.device, torch.stack([own.starts for own in crops])[..., None, None, None]
    lengths = [-(-side // step) for side, step in zip(crops[0].size, cell, strict=True)]
    offsets = torch.meshgrid(*(torch.arange(length, device=device) for length in lengths), indexing="ij")
    cells = [starts[:, :, axis] // step + offsets[axis] for axis, step in enumerate(cell)]
    samples = torch.arange(len(features), device=device).view(-1, 1, 1, 1, 1)
    # One gather, since the gradient of each slice would be a whole volume of zeros.
    return features.movedim(1, -1)[samples, *cells].flatten(0, 1).movedim(-1, 1)
