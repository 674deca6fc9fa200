"""The way from a file's grid to a network's input, and back. Training and prediction share it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import numpy as np
import torch
from einops import rearrange
from numpy.typing import NDArray
from torch import Tensor

from kaleido.core.errors import DataError
from kaleido.core.geometry import Geometry, Orientation
from kaleido.core.scan import KSpace, Scan
from kaleido.core.seeding import generator_for
from kaleido.core.strides import contiguous_copy
from kaleido.data.intensity import normalise_intensities
from kaleido.data.resampling import resize_image, resize_labels
from kaleido.physics.acquisition import Acquisition, resize
from kaleido.physics.fourier import fft, ifft, spatial_dims

THICK_AXIS_RATIO = 3.0
"""An axis whose voxels are this many times the finest is resampled, or warped, only as a last resort."""

STACK_RATIO = 2.5
"""A scan is a stack of thick slices if they lie this many times further apart than its pixels."""

MOST_TWIST = 80.0
"""Degrees by which a stack may be turned within its plane and still be stored in its cohort's way."""

STARTS, LINED_UP = 6, 100  # a quarter turn looks like none, so a mean that starts badly can split the cohort

SPACING_TOLERANCE = 1.05
THICK_SPACING_TOLERANCE = 2.0  # interpolating between thick slices invents anatomy
MAX_RESAMPLED_VOXELS = 2**30

Axes = tuple[tuple[float, ...], ...]
RAS: Axes = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))


class ScanKind(StrEnum):
    """What one item of a scan is, to a network."""

    VOLUME = "volume"
    """One frame's volume."""
    STACK = "stack"
    """One frame's thick slices, which lie along the same axis of every item, however they were tilted."""
    CINE = "cine"
    """One slice over time, as stored."""

    @property
    def encoded_axes(self) -> int:
        """The axes of an item that are space."""
        return 2 if self is ScanKind.CINE else 3

    @classmethod
    def acquired_as(cls, image: Scan, encoded_axes: int | None = None) -> "ScanKind":
        """For making k-space: as told, or as its file was acquired. Otherwise a cine is 2D and a volume 3D."""
        return cls.CINE if (encoded_axes or image.encoded_axes or 3 - image.is_cine) == 2 else cls.VOLUME


def is_stack(geometry: Geometry) -> bool:
    _, middle, coarsest = sorted(geometry.spacing or (1.0, 1.0, 1.0))
    return coarsest >= STACK_RATIO * middle


def mostly_stacks(geometries: Sequence[Geometry]) -> bool:
    return 2 * sum(map(is_stack, geometries)) > len(geometries)


