"""What a training step receives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kaleido.core.devices import upload
from kaleido.core.errors import UsageError
from kaleido.core.labels import IGNORE

Window = tuple[slice, ...]
"""A slice for each spatial axis."""

WHOLE: Window = (slice(None),) * 3

Sample = Callable[[Window], tuple[Tensor, Tensor]]
"""A labelled image that is computed on demand: its ``(C, d, h, w)`` voxels and ``(d, h, w)`` classes in a window."""


Frames = NDArray[np.bool_]
"""``(B, D)``: some frames of each sample. They stay on the CPU, since their number sets the shapes of a step."""


class Windows(NamedTuple):
    """``N`` windows that differ only in their ``(N, axes)`` first voxels, which may have been drawn on a GPU."""

    starts: Tensor
    size: tuple[int, ...]
    steps: tuple[int, ...] = (1, 1, 1)

    @classmethod
    def of(cls, windows: Sequence[Window], whole: Sequence[int]) -> "Windows":
        """From slices of a sample whose size is ``whole``."""
        ranges = [[range(length)[part] for part, length in zip(window, whole, strict=True)] for window in windows]
        shapes = {(tuple(map(len, own)), tuple(axis.step for axis in own)) for own in ranges}
        if len(shapes) != 1:
            raise UsageError("The windows of a batch must have one size and one step along each axis.")
        return cls(torch.tensor([[axis.start for axis in own] for own in ranges]), *shapes.pop())

    def slices(self) -> list[Window]:
        """This waits for the device that holds the starts."""
        return [
            tuple(slice(at, at + n * step, step) for at, n, step in zip(start, self.size, self.steps, strict=True))
            for start in self.starts.tolist()
        ]

    def cut(self, tensor: Tensor) -> Tensor:
        """``(N, ..., *size)`` from the last axes of ``tensor``, in one gather."""
        if self.starts.is_cpu and len(self.starts) == 1:
            return tensor[(None, ..., *self.slices()[0])]
        first = tensor.ndim - len(self.size)
        for axis, (length, step) in enumerate(zip(self.size, self.steps, strict=True), start=first):
            tensor = tensor.unfold(axis, (length - 1) * step + 1, 1)[..., ::step]
        places = tensor.movedim(tuple(range(first, first + len(self.size))), tuple(range(len(self.size))))
        return places[upload(self.starts, tensor.device).unbind(1)]


class WindowedSample(ABC):
    """A ``Sample`` of a known ``size`` that computes several windows together."""

    size: Sequence[int]

    @abstractmethod
    def windows(self, windows: Windows) -> tuple[Tensor, Tensor]:
        """Voxels ``(N, C, d, h, w)`` and classes ``(N, d, h, w)``."""

    def __call__(self, window: Window) -> tuple[Tensor, Tensor]:
        image, target = self.windows(Windows.of([window], self.size))
        return image[0], target[0]


class StoredSample(WindowedSample):
    """A ``(C, *size)`` image and its classes, unchanged."""

    def __init__(self, image: Tensor, target: Tensor) -> None:
        self.image, self.target, self.size = image, target, target.shape

    def windows(self, windows: Windows) -> tuple[Tensor, Tensor]:
        return windows.cut(self.image).float(), windows.cut(self.target)


@dataclass(eq=False)
class Batch:
    """Samples of one size, from which a network reads what it trains on. Only what it reads is augmented.

    Attributes:
        samples: The images and their classes.
        size: Each sample's ``(D, H, W)``.
        generator: On the CPU. Draw from it alone, so that a run repeats and resumes exactly.
        ids: The cases.
        whole: The network's arguments and their target, if they exist already.
        labelled: The frames that have labels, if that is known without reading the target.
        lines: The most lines that a sample's mask keeps, if that is known without reading the mask.
    """

    samples: Sequence[Sample]
    size: tuple[int, ...]
    generator: torch.Generator = field(default_factory=torch.Generator)
    ids: tuple[str, ...] = ()
    whole: tuple[tuple[Tensor, ...], Tensor] | None = None
    labelled: Frames | None = None
    lines: int | None = None

    @classmethod
    def of(
        cls, inputs: Sequence[Tensor], target: Tensor, generator: torch.Generator | None = None, ids: Sequence[str] = ()
    ) -> "Batch":
        """From the network's arguments, ``(image,)`` or ``(kspace, mask)``, and ``(B, D, H, W)`` uint8 classes."""
        whole = tuple(inputs), target
        samples = as_samples(inputs[0], target)
        return cls(samples, tuple(target.shape[1:]), generator or torch.Generator(), tuple(ids), whole)

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """The network's arguments for the whole samples."""
        return self._whole[0]

    @property
    def target(self) -> Tensor:
        """Their ``(B, D, H, W)`` uint8 classes. A value past the last class, such as ``IGNORE``, is for the loss."""
        return self._whole[1]

    def patches(self, windows: Sequence[Windows | Sequence[Window]]) -> tuple[Tensor, Tensor]:
        """Images ``(N, C, d, h, w)`` and classes ``(N, d, h, w)`` in each sample's windows, sample after sample."""
        return read_patches(self.samples, windows)

    def labelled_frames(self) -> Frames:
        """The frames to train on. With no label at all, one frame keeps the step whole."""
        labelled = labelled_frames(self.target) if self.labelled is None else self.labelled.copy()
        labelled[0, 0] |= not labelled.any()
        return labelled

    @cached_property
    def _whole(self) -> tuple[tuple[Tensor, ...], Tensor]:
        if self.whole:
            return self.whole
        image, target = read_whole(self.samples)
        return (image,), target


def labelled_frames(target: Tensor) -> Frames:
    """Those of ``(B, D, H, W)`` classes that hold any label."""
    return (target.flatten(2).amin(dim=2) != IGNORE).cpu().numpy()


def padded_frames(chosen: Frames) -> tuple[NDArray[np.int64], Frames]:
    """Each sample's ``chosen`` frames by number, padded with others to ``(B, F)``, and which of those were chosen."""
    frames = np.argsort(~chosen, axis=1, kind="stable")[:, : chosen.sum(axis=1).max()]
    return frames, np.take_along_axis(chosen, frames, axis=1)


def at_frames(values: Tensor, chosen: Frames) -> Tensor:
    """``values[chosen]`` of ``(B, D, ...)``, without a wait for the device."""
    return values[upload(np.stack(chosen.nonzero()), values.device).unbind()]


def as_samples(image: Tensor, target: Tensor) -> list[Sample]:
    """Each entry of a ``(B, C, *size)`` image and its ``(B, *size)`` target, unchanged."""
    return [StoredSample(*sample) for sample in zip(image, target, strict=True)]


def read_patches(samples: Sequence[Sample], windows: Sequence[Windows | Sequence[Window]]) -> tuple[Tensor, Tensor]:
    pieces = []
    for sample, own in zip(samples, windows, strict=True):
        if isinstance(sample, WindowedSample):
            pieces.append(sample.windows(own if isinstance(own, Windows) else Windows.of(own, sample.size)))
        else:
            each = own.slices() if isinstance(own, Windows) else own
            pieces += [(image[None], target[None]) for image, target in map(sample, each)]
    images, targets = zip(*pieces, strict=True)
    return torch.cat(images), torch.cat(targets)


def read_whole(samples: Sequence[Sample]) -> tuple[Tensor, Tensor]:
    """A ``(B, C, D, H, W)`` image and its ``(B, D, H, W)`` target."""
    return read_patches(samples, [[WHOLE]] * len(samples))
