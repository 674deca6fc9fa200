"""Training and scoring networks that read k-space, which is made from labelled images on the fly."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from kaleido.analysis.controls import CONTROLS, Controls
from kaleido.analysis.summary import summarise
from kaleido.core.batch import Batch, Frames, Windows, labelled_frames
from kaleido.core.devices import draw_by_weight, upload
from kaleido.core.errors import UsageError
from kaleido.core.labels import IGNORE
from kaleido.core.seeding import generator_for
from kaleido.data.augmentation import RandomAugmentation
from kaleido.data.checks import check_channels
from kaleido.data.planning import mean_mask
from kaleido.data.preprocessing import Preprocessing, ScanKind, acquire, acquire_case
from kaleido.data.reading import read_case_image
from kaleido.data.samples import HeldOut, Items
from kaleido.inference.description import describe
from kaleido.inference.record import Record
from kaleido.physics.acquisition import Acquisition, as_a_scanner, check_encoded_axes, shift
from kaleido.physics.masks import MaskModel
from kaleido.physics.phase import PhaseModel
from kaleido.training.case_data import CaseDataModule
from kaleido.training.module import SegModule

DEFAULT_ACCELERATION = 8.0


class KSpaceDataModule(CaseDataModule):
    """Cine slices or whole volumes, undersampled on the device. The defaults are the DiSK paper's acquisition.

    A scan whose file is fully sampled k-space keeps its own phase and coils.

    Args:
        root: A folder in one of the known layouts, or a manifest CSV.
        acceleration: One rate, or several for each training sample to draw from. With several, tests use 8.
        mask: Which lines are acquired.
        phase: The image's phase.
        train_phase: Replaces ``phase`` in training, so that a model can meet stronger fields than it is tested on.
        coils: Simulated receive coils.
        noise: Standard deviation of each coil's noise, relative to the image's root mean square.
        encoded_axes: 2 for cines or other slices, 3 for volumes with two phase-encode axes. By default, as the scans.
        around_labels: Keep one middle slice, cropped around its labels, as the DiSK paper does. This looks at the
            labels of held-out cases too, so its scores do not carry over to unlabelled scans.
        scanner_share: Share of the training batches of cines that are acquired as scanners do, whatever the above:
            with interleaved equispaced lines and centre lines, a strong phase, noise and several coils.
        frames: The fewest and the most frames to which training batches of cines are thinned. By default all stay.
        strip: Train on a strip of each cine, this many pixels along the readout and mostly through the structures.
            Undersampling mixes no pixels along the readout, so a strip has the whole image's artefacts.
    """

    needs_controls = True
    validation_cost = 2.4

    def __init__(
        self,
        root: str | Path,
        acceleration: float | list[float] = DEFAULT_ACCELERATION,
        mask: MaskModel | None = None,
        phase: PhaseModel | None = None,
        train_phase: PhaseModel | None = None,
        coils: int = 1,
        noise: float = 0.0,
        encoded_axes: int | None = None,
        around_labels: bool = False,
        scanner_share: float = 0.0,
        frames: tuple[int, int] | None = None,
        strip: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(root, **kwargs)
        self.accelerations = [
            float(x) for x in ([acceleration] if isinstance(acceleration, int | float) else acceleration)
        ]
        if not self.accelerations:
            raise UsageError("Give at least one acceleration.")
        if encoded_axes is not None:
            check_encoded_axes(encoded_axes)
        self.acquisition = Acquisition(mask, phase, coils, noise)
        self.train_acquisition = Acquisition(mask, train_phase or phase, coils, noise)
        self._encoded_axes = encoded_axes
        self.around_labels = around_labels
        if not 0 <= scanner_share <= 1 or (frames and not 1 <= frames[0] <= frames[1]) or (strip or 1) < 1:
            raise UsageError(
                "Give a scanner_share from 0 to 1, frames as [fewest, most] and a positive strip, "
                f"not {scanner_share}, {frames} and {strip}."
            )
        self.scanner_share, self.frames, self.strip = scanner_share, frames, strip

    @property
    def encoded_axes(self) -> int:
        return self.native_preprocessing.kind.encoded_axes

    @property
    def test_acceleration(self) -> float:
        return self.accelerations[0] if len(set(self.accelerations)) == 1 else DEFAULT_ACCELERATION

    @cached_property
    def native_preprocessing(self) -> Preprocessing:
        first = read_case_image(self.collection.cases[0], self.read_options)
        return Preprocessing(ScanKind.acquired_as(first, self._encoded_axes), magnitude=True)

    def prepare_data(self) -> None:
        """Also refuse, before any training, an acquisition that the smallest scan cannot have."""
        if self.trainer and self.trainer.predicting:
            return
        check_channels(self.cases, 1, "simulated k-space")
        frames, lines = min((entry.shape[2:4] for entry in self.cases), key=lambda shape: shape[0] * shape[1])
        for rate in set(self.accelerations):
            self.acquisition.mask((frames, lines), rate, generator_for(), self.encoded_axes)

    def record(self) -> Record:
        acquisition = {
            "acceleration": self.accelerations,
            "mask": describe(self.acquisition.mask),
            "phase": describe(self.acquisition.phase),
            "coils": self.acquisition.coils,
            "noise": self.acquisition.noise,
            "encoded_axes": self.encoded_axes,
            "around_labels": self.around_labels,
        }
        commonest = mean_mask(self.training_cases, self.label_set)
        return replace(super().record(), acquisition=acquisition, mean_mask=commonest)

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        return batch._replace(labelled=labelled_frames(batch.target)) if isinstance(batch, Items) else batch

    def training_batch(self, items: Items, generator: torch.Generator) -> Batch:
        labelled = labelled_frames(items.target) if items.labelled is None else items.labelled
        if self.frames and self.preprocessing.cines:
            count = int(torch.randint(self.frames[0], self.frames[1] + 1, (), generator=generator))
            items, labelled = _thinned(items, labelled, count)
        if len(set(items.acquired)) == 1:
            kspace, mask, target = self._acquire(items, labelled, items.acquired[0], generator)
        else:
            groups, order = [], np.argsort(items.acquired, kind="stable")
            for acquired, rows in zip((False, True), np.split(order, [items.acquired.count(False)]), strict=True):
                own = upload(rows, items.image.device)
                group = Items(items.image[own], items.target[own], ())
                groups.append(self._acquire(group, labelled[rows], acquired, generator))
            spectra, masks, targets = zip(*groups, strict=True)
            kspace = pad_sequence([coils for group in spectra for coils in group], batch_first=True)
            mask, target, labelled = torch.cat(masks), torch.cat(targets), labelled[order]
        batch = Batch.of((kspace, upload(mask, kspace.device)), target, generator, items.ids)
        batch.lines = int(mask.sum(dim=(1, 2)).max())
        if self._keeps_frames and (self.preprocessing.cines or labelled.all()):
            batch.labelled = labelled
        return batch

    @property
    def _keeps_frames(self) -> bool:
        """A user's own augmentation may move or drop frames."""
        return self.augmentation is None or type(self.augmentation) is RandomAugmentation

    def _acquire(
        self, items: Items, labelled: Frames, acquired: bool, generator: torch.Generator
    ) -> tuple[Tensor, Tensor, Tensor]:
        """K-space, its mask on the CPU and the target, of items that are all coil images or all magnitudes."""
        augmentation, kind = self.augmentation, self.preprocessing.kind
        if acquired and isinstance(augmentation, RandomAugmentation):
            augmentation = augmentation.geometric()
        images = self.augmented(
            items if acquired else items._replace(image=items.image[:, :1]), augmentation, generator
        )
        if self.strip and self.strip < images.size[2] and kind is ScanKind.CINE:
            labelled = labelled if self._keeps_frames else labelled_frames(images.target)
            image, target = images.patches(_strips(images, labelled, self.strip))
        else:
            (image,), target = images.inputs, images.target
        drawn = torch.randint(len(self.accelerations), (len(image),), generator=generator).tolist()
        rates, acquisition = [self.accelerations[index] for index in drawn], self.train_acquisition
        if self.scanner_share and kind is ScanKind.CINE and torch.rand((), generator=generator) < self.scanner_share:
            acquisition = as_a_scanner(image.shape[3], max(rates), generator)
        return *acquire(image, acquisition, rates, generator, kind), target

    def held_out_inputs(self, held_out: HeldOut) -> HeldOut:
        rate = self.test_acceleration
        if self.trainer and self.trainer.state.fn == "fit":  # the best checkpoint has to serve every rate
            rate = self._validation_rates[held_out.case.id]
        preprocessing = self.held_out_preprocessing
        (items,) = held_out.inputs
        kspace, mask = acquire_case(items, held_out.case.id, self.acquisition, rate, self.seed, preprocessing.kind)
        return replace(
            held_out,
            inputs=preprocessing.resize_kspace(kspace, mask, held_out.truth.geometry),
            control=held_out.control and self.held_out_inputs(held_out.control),
            acceleration=mask.numel() / int(mask.sum()),
        )

    @cached_property
    def _validation_rates(self) -> dict[str, float]:
        rates = sorted(set(self.accelerations), key=lambda rate: abs(rate - DEFAULT_ACCELERATION))
        return {entry.case.id: rates[index % len(rates)] for index, entry in enumerate(self.split("val"))}


