"""Random changes to training batches, made on the batch's device."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from kaleido.core.batch import Sample, StoredSample, WindowedSample, Windows, as_samples, read_whole
from kaleido.core.devices import upload
from kaleido.core.errors import UsageError
from kaleido.data.preprocessing import THICK_AXIS_RATIO


class Augmentation(ABC):
    """Subclass this to plug in your own."""

    @abstractmethod
    def __call__(
        self, image: Tensor, target: Tensor, spacing: tuple[float, ...], generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """Change a float32 ``(B, C, D, H, W)`` image and its ``(B, D, H, W)`` target.

        ``spacing`` is in millimetres: of ``(D, H, W)`` for volumes, and of ``(H, W)`` for cines, whose ``D`` is time.
        ``generator`` is on the CPU, and is the only source of randomness that keeps runs repeatable.
        """

    def on_demand(
        self, image: Tensor, target: Tensor, spacing: tuple[float, ...], generator: torch.Generator
    ) -> list[Sample]:
        """The changed samples, for a network that reads parts of them. Override it to compute those parts only."""
        return as_samples(*self(image.float(), target, spacing, generator))


class DictTransforms(Augmentation):
    """MONAI's dictionary transforms, or any functions of ``{"image": (C, D, H, W), "label": (1, D, H, W)}``.

    A transform that returns several samples, such as crops, makes the batch larger.
    """

    def __init__(self, transforms: Sequence[Callable[..., Any]]) -> None:
        self.transforms = transforms

    def __call__(
        self, image: Tensor, target: Tensor, spacing: tuple[float, ...], generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        pairs = zip(image, target[:, None].clone(), strict=True)
        samples: list[Any] = [{"image": voxels, "label": classes} for voxels, classes in pairs]
        for transform in self.transforms:
            if hasattr(transform, "set_random_state"):
                transform.set_random_state(int(torch.randint(2**31, (), generator=generator)))
            results = map(transform, samples)
            samples = [sample for result in results for sample in ([result] if isinstance(result, Mapping) else result)]
        images, labels = (
            [torch.as_tensor(sample[key], device=image.device).as_subclass(Tensor) for sample in samples]
            for key in ("image", "label")
        )
        if len({tensor.shape[1:] for tensor in (*images, *labels)}) > 1 or len(labels[0]) > 1:
            raise UsageError("Transforms must give every image and label of a batch one size, and labels one channel.")
        classes = torch.cat(labels)
        if classes.is_floating_point() and (classes != classes.round()).any():
            raise UsageError('A transform interpolated the labels. Give it mode=("bilinear", "nearest").')
        return torch.stack(images).float(), classes.byte()


class RandomAugmentation(Augmentation):
    """Turns, zooms and shifts each sample in one of its planes, and changes its contrast.

    Args:
        rotation: Largest turn, in degrees. Cines and thick slices move within their own plane only.
        zoom: Largest relative change of size.
        shift: Largest shift, as a share of the field of view.
        mirror: Whether half of the samples are mirrored. Leave it off where labels tell left from right.
        gamma: The exponent of the intensities is drawn between ``exp(-gamma)`` and ``exp(gamma)``.
        shading: Largest relative change of brightness from the centre to an edge of a sample, view or crop.
        noise: Largest standard deviation of the noise that half of those get, relative to the image's.
        probability: Share of the samples that are moved. The others keep their sharpness.
    """

    def __init__(
        self,
        rotation: float = 12.0,
        zoom: float = 0.1,
        shift: float = 0.08,
        mirror: bool = False,
        gamma: float = 0.25,
        shading: float = 0.1,
        noise: float = 0.05,
        probability: float = 0.7,
    ) -> None:
        self.rotation, self.zoom, self.shift, self.mirror = rotation, zoom, shift, mirror
        self.gamma, self.shading, self.noise, self.probability = gamma, shading, noise, probability

    def __call__(
        self, image: Tensor, target: Tensor, spacing: tuple[float, ...], generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        return read_whole(self.on_demand(image, target, spacing, generator))

    def on_demand(
        self, image: Tensor, target: Tensor, spacing: tuple[float, ...], generator: torch.Generator
    ) -> list[Sample]:
        """All windows of a sample move together. Each gets a contrast of its own."""
        moved = [self._move(*sample, spacing, generator) for sample in zip(image, target, strict=True)]
        return [_Recontrasted(sample, self, len(spacing), generator) for sample in moved]

    def geometric(self) -> "RandomAugmentation":
        """This without the changes of contrast, for channels that are not intensities."""
        return RandomAugmentation(self.rotation, self.zoom, self.shift, self.mirror, 0, 0, 0, self.probability)

    def _move(
        self, image: Tensor, target: Tensor, spacing: tuple[float, ...], generator: torch.Generator
    ) -> WindowedSample:
        """One plane a sample, since a warp that all slices share costs less than one in 3D, and blurs less."""
        steps = dict(zip(range(-len(spacing), 0), spacing, strict=True))
        planes = [axes for axes in combinations(steps, 2) if _alike(steps[axes[0]], steps[axes[1]])]
        if not planes or torch.rand((), generator=generator) >= self.probability:
            return StoredSample(image, target)
        plane = planes[int(torch.randint(len(planes), (), generator=generator))]
        extent_mm = np.array([steps[axis] * target.shape[axis] for axis in plane])
        return Warped(image, target, self._draw_motion(extent_mm, generator), plane)

    def _draw_motion(self, extent_mm: NDArray[np.float64], generator: torch.Generator) -> NDArray[np.float64]:
        turn, zoom, side, *offsets = _symmetric((5,), generator).tolist()
        cos, sin = (function(math.radians(turn * self.rotation)) for function in (math.cos, math.sin))
        handed = -1 if self.mirror and side < 0 else 1
        in_mm = np.array([[handed * cos, -sin], [handed * sin, cos]]) * (1 + self.zoom) ** zoom
        return np.column_stack([in_mm * extent_mm / extent_mm[:, None], 2 * self.shift * np.array(offsets)])


class Warped(WindowedSample):
    """A ``(C, D, H, W)`` image and its ``(D, H, W)`` target, resampled alike in each ``plane``.

    ``motion`` is 2×3, from output to input positions, which run from -1 to 1 over the field of view.
    """

    def __init__(
        self, image: Tensor, target: Tensor, motion: NDArray[np.float64], plane: tuple[int, int] = (-2, -1)
    ) -> None:
        self.size, self.plane = target.shape, plane
        self.image, self.target = image.movedim(plane, (-2, -1)), target.movedim(plane, (-2, -1))
        size = np.array(self.target.shape[1:])
        self.turn = motion[:, :2] * size[:, None] / size
        self.origin = (motion @ [*(1 / size - 1), 1] * size + size - 1) / 2

    def windows(self, windows: Windows) -> tuple[Tensor, Tensor]:
        """Only the box that each window comes from is read, which is little for a crop."""
        order, device = [*{-3, -2, -1} - {*self.plane}, *self.plane], self.image.device
        (depth, *size), (stride, *steps) = ([own[axis] for axis in order] for own in (windows.size, windows.steps))
        whole = np.array(self.target.shape[1:])
        sides = np.minimum(np.abs(self.turn) @ (np.subtract(size, 1) * steps) // 1 + 3, whole).astype(int)
        # With the starts on the CPU, the boxes are found there too.
        facts = np.stack([*self.turn.T, self.origin, whole - sides])
        per_row, per_column, origin, last_corner = upload(facts, windows.starts.device, torch.float32)
        slices, *starts = (windows.starts[:, axis, None] for axis in order)
        rows, columns = (
            (start + torch.arange(0, length * step, step, device=start.device))[..., None]
            for start, length, step in zip(starts, size, steps, strict=True)
        )
        down, across = rows * per_row + origin, columns * per_column
        corners = (down.amin(dim=1) + across.amin(dim=1)).floor_().clamp_(min=0).minimum(last_corner)
        boxes = Windows(torch.cat([slices, corners.long()], dim=1), (depth, *sides.tolist()), (stride, 1, 1))
        image, target = boxes.cut(self.image).float(), boxes.cut(self.target)

        lengths = upload(sides, device, torch.float32)
        pixels = upload(down, device)[:, :, None] + upload(across, device)[:, None]
        pixels = pixels.sub_(upload(corners, device)[:, None, None]).clamp_(min=0).minimum(lengths - 1)
        # A CPU gives each batch entry to one thread, and grid_sample takes the last axis first.
        shares = math.gcd(image.shape[1:3].numel(), torch.get_num_threads()) if len(image) == 1 else len(image)
        grid = ((2 * pixels + 1) / lengths - 1).flip(-1).expand(shares, -1, -1, -1)
        moved = F.grid_sample(image.reshape(shares, -1, *sides), grid, padding_mode="border", align_corners=False)
        row, column = pixels.round_().long().flatten(1, 2).unbind(-1)
        nearest = target.flatten(2).gather(2, column.add(row, alpha=sides[1])[:, None].expand(-1, depth, -1))
        moved, nearest = moved.view(*image.shape[:3], *size), nearest.unflatten(2, size)
        return moved.movedim((-2, -1), self.plane), nearest.movedim((-2, -1), self.plane)


class _Recontrasted(WindowedSample):
    """Each window with a gamma, a shading along its last ``axes`` and a noise of its own."""

    def __init__(
        self, sample: WindowedSample, limits: RandomAugmentation, axes: int, generator: torch.Generator
    ) -> None:
        self.sample, self.size, self.limits, self.axes, self.generator = sample, sample.size, limits, axes, generator

    def windows(self, windows: Windows) -> tuple[Tensor, Tensor]:
        (image, classes), limits, dims = self.sample.windows(windows), self.limits, (2, 3, 4)
        drawn = _symmetric((len(image), 2 + self.axes), self.generator).numpy().T
        drawn *= np.array([limits.gamma, limits.noise, *[limits.shading] * self.axes])[:, None]
        gamma, noise, *slopes = upload(drawn, image.device).view(len(drawn), -1, 1, 1, 1, 1)
        low = image.amin(dims, keepdim=True)
        span = (image.amax(dims, keepdim=True) - low).clamp_min_(1e-12)
        # exp and log are vectorised where pow is not, and are fast away from zero
        changed = (image - low).div_(span).clamp_min_(1e-6).log_().mul_(gamma.exp())
        for axis, slope in enumerate(slopes, start=1):
            ramp = torch.linspace(-1, 1, image.shape[-axis], device=image.device)
            changed += slope * ramp.view(-1, *[1] * (axis - 1))
        changed.exp_().mul_(span).add_(low)
        if (drawn[1] > 0).any():
            level = changed[..., ::4, ::4].std(dims, correction=0, keepdim=True) * noise.clamp(min=0)
            changed.addcmul_(unit_noise(changed, self.generator), level)
        return changed, classes


def unit_noise(like: Tensor, generator: torch.Generator) -> Tensor:
    """Uniform noise of mean 0 and deviation 1. It is cut from random bytes, which a CPU draws ten times faster."""
    on_device = torch.Generator(like.device).manual_seed(int(torch.randint(2**62, (), generator=generator)))
    words = like.new_empty(like.numel() // 8 + 1, dtype=torch.int64).random_(-(2**63), None, generator=on_device)
    return words.view(torch.int8)[: like.numel()].view(like.shape).float().add_(0.5).mul_(12**0.5 / 256)


def _alike(one: float, other: float) -> bool:
    return max(one, other) < THICK_AXIS_RATIO * min(one, other)


def _symmetric(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return 2 * torch.rand(shape, generator=generator) - 1
