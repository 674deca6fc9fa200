"""Label maps from a trained network."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from kaleido.analysis.components import keep_one_organ, remove_strays
from kaleido.analysis.review import Finding
from kaleido.core.case import Case
from kaleido.core.errors import DataError, UsageError
from kaleido.core.geometry import Geometry
from kaleido.core.labels import LabelSet
from kaleido.core.scan import KSpace, Scan
from kaleido.data.preprocessing import ScanKind
from kaleido.data.reading import read_case_image
from kaleido.data.splits import fold_runs
from kaleido.inference.ensemble import average
from kaleido.inference.fast_path import FastPath
from kaleido.inference.plausibility import Certainty
from kaleido.inference.precision import default_device
from kaleido.inference.record import Record, TrainedModel
from kaleido.inference.sides import SIDE_ADVICE, Readings
from kaleido.io.kspace import is_kspace, read_kspace
from kaleido.io.scans import ReadOptions, write_scan
from kaleido.models import kspace_twin
from kaleido.networks.any_size import best_class, class_probabilities, select_frames
from kaleido.networks.kaleidoscope import Kaleidoscope
from kaleido.networks.protocols import Previews, Reduce
from kaleido.physics.fourier import fft, spatial_dims

CHUNK_VOXELS = 2**22
MOST_FINE_CLASSES = 8  # fine borders hold every class's probabilities


class Segmented(NamedTuple):
    """A scan's result on the network's grid: uint8 ``(items, D, H, W)``, and float16 ``(items, classes, D, H, W)``.

    Attributes:
        for_borders: The same as ``probabilities``, if the labels are to be resampled through them.
    """

    classes: Tensor
    probabilities: Tensor | None = None
    certainty: Sequence[float] = ()
    findings: Sequence[Finding] = ()
    by_twin: bool = False
    for_borders: Tensor | None = None


@dataclass(frozen=True, eq=False)
class Prediction:
    """A label map with the data set's own values, on the input's own grid.

    Attributes:
        probabilities: If asked for, float16 ``(i, j, k, classes)``, or for a cine ``(i, j, k, frames, classes)``.
            The background comes first, and then the structures of ``label_set``.
        certainty: For each structure, the Dice that the network expects from its own probabilities.
        findings: Reasons to distrust the result, such as a scan unlike the training scans.
        case: Its name, if it has one.
    """

    labels: Scan
    label_set: LabelSet
    probabilities: NDArray[np.float16] | None = None
    certainty: dict[str, float] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    case: str = ""

    def save(self, path: str | Path) -> None:
        write_scan(self.labels, Path(path), self.label_set)

    def to(self, *_: object, **__: object) -> "Prediction":
        """It is already on the CPU, where ``trainer.predict`` moves its results."""
        return self


class Predictor:
    """Runs a network on the fast path: on tensors with ``labels``, and on scans with ``predict``.

    Args:
        network: It is copied, so later training does not change the predictor.
        record: The preprocessing and labels, which ``predict`` needs. ``Predictor.load`` supplies it.
        device: By default, where the network is.
        precision: ``bf16-mixed``, ``16-mixed`` or ``32-true``. By default the fastest that the device has.
    """

    def __init__(
        self,
        network: nn.Module,
        record: Record | None = None,
        device: torch.device | str | None = None,
        precision: str | None = None,
    ) -> None:
        self._fast_path = FastPath(network, device, precision)
        self._record = record
        self._twin: Callable[[], Predictor] | None = None

    @classmethod
    def load(
        cls,
        path: str | Path,
        network: nn.Module | None = None,
        device: torch.device | str | None = None,
        precision: str | None = None,
        trust_code: bool = False,
        shifted: bool = False,
    ) -> "Predictor":
        """Load a ready model, a checkpoint, or the mean of a ``crossval`` folder's folds, by default onto a GPU.

        A network that is not kaleido's or MONAI's is either passed as ``network``, or imported with ``trust_code``.
        ``shifted`` averages four shifts of the input, at four times the cost.
        """
        models = [TrainedModel.read(run) for run in fold_runs(Path(path)) or [Path(path)]]
        networks = [
            model.network(trust_code) if network is None else model.load_into(copy.deepcopy(network))
            for model in models
        ]
        record = models[0].record
        votes = {name: sum(name in model.record.cleanup for model in models) for name in record.label_set.names}
        record = replace(record, cleanup=tuple(name for name in votes if 2 * votes[name] > len(models)))
        predictor = cls(average(networks, shifted), record, device or default_device(), precision)
        if twin := kspace_twin(path):  # it is loaded when the first k-space comes
            predictor._twin = cache(partial(cls.load, twin, None, device, precision, shifted=shifted))
        return predictor

    def _for(self, kspace: bool) -> "Predictor":
        return self._twin() if kspace and self._twin else self

    @property
    def record(self) -> Record:
        if self._record is None:
            raise UsageError("This predictor has only a network, so it takes tensors. For scans, use Predictor.load.")
        return self._record

    @property
    def works_in_views(self) -> bool:
        """Whether the network sees a few small views at a time, and so needs little memory."""
        return isinstance(self._fast_path.network, Kaleidoscope)

    def labels(self, *inputs: Tensor, frames: Sequence[int] | None = None) -> Tensor:
        """Classes as uint8 ``(B, D, H, W)``, from ``image`` or from ``kspace, mask``, optionally at some ``frames``."""
        return self._for(len(inputs) > 1)._map_logits(inputs, best_class, frames)[:, 0]

    def predict(
        self, source: str | Path | Case | Scan | KSpace, options: ReadOptions | None = None, probabilities: bool = False
    ) -> Prediction:
        """Segment an image or k-space, in a file or in memory. ``probabilities`` takes two bytes a voxel and class."""
        if isinstance(source, Scan | KSpace):
            scan, name, case_id = source, "The input", ""
        else:
            case = source if isinstance(source, Case) else Case("", "", (Path(source),))
            scan, name, case_id = self.read(case, options or ReadOptions()), str(case.images[0]), case.id
        segmented = self.segment(self.prepare(scan, name), scan.geometry, probabilities=probabilities)
        return self.restore(segmented, scan.geometry, case=case_id)

    def segment(
        self,
        inputs: tuple[Tensor, ...],
        geometry: Geometry,
        frames: Sequence[int] | None = None,
        probabilities: bool = False,
    ) -> Segmented:
        """Run the network on what ``prepare`` made of a scan. A knee of unknown side is read as the likelier one."""
        if (twin := self._for(len(inputs) > 1)) is not self:
            return twin.segment(inputs, geometry, frames, probabilities)._replace(by_twin=True)
        record = self.record
        unlike = record.training_range.differences(geometry, record.preprocessing)
        findings = [Finding("", "unlike_training", *each) for each in unlike]
        steps = record.preprocessing
        fine = record.fine_borders and steps.kind is not ScanKind.VOLUME and steps.resamples(geometry)
        fine &= record.label_set.num_classes <= MOST_FINE_CLASSES
        mirror, result = False, None
        if record.one_sided and geometry.side is None and geometry.affine is not None:
            glanced = None
            if isinstance(self._fast_path.network, Previews):
                glanced = Readings(record, *(self._preview(inputs, mirror) for mirror in (False, True)))
            if glanced and glanced.settled_at_a_glance:
                mirror = glanced.is_left
            else:
                both = [self._segment(inputs, mirror, frames, fine) for mirror in (False, True)]
                readings = Readings(record, *((each.classes, each.certainty) for each in both))
                mirror, result = readings.is_left, both[readings.is_left]
                findings += [] if readings.settled else [Finding("", "side_uncertain", "", SIDE_ADVICE)]
        if result is None or (probabilities and not fine):
            result = self._segment(inputs, mirror, frames, probabilities or fine)
        kept, for_borders = (result.probabilities if wanted else None for wanted in (probabilities, fine))
        return result._replace(findings=findings, probabilities=kept, for_borders=for_borders)

    def _segment(
        self, inputs: tuple[Tensor, ...], mirror: bool, frames: Sequence[int] | None, probabilities: bool = False
    ) -> Segmented:
        steps, certainty = self.record.preprocessing, Certainty()

        def reduce(logits: Tensor) -> Tensor:
            classes = best_class(certainty.add(logits))
            if not probabilities:
                return classes
            # They travel as their bits, since autocast will not join float16 tensors on a CPU.
            return torch.cat([classes.short(), class_probabilities(logits).view(torch.int16)], dim=1)

        result = self._map_logits(steps.mirrored(inputs) if mirror else inputs, reduce, frames)
        with torch.inference_mode():
            for channel in result.unbind(1) if mirror else ():
                channel.copy_(channel.flip(steps.sideways_axis - 3))
        return Segmented(
            result[:, 0].byte(), result[:, 1:].view(torch.float16) if probabilities else None, certainty.dice()
        )

    def _preview(self, inputs: tuple[Tensor, ...], mirror: bool) -> tuple[Tensor, Sequence[float]]:
        steps, certainty = self.record.preprocessing, Certainty()
        classes = best_class(certainty.add(self._fast_path.preview(steps.mirrored(inputs) if mirror else inputs)))
        return classes.flip(steps.sideways_axis - 3) if mirror else classes, certainty.dice()

    def _map_logits(self, inputs: tuple[Tensor, ...], reduce: Reduce, frames: Sequence[int] | None) -> Tensor:
        """Air beyond the training scans' size is background, and never reaches the network."""
        if self._record is None or self._record.largest is None:
            return self._map_chunks(inputs, reduce, frames)
        (image,) = inputs
        window = occupied_window(image, self._record.largest)
        inside = self._map_chunks((image[:, :, *window],), reduce, None)
        if inside.shape[2:] == image.shape[2:]:
            return select_frames(inside, frames)
        whole = self._background(image, reduce)
        whole[:, :, *window] = inside
        return select_frames(whole, frames)

    def _map_chunks(self, inputs: tuple[Tensor, ...], reduce: Reduce, frames: Sequence[int] | None) -> Tensor:
        items = max(CHUNK_VOXELS // inputs[0][0].numel(), 1)
        chunks = zip(*(tensor.split(items) for tensor in inputs), strict=True)
        # A network refuses all-zero k-space, but one blank slice of a stack is only empty.
        spares_blanks = inputs[0].is_complex() and len(inputs[0]) > items and bool(inputs[0].any())
        pieces = [
            select_frames(self._background(chunk[0], reduce), frames)
            if spares_blanks and not chunk[0].any()
            else self._fast_path.map_logits(chunk, reduce, frames)
            for chunk in chunks
        ]
        return pieces[0] if len(pieces) == 1 else torch.cat(pieces)

    def read(self, case: Case, options: ReadOptions) -> Scan | KSpace:
        """What the model takes from the case's files. An image model takes fully sampled k-space as its image."""
        if (self.record.reads_kspace or self._twin) and is_kspace(case.images[0]):
            kspace = read_kspace(case.images[0], options)
            if self.record.reads_kspace or not kspace.mask.all():
                return replace(kspace, geometry=replace(kspace.geometry, side=case.side or kspace.geometry.side))
        image = read_case_image(case, options)
        if image.array.shape[:2] == (1, self.record.channels):  # a lone 4D file does not say what its last axis is
            return replace(image, array=image.array.swapaxes(0, 1))
        return image

    def prepare(self, scan: Scan | KSpace, name: str) -> tuple[Tensor, ...]:
        """The network's inputs for ``scan``, which errors call ``name``."""
        if (twin := self._for(isinstance(scan, KSpace))) is not self:
            return twin.prepare(scan, name)
        if self.record.ready and scan.geometry.spacing is None:
            raise DataError(f"{name} has no voxel size, which a ready model needs. Give it in mm with --spacing.")
        if self.record.from_tensors:
            raise UsageError(
                "This model was trained on your own loader, so kaleido does not know how to prepare a scan for it. "
                "Prepare it as in training, and call Predictor.labels(image) or trainer.predict."
            )
        try:
            self.record.training_range.check(scan.geometry, self.record.preprocessing)
            return self._prepare_kspace(scan) if isinstance(scan, KSpace) else self._prepare_image(scan)
        except DataError as error:
            raise DataError(f"{name}: {error}") from error

    def restore(
        self, segmented: Segmented | Tensor, geometry: Geometry, frames: tuple[int, ...] | None = None, case: str = ""
    ) -> Prediction:
        """Undo the preprocessing on what ``segment`` returned, or on classes alone, for the ``case`` of this name."""
        segmented = Segmented(segmented) if isinstance(segmented, Tensor) else segmented
        record = self._for(segmented.by_twin).record
        steps, label_set = record.preprocessing, record.label_set
        values = label_set.to_values(steps.restore(segmented.classes, geometry, segmented.for_borders))
        if frames is None and values.shape[1] > 1:
            frames = tuple(range(values.shape[1]))
        labels = Scan(values, geometry, frames)
        if label_set.is_one_heart:
            labels = keep_one_organ(labels)
        labels = remove_strays(labels, [label_set.mapping[name] for name in record.cleanup])
        probabilities = None
        if segmented.probabilities is not None:
            probabilities = steps.restore_probabilities(segmented.probabilities, geometry).transpose(2, 3, 4, 1, 0)
            probabilities = probabilities if values.shape[1] > 1 else probabilities[:, :, :, 0]
        certainty = dict(zip(label_set.names, segmented.certainty, strict=False))
        findings = tuple(finding._replace(case=case) for finding in segmented.findings)
        if record.ready:
            from kaleido.analysis.measures import why_mistaken  # it imports SciPy, which other models do without

            if reason := why_mistaken(labels, label_set, certainty):
                findings = (Finding(case, "wrong_anatomy", "", reason), *findings)
        return Prediction(labels, label_set, probabilities, certainty, findings, case)

    def _background(self, like: Tensor, reduce: Reduce) -> Tensor:
        """What ``reduce`` makes of certain background, with the items and the size of ``like``."""
        logits = torch.full((1, self._record.label_set.num_classes if self._record else 2, 1, 1, 1), -torch.inf)
        logits[:, 0] = 0
        return reduce(logits.to(self._fast_path.device)).repeat(len(like), 1, *like.shape[2:])

    def _prepare_image(self, image: Scan) -> tuple[Tensor, ...]:
        if len(image.array) != self.record.channels:
            raise DataError(
                f"This has {len(image.array)} channels, and the model takes {self.record.channels}. "
                "Give it the channels that it was trained on."
            )
        steps = self.record.preprocessing
        if not self.record.reads_kspace:
            return (steps.apply(image),)
        kspace = fft(replace(steps, spacing=None).apply(image), spatial_dims(steps.kind.encoded_axes))
        return steps.resize_kspace(kspace, torch.ones(kspace[:, 0, ..., 0].shape, dtype=torch.bool), image.geometry)

    def _prepare_kspace(self, kspace: KSpace) -> tuple[Tensor, ...]:
        if not self.record.reads_kspace:
            raise DataError("This is k-space, and the model reads images. Use a model trained on k-space.")
        if self.record.preprocessing.cines != (kspace.encoded_axes == 2):
            given, trained = ("a volume", "cines") if self.record.preprocessing.cines else ("a cine", "volumes")
            raise DataError(
                f"This is the k-space of {given}, and the model was trained on {trained}. Use another model."
            )
        samples, mask = torch.from_numpy(kspace.samples), torch.from_numpy(kspace.mask)
        return self.record.preprocessing.apply_kspace(samples, mask, kspace.geometry)


def occupied_window(image: Tensor, largest: Sequence[int]) -> tuple[slice, ...]:
    """The part of z-scored ``(B, C, D, H, W)`` volumes to segment: all tissue, and air up to ``largest`` voxels."""
    window = []
    for axis, wanted in enumerate(largest, start=2):
        length = image.shape[axis]
        start, stop = 0, length
        if length > wanted:
            brightest = image.amax([other for other in range(5) if other != axis])
            occupied = (brightest >= image.min() / 2).nonzero()  # halfway from air to the tissue's mean
            first, last = (int(occupied[0]), int(occupied[-1]) + 1) if len(occupied) else (0, length)
            size = max(last - first, wanted)
            start = min(max((first + last - size) // 2, 0), length - size)
            stop = start + size
        window.append(slice(start, stop))
    return tuple(window)