@dataclass(frozen=True)
class Preprocessing:
    """Turns a scan into items of ``(D, H, W)`` for a network.

    Attributes:
        magnitude: Whether intensities stay proportional, to make k-space from. Otherwise they are z-scored
            over the tissue.
        spacing: Voxel size in millimetres to resample to: of ``(H, W)`` for cines, of ``(D, H, W)`` otherwise.
            ``None`` keeps each scan's own.
        axes: The directions in RAS of ``(D, H, W)``. A scan's own axes are reordered and flipped to come nearest
            to them, and a left knee is mirrored into a right one. Nothing is turned by interpolation.
        slice_axis: Which of ``(D, H, W)`` crosses a stack's slices.
        stored_as: The ``Orientation`` of a cohort of stacks that is stored in one way but turned by many angles.
            A stack that may be stored so keeps it, since the nearest axes would give some a quarter turn.
    """

    kind: ScanKind = ScanKind.VOLUME
    magnitude: bool = False
    spacing: tuple[float, ...] | None = None
    axes: Axes = RAS
    slice_axis: int = 2
    stored_as: tuple[tuple[int, ...], tuple[int, ...]] | None = None

    @property
    def cines(self) -> bool:
        return self.kind is ScanKind.CINE

    @property
    def native(self) -> "Preprocessing":
        """The steps that can be taken before the cohort is known."""
        return Preprocessing(ScanKind.CINE if self.cines else ScanKind.VOLUME, self.magnitude)

    def oriented_for(self, geometries: Sequence[Geometry]) -> "Preprocessing":
        """If most of these scans are stacks, the steps that put their slices last and line them up with each other."""
        stacks = [geometry for geometry in geometries if is_stack(geometry)]
        if self.cines or not mostly_stacks(geometries):
            return self.native
        sample = stacks[:: -(-len(stacks) // LINED_UP)]
        starts = [self._along([self._slices_last(stack)]) for stack in sample]
        ((usual, _),) = Counter(map(Preprocessing.orientation, starts, sample)).most_common(1)
        plain = self._along([_directions(stack, usual) for stack in stacks])
        alike = replace(plain, stored_as=(usual.order, usual.flipped))
        if set(map(alike.orientation, stacks)) == {usual}:
            return plain if set(map(plain.orientation, stacks)) == {usual} else alike
        for _ in range(3):  # each round lines the stacks up with their mean of the round before
            starts = [self._along([steps.directions(stack) for stack in sample]) for steps in starts[:STARTS]]
        fits = [np.sum([steps.directions(stack) * steps.axes for stack in sample]) for steps in starts]
        return starts[int(np.round(fits, 3).argmax())]

    def _slices_last(self, stack: Geometry) -> NDArray[np.float64]:
        """Its directions in the order of RAS, but for the one across its slices."""
        across = self.native.orientation(stack).order.index(stack.slice_axis)
        return self.native.directions(stack)[[*sorted({0, 1, 2} - {across}), across]]

    def _along(self, directions: Sequence[NDArray[np.float64]]) -> "Preprocessing":
        """The steps for stacks, whose axes are the mean of these."""
        left, _, right = np.linalg.svd(np.mean(directions, axis=0))
        return Preprocessing(ScanKind.STACK, self.magnitude, axes=tuple(map(tuple, (left @ right).round(6).tolist())))

    def with_median_spacing(self, geometries: Sequence[Geometry]) -> "Preprocessing":
        spacings = [spacing for geometry in geometries if (spacing := self.grid(geometry)[1])]
        return replace(self, spacing=tuple(np.median(spacings, axis=0).tolist()) if spacings else None)

    def orientation(self, geometry: Geometry) -> Orientation:
        """From the file's ``(i, j, k)`` to an item's axes, or for a cine to ``(H, W, slice)``."""
        if self.cines:
            across = geometry.slice_axis if is_stack(geometry) and geometry.shape[2] > 1 else 2
            return Orientation((*sorted({0, 1, 2} - {across}), across))
        if geometry.affine is None:
            return Orientation()
        sliced = self.kind is ScanKind.STACK and is_stack(geometry)
        cosines = np.array(self.axes) @ _as_right_knee(geometry)
        if sliced and self.stored_as and _is_only_twisted(cosines, usual := Orientation(*self.stored_as), geometry):
            return usual
        return Orientation.nearest(cosines, (self.slice_axis, geometry.slice_axis) if sliced else None)

    def directions(self, geometry: Geometry) -> NDArray[np.float64]:
        """As ``axes``, for this scan's items."""
        return _directions(geometry, self.orientation(geometry))

    def grid(self, geometry: Geometry) -> tuple[tuple[int, ...], tuple[float, ...] | None]:
        """The size and spacing of an item's spatial axes before resampling."""
        order, spacing = self.orientation(geometry).order[: self.kind.encoded_axes], geometry.spacing
        return tuple(geometry.shape[axis] for axis in order), spacing and tuple(spacing[axis] for axis in order)

    def size(self, geometry: Geometry) -> tuple[int, ...]:
        """The size of an item's spatial axes after resampling."""
        size, spacing = self.grid(geometry)
        if spacing is None or self.spacing is None:
            return size
        resized = []
        for length, own, wanted in zip(size, spacing, self.spacing, strict=True):
            thick = wanted >= THICK_AXIS_RATIO * min(self.spacing)
            close = max(own / wanted, wanted / own) <= (THICK_SPACING_TOLERANCE if thick else SPACING_TOLERANCE)
            resized.append(length if close else max(round(length * own / wanted), 1))
        if np.prod(resized, dtype=float) > MAX_RESAMPLED_VOXELS:
            raise DataError(
                f"Voxels of {np.round(spacing, 3).tolist()} mm would make {resized} voxels at the model's spacing. "
                "Check the spacing and its unit in the file's header."
            )
        return tuple(resized)

    def resamples(self, geometry: Geometry) -> bool:
        return self.size(geometry) != self.grid(geometry)[0]

    def arrange(self, scan: Scan) -> NDArray[Any]:
        """A view of the scan's own voxels as ``(items, channels, D, H, W)``."""
        oriented = self.orientation(scan.geometry).apply(scan.array)
        return rearrange(oriented, "c t i j k -> k c t i j") if self.cines else oriented.swapaxes(0, 1)

    def apply(self, image: Scan) -> Tensor:
        """``(items, channels, D, H, W)``: float32 magnitudes, or float16 z-scores."""
        items = torch.from_numpy(contiguous_copy(self.arrange(image), np.float32))
        normalise_intensities(items, self.magnitude)
        items = resize_image(items, _ending_in(items.shape[2:], self.size(image.geometry)))
        return items if self.magnitude else items.half()

    def apply_coils(self, kspace: KSpace, geometry: Geometry) -> Tensor:
        """Fully sampled k-space as ``apply``'s items, with each coil's real and imaginary image as channels."""
        images = ifft(torch.from_numpy(kspace.samples), spatial_dims(kspace.encoded_axes))
        parts = torch.view_as_real(images.div_(images.abs().max())).numpy()
        order = "1 c i j k p -> (c p) 1 i j k" if kspace.encoded_axes == 3 else "k c t i j p -> (c p) t i j k"
        items = torch.from_numpy(contiguous_copy(self.arrange(Scan(rearrange(parts, order), geometry))))
        return resize_image(items, _ending_in(items.shape[2:], self.size(geometry)))

    def apply_labels(self, labels: Scan) -> NDArray[Any]:
        """``(items, D, H, W)`` file values. For cines, ``D`` holds the labelled frames only."""
        items = contiguous_copy(self.arrange(labels)[:, 0])
        if not self.resamples(labels.geometry):
            return items
        size = _ending_in(items.shape[1:], self.size(labels.geometry))
        resized: NDArray[Any] = resize_labels(torch.from_numpy(items.astype(np.int32)), size).numpy()
        return resized.astype(items.dtype)

    def apply_kspace(self, kspace: Tensor, mask: Tensor, geometry: Geometry) -> tuple[Tensor, Tensor]:
        """Bring a file's ``(items, coils, T, H, W)`` k-space and its mask to the model's orientation and pixel size."""
        orientation = self.orientation(geometry)
        if self.cines and orientation != Orientation():
            raise DataError("Its pixels are far larger than the distance between its slices. Check its spacing.")
        return self.resize_kspace(*_reorient_kspace(kspace, mask, orientation), geometry)

    def mirrored(self, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """The network's ``inputs`` for the other knee."""
        if len(inputs) == 1:
            return (inputs[0].flip(self.sideways_axis - 3),)
        return _reorient_kspace(inputs[0], inputs[1], Orientation(flipped=(self.sideways_axis,)))

    @property
    def sideways_axis(self) -> int:
        """Which of a volume's ``(D, H, W)`` runs between left and right."""
        return int(np.abs(self.axes)[:, 0].argmax())

    def resize_kspace(self, kspace: Tensor, mask: Tensor, geometry: Geometry) -> tuple[Tensor, Tensor]:
        """Crop or zero-pad k-space that is already oriented as ``apply``'s items are."""
        size = self.size(geometry)
        if not self.resamples(geometry):
            return kspace, mask
        if not self.cines:
            kspace, mask = resize(kspace.transpose(2, 3), mask.transpose(1, 2), (size[0], size[-1]))
            kspace, mask = kspace.transpose(2, 3), mask.transpose(1, 2)
        return resize(kspace, mask, (size[-2], size[-1]))

    def restore(self, classes: Tensor, geometry: Geometry, probabilities: Tensor | None = None) -> NDArray[np.uint8]:
        """Bring ``(items, D, H, W)`` classes back to the file's grid, as ``(1, frames, i, j, k)``."""
        size = _ending_in(classes.shape[1:], self.grid(geometry)[0])
        return self.unarrange(resize_labels(classes, size, probabilities).cpu().numpy(), geometry)

    def restore_probabilities(self, probabilities: Tensor, geometry: Geometry) -> NDArray[np.float16]:
        """Bring float16 ``(items, classes, D, H, W)`` back to the file's grid, as ``(classes, frames, i, j, k)``."""
        size = _ending_in(probabilities.shape[2:], self.grid(geometry)[0])
        restored = probabilities = probabilities.cpu()
        if size != probabilities.shape[2:]:
            restored = probabilities.new_empty(*probabilities.shape[:2], *size)
            for index in np.ndindex(probabilities.shape[:2]):  # one class at a time is in float32
                restored[index] = resize_image(probabilities[index][None, None].float(), size)[0, 0]
        return self._unarrange(restored.numpy(), geometry)

    def unarrange(self, items: NDArray[Any], geometry: Geometry) -> NDArray[Any]:
        """A view of ``(items, D, H, W)`` at the scan's own spacing as ``(1, frames, i, j, k)``."""
        return self._unarrange(items[:, None], geometry)

    def _unarrange(self, items: NDArray[Any], geometry: Geometry) -> NDArray[Any]:
        oriented = rearrange(items, "k c t i j -> c t i j k") if self.cines else items.swapaxes(0, 1)
        return self.orientation(geometry).undo(oriented)


def _directions(geometry: Geometry, orientation: Orientation) -> NDArray[np.float64]:
    directions = _as_right_knee(geometry).T[list(orientation.order)]
    directions[list(orientation.flipped)] *= -1
    return directions


def _is_only_twisted(cosines: NDArray[np.float64], orientation: Orientation, stack: Geometry) -> bool:
    """Whether ``orientation`` puts the slices last and in order, unmirrored and turned by ``MOST_TWIST`` at most."""
    turn = cosines[:, list(orientation.order)] * [-1 if axis in orientation.flipped else 1 for axis in range(3)]
    twist = np.degrees(np.arctan2(turn[1, 0] - turn[0, 1], turn[0, 0] + turn[1, 1]))
    is_upright = orientation.order[2] == stack.slice_axis and turn[2, 2] > 0 and np.linalg.det(turn) > 0
    return bool(is_upright and abs(twist) <= MOST_TWIST)


def _as_right_knee(geometry: Geometry) -> NDArray[np.float64]:
    """The grid's directions, mirrored if it holds a left knee, so that medial is always on one side."""
    mirrored = geometry.side == "left" and geometry.affine is not None
    return geometry.directions * [[-1 if mirrored else 1], [1], [1]]


def _ending_in(shape: Sequence[int], size: tuple[int, ...]) -> tuple[int, ...]:
    return (*shape[: -len(size)], *size)


def _reorient_kspace(kspace: Tensor, mask: Tensor, orientation: Orientation) -> tuple[Tensor, Tensor]:
    if orientation == Orientation():
        return kspace, mask
    if orientation.order[2] != 2:
        raise DataError("Volume models are trained with the readout from foot to head, and this scan's is not.")
    image = ifft(kspace.where(mask[:, None, ..., None], 0), (-3, -2, -1))
    if orientation.order[0] == 1:
        image, mask = image.transpose(2, 3), mask.transpose(1, 2)
    for axis in orientation.flipped:
        image = image.flip(2 + axis)
        if axis < 2:  # frequency k becomes -k, and an even axis has its centre past the middle
            mask = mask.flip(1 + axis).roll(1 - mask.shape[1 + axis] % 2, 1 + axis)
    return fft(image, (-3, -2, -1)), mask


MARGIN_PIXELS = 10


def crop_around_labels(image: Scan, labels: Scan) -> tuple[Scan, Scan]:
    """Keep the middle one of the labelled slices, cropped to its structures and a margin."""
    slices_last = Preprocessing(ScanKind.CINE).orientation(image.geometry)
    grid = slices_last.geometry(image.geometry)
    image, labels = (replace(scan, array=slices_last.apply(scan.array), geometry=grid) for scan in (image, labels))
    labelled = np.asarray(labels.array.any(axis=(0, 1)))
    slices = np.flatnonzero(labelled.any(axis=(0, 1)))
    if not len(slices):
        return image, labels
    middle = slices[len(slices) // 2]
    pixels = np.argwhere(labelled[..., middle])
    start = [*np.maximum(pixels.min(axis=0) - MARGIN_PIXELS, 0), middle]
    stop = [*(pixels.max(axis=0) + MARGIN_PIXELS + 1), middle + 1]
    window: tuple[Any, ...] = (..., *map(slice, start, stop))
    affine = image.geometry.affine
    if affine is not None:
        affine = np.column_stack([affine[:, :3], affine @ [*start, 1]])
    i, j, k = image.array[window].shape[2:]
    geometry = replace(grid, shape=(i, j, k), affine=affine, header=None)
    return Scan(image.array[window], geometry), Scan(labels.array[window], geometry, labels.frames)


def acquire_case(
    items: Tensor, case: str, acquisition: Acquisition, acceleration: float, seed: int, kind: ScanKind
) -> tuple[Tensor, Tensor]:
    """Turn a case's items into k-space and its mask. The draws depend on ``seed`` and ``case``."""
    generator = generator_for(seed, "acquire", case)
    kspace, mask = acquire(items, acquisition, [acceleration] * len(items), generator, kind)
    return kspace, mask.to(kspace.device)


def acquire(
    items: Tensor, acquisition: Acquisition, rates: Sequence[float], generator: torch.Generator, kind: ScanKind
) -> tuple[Tensor, Tensor]:
    """Of magnitudes ``(items, 1, D, H, W)``, or of what ``apply_coils`` gives. The mask is on the CPU."""
    images = items.float() if items.shape[1] == 1 else torch.complex(items[:, ::2], items[:, 1::2])
    return acquisition.sample(images, rates, generator, kind.encoded_axes)
