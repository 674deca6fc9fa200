"""Cached cases as a network meets them: items to train on, and whole cases to score."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.data import Dataset

from kaleido.core.batch import Frames, labelled_frames
from kaleido.core.case import Case
from kaleido.core.errors import DataError, no_such
from kaleido.core.labels import IGNORE, LabelSet
from kaleido.core.scan import Scan
from kaleido.data.cache import CachedCase


class Targets:
    """Cases' labels as classes for the loss.

    Where some structures were not drawn, a background voxel may be any of them. Each such set of structures has a
    value of its own past the last class, which follows the voxel through every warp, crop and view.
    """

    def __init__(self, cases: Sequence[CachedCase], label_set: LabelSet) -> None:
        self.label_set = label_set
        for entry in cases:
            if unknown := {name for name, _ in entry.case.not_drawn} - set(label_set.names):
                problem = no_such("structure", min(unknown), label_set.names)
                raise DataError(f"{entry.case.id} has a structure marked as not drawn. {problem}")
        sets = sorted({self._not_drawn(entry.case, frame) for entry in cases for frame in entry.frames or (0,)} - {()})
        self._values = {classes: label_set.num_classes + index for index, classes in enumerate(sets)}
        if label_set.num_classes + len(sets) > IGNORE:
            raise DataError(
                f"The cases leave {len(sets)} different sets of structures undrawn, and at most "
                f"{IGNORE - label_set.num_classes} can be used. Leave out the cases with the rarest sets."
            )

    def may_be_background(self) -> Tensor | None:
        """``(256, classes)``: for each value, the classes that count as background. ``None`` if all were drawn."""
        table = torch.zeros(IGNORE + 1, self.label_set.num_classes, dtype=torch.bool)
        for classes, value in self._values.items():
            table[value, list(classes)] = True
        return table if self._values else None

    def of(self, entry: CachedCase, items: slice = slice(None)) -> Tensor:
        """uint8 ``(items, D, H, W)``, with ``IGNORE`` in a cine's unlabelled frames."""
        cines, frames = entry.preprocessing.cines, entry.frames or (0,)
        target = torch.from_numpy(self.label_set.to_classes(entry.labels()[items]))
        for frame, classes in zip(frames if cines else frames[items], target.unbind(int(cines)), strict=False):
            if not_drawn := self._not_drawn(entry.case, frame):
                classes.masked_fill_(torch.isin(classes, torch.tensor([0, *not_drawn])), self._values[not_drawn])
        if cines and entry.frames is not None:
            labelled, target = target, torch.full((len(target), *entry.shape[2:]), IGNORE, dtype=torch.uint8)
            target[:, list(frames)] = labelled
        return target

    def _not_drawn(self, case: Case, frame: int) -> tuple[int, ...]:
        names = {name for name, where in case.not_drawn if where in (None, frame)}
        return tuple(index for index, name in enumerate(self.label_set.names, start=1) if name in names)


class Items(NamedTuple):
    """Cached images ``(B, C, D, H, W)``, their ``(B, D, H, W)`` target and their cases' names.

    Attributes:
        acquired: For each, whether its channels are coil images. Those of the others are padded with zeros.
        labelled: The frames that have labels, if they were noted before the target left the CPU.
    """

    image: Tensor
    target: Tensor
    ids: tuple[str, ...]
    acquired: tuple[bool, ...] = ()
    labelled: Frames | None = None


class TrainingItems(Dataset[Items]):
    """Every volume, or every slice of every cine, as a batch of one."""

    def __init__(self, cases: Sequence[CachedCase], targets: Targets) -> None:
        self.items = [(entry, item) for entry in cases for item in range(entry.shape[0])]
        self.targets = targets
        self.cines = cases[0].preprocessing.cines

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Items:
        entry, item = self.items[index]
        one = slice(item, item + 1)
        return Items(
            torch.from_numpy(entry.signal()[one]), self.targets.of(entry, one), (entry.case.id,), (entry.has_coils,)
        )

    def collate(self, samples: list[Items]) -> Items:
        """Pad to the largest field of view with background. Shorter cines repeat frames, to stay one heartbeat."""
        if len(samples) == 1:
            return samples[0]
        size = [max(sample.target.shape[axis] for sample in samples) for axis in (1, 2, 3)]
        image = samples[0].image.new_zeros(len(samples), max(sample.image.shape[1] for sample in samples), *size)
        target = samples[0].target.new_zeros(len(samples), *size)
        for voxels, classes, (own_voxels, own_classes, *_) in zip(image, target, samples, strict=True):
            if self.cines and (frames := own_classes.shape[1]) < size[0]:
                repeated = torch.arange(size[0]) * frames // size[0]
                own_voxels, own_classes = own_voxels[:, :, repeated], own_classes[:, repeated]
            place = [
                slice((whole - own) // 2, (whole + own) // 2)
                for whole, own in zip(size, own_classes.shape[1:], strict=True)
            ]
            if self.cines:  # or an unlabelled frame's border would be background
                classes[torch.from_numpy(~labelled_frames(own_classes)[0])] = IGNORE
            voxels[: own_voxels.shape[1], *place], classes[*place] = own_voxels[0], own_classes[0]
        return Items(image, target, tuple(x.ids[0] for x in samples), tuple(x.acquired[0] for x in samples))


@dataclass(frozen=True, eq=False)
class HeldOut:
    """One whole case to score.

    Attributes:
        inputs: The network's arguments, with the case's items as the batch.
        truth: The labels on the file's own grid.
        acceleration: The one achieved, once ``inputs`` are k-space.
        control: Another participant's case, for the controls of a k-space model.
        target: For the validation loss, as ``Targets`` gives it.
    """

    case: Case
    inputs: tuple[Tensor, ...]
    truth: Scan
    control: "HeldOut | None" = None
    acceleration: float = 1.0
    target: Tensor | None = None


@dataclass(eq=False)
class HeldOutCases(Dataset[HeldOut]):
    """Pairs each case's ``inputs`` with the labels of its ``originals`` entry, which was not resampled."""

    inputs: Sequence[CachedCase]
    originals: Sequence[CachedCase]
    with_controls: bool = False
    targets: Targets | None = None

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, index: int) -> HeldOut:
        if not self.with_controls:
            return self._load(index)
        participant = self.inputs[index].case.participant
        following = ((index + step) % len(self) for step in range(1, len(self)))
        other = next((other for other in following if self.inputs[other].case.participant != participant), None)
        return self._load(index, None if other is None else self._load(other))

    def _load(self, index: int, control: HeldOut | None = None) -> HeldOut:
        entry, original = self.inputs[index], self.originals[index]
        image, target = torch.from_numpy(entry.signal()), self.targets.of(entry) if self.targets else None
        return HeldOut(original.case, (image,), original.true_labels(), control, target=target)