def _thinned(items: Items, labelled: Frames, frames: int) -> tuple[Items, Frames]:
    """With so many frames spread over the cycle, if it has more. A labelled frame stands in for its neighbours."""
    total, device = items.target.shape[1], items.target.device
    if frames >= total:
        return items, labelled
    time = np.arange(total)
    bins = np.searchsorted(time * frames // total, np.arange(frames))
    chosen = np.maximum.reduceat(time + total * labelled, bins, axis=1) % total
    kept = torch.arange(len(chosen), device=device)[:, None], upload(chosen, device)
    thinned = items._replace(image=items.image.movedim(2, 1)[kept].movedim(1, 2), target=items.target[kept])
    return thinned, np.take_along_axis(labelled, chosen, axis=1)


STRIPS_ELSEWHERE = 0.2


def _strips(images: Batch, labelled: Frames, width: int) -> list[Windows]:
    """A window of each sample, mostly through the structures of its first ``labelled`` frame."""
    *size, readout = images.size
    frames = labelled.argmax(axis=1).tolist()
    _, classes = images.patches([[(slice(frame, frame + 1), slice(None, None, 4), slice(None))] for frame in frames])
    weights = (classes % IGNORE != 0).sum(dim=(1, 2)) + 1e-6
    weights = (1 - STRIPS_ELSEWHERE) * weights / weights.sum(dim=1, keepdim=True) + STRIPS_ELSEWHERE / readout
    starts = (draw_by_weight(weights, 1, images.generator) - width // 2).clamp(0, readout - width)
    return [Windows(start[None], (*size, width)) for start in F.pad(starts, (2, 0))]


SHIFT_SHARE = 0.1
"""How far the shifted control moves the anatomy along each image axis, as a share of the field of view."""


class KSpaceSegModule(SegModule):
    """For a network from k-space ``(B, coils, T, H, W)`` and mask ``(B, T, H)`` to logits ``(B, classes, T, H, W)``.

    Attributes:
        controls: From the last test, which always runs them.
    """

    data_class = KSpaceDataModule
    input_names = ("kspace", "mask")
    controls: Controls | None = None

    def setup(self, stage: str) -> None:
        super().setup(stage)
        data = self.data
        if not isinstance(data, KSpaceDataModule) or stage == "predict":
            return
        if getattr(self.network, "encoded_axes", data.encoded_axes) != data.encoded_axes:
            kind = data.native_preprocessing.kind
            raise UsageError(
                f"The scans in {data.root} are {kind}s. Build the network with encoded_axes={data.encoded_axes}."
            )

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        batch = self.as_batch(batch, batch_idx)
        rates = 1 / batch.inputs[1].float().mean(dim=(1, 2))
        self.log(
            "train/acceleration", rates.mean(), on_step=False, on_epoch=True, batch_size=len(rates), sync_dist=True
        )
        return super().training_step(batch, batch_idx)

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Any:
        if isinstance(batch, HeldOut):
            self.log("test/acceleration", batch.acceleration, batch_size=1, sync_dist=True)
            controls = {"mean_mask": self._mean_mask(batch), "shifted": self._shifted(batch)}
            if batch.control:
                controls["other_participant"] = self._other_participant(batch, batch.control)
            for name, classes in controls.items():
                if classes is not None:
                    control = self.predictor.restore(classes, batch.truth.geometry, batch.truth.frames)
                    self.score(name, control, batch, distances=False)
        return super().test_step(batch, batch_idx)

    def on_test_epoch_end(self) -> None:
        dice = {name: summarise(self.scored(name)).mean_dice for name in CONTROLS} if self.data else None
        super().on_test_epoch_end()
        self.controls = Controls(summarise(self.scores).mean_dice, **dice) if dice else None

    def _mean_mask(self, held_out: HeldOut) -> Tensor | None:
        if (commonest := self.predictor.record.mean_mask) is None:
            return None
        frames = held_out.truth.frames
        depth = len(frames) if frames and self.predictor.record.preprocessing.cines else -1
        return commonest.expand(len(held_out.inputs[0]), depth, -1, -1)

    def _shifted(self, held_out: HeldOut) -> Tensor:
        kspace, mask = held_out.inputs
        offsets = [round(SHIFT_SHARE * length) for length in kspace.shape[-2:]]
        classes = self.segment((shift(kspace, offsets, (-2, -1)), mask), held_out).classes
        return classes.roll([-offset for offset in offsets], (-2, -1))

    def _other_participant(self, held_out: HeldOut, control: HeldOut) -> Tensor:
        """The labels of the control's k-space, at the same relative slices and moments of the heartbeat."""
        (items, own_frames, _), (other_items, other_frames, _) = held_out.inputs[1].shape, control.inputs[1].shape
        frames = None
        if held_out.truth.frames and self.predictor.record.preprocessing.cines:
            frames = [frame * other_frames // own_frames for frame in held_out.truth.frames]
        return self.predictor.labels(*control.inputs, frames=frames)[torch.arange(items) * other_items // items]
