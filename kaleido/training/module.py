"""What both Lightning modules do: train a network, score whole cases and keep the checkpoint's record."""

import inspect
import logging
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import torch
from lightning.pytorch.cli import LRSchedulerCallable, OptimizerCallable
from torch import Tensor, nn

from kaleido.analysis.components import remove_strays
from kaleido.analysis.heart import is_short_stack
from kaleido.analysis.scoring import Matching, Score, check_tolerance
from kaleido.analysis.summary import improved_structures, summarise
from kaleido.core.batch import Batch
from kaleido.core.case import Case
from kaleido.core.errors import UsageError
from kaleido.core.labels import IGNORE, LabelSet
from kaleido.core.seeding import derive_seed, generator_for
from kaleido.data.preprocessing import Preprocessing
from kaleido.data.resampling import resize_labels
from kaleido.data.samples import HeldOut
from kaleido.inference.description import Description, describe
from kaleido.inference.fast_path import FastPath, prepare_for_training
from kaleido.inference.predictor import Prediction, Predictor, Segmented
from kaleido.inference.record import RECORD_KEY, Record, TrainedModel
from kaleido.networks.any_size import any_size_logits, training_loss
from kaleido.networks.kaleidoscope import Kaleidoscope
from kaleido.training.case_data import CaseDataModule, training_seed
from kaleido.training.fine_tuning import carry_over
from kaleido.training.foreign_batches import as_scans, as_target, unpack
from kaleido.training.losses import DiceCrossEntropyLoss, LabelledLoss, PooledLoss, is_voxelwise
from kaleido.training.metrics import CaseScores
from kaleido.training.optimisation import OptimisedModule

log = logging.getLogger(__name__)

SETTINGS_KEY = "kaleido_module"
LOSSES = {loss.__name__: loss for loss in PooledLoss.__subclasses__()}


class SegModule(OptimisedModule):
    """Trains a network, and scores held-out cases with the code that predicts.

    It takes one of kaleido's data modules, whose cases are scored on their own grid, or any loader of batches.

    Args:
        network: Returns logits ``(B, classes, D, H, W)``.
        loss: Takes logits and ``(B, 1, D, H, W)`` classes. By default Dice plus cross-entropy.
        optimizer: Makes an optimiser from the parameters. By default AdamW at 3e-3.
        schedule: ``cosine`` warms up, then decays until the epochs, the steps or the time end.
        tolerance_mm: Of the surface Dice.
        lr_scheduler: Makes a scheduler from the optimiser, which replaces ``schedule``. It steps after each epoch,
            or after each batch if it is cyclic. ``ReduceLROnPlateau`` watches ``val/loss``.

    Attributes:
        scores: The rows of ``cases.csv`` from the last validation or test.
    """

    data_class: ClassVar[type[CaseDataModule]]
    input_names: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        network: nn.Module,
        loss: nn.Module | None = None,
        optimizer: OptimizerCallable | None = None,
        schedule: Literal["cosine", "constant"] = "cosine",
        tolerance_mm: float = 1.0,
        lr_scheduler: LRSchedulerCallable | None = None,
    ) -> None:
        super().__init__(optimizer, schedule, lr_scheduler)
        check_tolerance(tolerance_mm)
        try:
            inspect.signature(network.forward).bind(*self.input_names)
        except TypeError:
            raise UsageError(
                f"{type(self).__name__} calls network({', '.join(self.input_names)}), which {type(network).__name__} "
                "does not take. K-space networks need a k-space recipe, and an image network in one needs ZeroFilled."
            ) from None
        self.network = network
        self.loss = DiceCrossEntropyLoss() if loss is None else loss
        self.tolerance_mm = tolerance_mm
        self.description: Description | None = describe(network)
        self.record: Record | None = None
        self.scores: list[Score] = []
        self._metrics: dict[str, CaseScores] = {}
        self._predictor: Predictor | None = None
        self._step_loss: LabelledLoss | None = None

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | Path, *args: Any, trust_code: bool = False, **kwargs: Any
    ) -> Self:
        """As Lightning's, and the path is enough: it gives the network, the schedule and one of kaleido's losses.

        Pass ``loss``, ``optimizer`` or ``lr_scheduler`` again to go on training with your own.
        """
        model = TrainedModel.read(checkpoint_path)
        if "network" not in kwargs and "network" in inspect.signature(cls).parameters:
            saved = torch.load(model.path, "cpu", weights_only=True).get(SETTINGS_KEY, {})
            saved["loss"] = LOSSES[saved["loss"]]() if saved.get("loss") else None
            kwargs = saved | {"network": model.network(trust_code)} | kwargs
        kwargs.setdefault("weights_only", True)
        return super().load_from_checkpoint(model.path, *args, **kwargs)

    def forward(self, *inputs: Tensor) -> Tensor:
        return any_size_logits(self.network, inputs)

    @property
    def data(self) -> CaseDataModule | None:
        """The trainer's data module, if it is one of kaleido's."""
        data = getattr(self.trainer, "datamodule", None)
        if isinstance(data, CaseDataModule) and not isinstance(data, self.data_class):
            raise UsageError(f"{type(self).__name__} needs datamodule={self.data_class.__name__}(...).")
        return data if isinstance(data, CaseDataModule) else None

    @property
    def _fitting(self) -> bool:
        return self._trainer is not None and self.trainer.state.fn == "fit"

    def start_from(self, model: TrainedModel, label_set: LabelSet) -> None:
        """Fine-tune ``model`` for the structures of ``label_set``. Its training scans stay barred from tests."""
        taken = carry_over(model.weights, model.record.label_set, self.network, self.description, label_set)
        log.info("Starting from %d of the %d tensors in %s.", taken, len(model.weights), model.path)
        self.record = replace(model.record, label_set=label_set)

    def setup(self, stage: str) -> None:
        self._predictor = self._step_loss = None
        if stage == "fit":
            prepare_for_training(self.network, self.trainer.strategy.root_device)
            self._say_what_it_costs()
            if (data := self.data) and self.record and not self.record.from_tensors:
                data.inherit(self.record, spacing=False)
                if self.record.label_set.names != data.label_set.names:
                    self._reorder_classes(self.record.label_set, data.label_set)
            self._take_record()
        if self.data:
            self.data.trained = self.record

    def _reorder_classes(self, old: LabelSet, new: LabelSet) -> None:
        if old.num_classes == new.num_classes:  # otherwise the loss says what is wrong
            carry_over(self.network.state_dict(), old, self.network, self.description, new)

    def _say_what_it_costs(self) -> None:
        if self.description is None:
            warnings.warn(
                f"{type(self.network).__name__} does not keep its arguments as attributes, so its checkpoints cannot "
                "build it. To predict, build it yourself and call Predictor.load(path, network=...).",
                stacklevel=2,
            )
        if not is_voxelwise(self.loss) and any(
            isinstance(part, Kaleidoscope) or hasattr(part, "queries") for part in self.network.modules()
        ):
            log.warning(
                "%s may look at neighbouring voxels, so each step computes every view or voxel, and needs the memory "
                "for that. If it does not, give it the attribute voxelwise = True.",
                type(self.loss).__name__,
            )

    def _take_record(self) -> None:
        """Note what is being trained on, beside what the weights have seen before."""
        seen = self.record.digests if self.record else frozenset()
        if data := self.data:
            record = data.record()
            data.trained = self.record = replace(record, network=self.description, digests=record.digests | seen)
        elif self.record:
            self.record = Record(
                self.description, self.record.label_set, Preprocessing(), digests=seen, from_tensors=True
            )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.record:
            checkpoint[RECORD_KEY] = self.record.as_plain_data()
            loss = type(self.loss).__name__ if type(self.loss) in LOSSES.values() else None
            checkpoint[SETTINGS_KEY] = {"loss": loss, "schedule": self.schedule, "tolerance_mm": self.tolerance_mm}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.record, self._predictor = Record.from_checkpoint(checkpoint), None
        if self._trainer is None:  # the loss need not be the one that it was trained with
            state = {key: value for key, value in checkpoint["state_dict"].items() if not key.startswith("loss.")}
            checkpoint["state_dict"] = self.loss.state_dict(prefix="loss.") | state
        elif data := self.data:
            data.trained = self.record
            if self._fitting:
                data.inherit(self.record, spacing=True)
                self._take_record()

    def on_train_epoch_start(self) -> None:
        torch.manual_seed(derive_seed(training_seed(), "dropout", self.current_epoch, self.global_rank))
        super().on_train_epoch_start()

    def as_batch(self, batch: Any, batch_idx: int) -> Batch:
        """A user's own batch as one of kaleido's."""
        if isinstance(batch, Batch):
            return batch
        inputs, label = unpack(batch, self.input_names)
        if self.record is None:
            label_set = LabelSet.unnamed(range(self._count_classes(inputs)))
            self.record = Record(self.description, label_set, Preprocessing(), from_tensors=True)
        position = (self.global_step, self.global_rank) if self.training else ()
        generator = generator_for(training_seed(), "batch", batch_idx, *position)
        target = as_target(label, inputs, self.record.label_set.num_classes)
        return Batch.of(inputs, target, generator, [f"batch {batch_idx}"])

    def _count_classes(self, inputs: tuple[Tensor, ...]) -> int:
        return FastPath(self.network, self.device).preview(tuple(tensor[:1] for tensor in inputs)).shape[1]

    def loss_of(self, batch: Batch) -> Tensor:
        if self._step_loss is None:
            table = self.data.targets.may_be_background() if self.data else None
            classes = self.record.label_set.num_classes if self.record else None
            self._step_loss = LabelledLoss(self.loss, classes, None if table is None else table.to(self.device))
        return training_loss(self.network, batch, self._step_loss, self.progress if self._fitting else 1.0)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        batch = self.as_batch(batch, batch_idx)
        loss = self.loss_of(batch)
        self.log("train/loss", loss, on_step=False, on_epoch=True, batch_size=len(batch), sync_dist=True)
        return self.for_backward(loss, batch.ids)

    @property
    def predictor(self) -> Predictor:
        """A frozen copy of the network, made at the first step of an evaluation, once DDP has shared its buffers."""
        if self.record is None and self.data:
            raise UsageError("This module has not been trained. Fit it first, or pass ckpt_path.")
        if self.record and self.record.from_tensors and self.data:
            raise UsageError("This module was trained on your own loader. Give it a loader that prepares scans alike.")
        if self._predictor is None:
            record = replace(self.record, cleanup=()) if self.record and self._fitting else self.record
            self._predictor = Predictor(
                self.network, record if self.data else None, self.device, self.trainer.precision
            )
        return self._predictor

    def segment(self, inputs: tuple[Tensor, ...], held_out: HeldOut) -> Segmented:
        """What the network makes of ``inputs``, at the frames for which ``held_out`` has labels."""
        frames = held_out.truth.frames if self.predictor.record.preprocessing.cines else None
        return self.predictor.segment(inputs, held_out.truth.geometry, frames)

    def _predict(self, held_out: HeldOut, every_frame: bool) -> Prediction:
        geometry, case = held_out.truth.geometry, held_out.case.id
        if every_frame and self.predictor.record.preprocessing.cines:
            return self.predictor.restore(self.predictor.segment(held_out.inputs, geometry), geometry, case=case)
        return self.predictor.restore(self.segment(held_out.inputs, held_out), geometry, held_out.truth.frames, case)

    def score(self, name: str, prediction: Prediction, held_out: HeldOut, distances: bool) -> None:
        """Add a case to the scores called ``name``."""
        label_set = self.data.label_set if self.data else replace(prediction.label_set, unlabelled=(IGNORE,))
        if name not in self._metrics:
            self._metrics[name] = CaseScores(self.tolerance_mm, sync_on_compute=self.trainer.world_size > 1).to(
                self.device
            )
        matching = Matching(prediction.label_set, label_set)
        self._metrics[name].update(held_out.case, prediction.labels, held_out.truth, matching, distances)

    def scored(self, name: str) -> list[Score]:
        """All processes' scores called ``name``, which then start anew."""
        return self._metrics.pop(name).scores() if name in self._metrics else []

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Any:
        """Returns a case's ``Prediction``, or the classes ``(B, D, H, W)`` of a user's own batch."""
        if not isinstance(batch, HeldOut):
            return self._score_own_batch(batch, batch_idx)
        # An ejection fraction has to find end diastole and end systole without the labels.
        prediction = self._predict(batch, every_frame=not (self._fitting or is_short_stack(batch.truth.geometry)))
        self.score("cases", prediction, batch, distances=not self._fitting)
        if self._fitting:
            cleaned = replace(prediction, labels=remove_strays(prediction.labels, prediction.label_set.values))
            self.score("cleaned", cleaned, batch, distances=False)
        if batch.target is not None:
            target = resize_labels(batch.target.to(self.device), batch.inputs[0].shape[2:])
            self._log_loss(Batch.of(batch.inputs, target, generator_for("validation", batch.case.id)))
        return prediction

    def _score_own_batch(self, raw: Any, batch_idx: int) -> Tensor:
        batch, label = self.as_batch(raw, batch_idx), unpack(raw, self.input_names)[1]
        assert self.record is not None
        classes, label_set = self.predictor.labels(*batch.inputs), LabelSet.numbered(*self.record.label_set.names)
        for predicted, truth in zip(as_scans(classes, label), as_scans(batch.target, label), strict=True):
            name = f"{self.global_rank}-{self._metrics['cases'].update_count if self._metrics else 0:06}"
            held_out = HeldOut(Case(name, name, ()), (), truth)
            self.score("cases", Prediction(predicted, label_set), held_out, distances=not self._fitting)
        self._log_loss(batch)
        return classes

    def _log_loss(self, batch: Batch) -> None:
        name = "test/loss" if self.trainer.testing else "val/loss"
        self.log(name, self.loss_of(batch), batch_size=len(batch), sync_dist=True)

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Any:
        return self.validation_step(batch, batch_idx)

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Prediction | Tensor:
        """Returns a case's ``Prediction`` on its own grid, or the classes ``(B, D, H, W)`` of a user's own batch."""
        if isinstance(batch, Case):
            return self.predictor.predict(batch, self.data.read_options if self.data else None)
        if isinstance(batch, HeldOut):
            return self._predict(batch, every_frame=True)
        return self.predictor.labels(*unpack(batch, self.input_names)[0])

    def on_validation_epoch_end(self) -> None:
        self._finish_evaluation("val")
        if (cleaned := self.scored("cleaned")) and self.record:
            self.record = replace(self.record, cleanup=improved_structures(self.scores, cleaned))

    def on_test_epoch_end(self) -> None:
        self._finish_evaluation("test")

    def _finish_evaluation(self, split: str) -> None:
        self.scores, self._predictor = self.scored("cases"), None
        summary = summarise(self.scores)
        dice = {
            f"{split}/dice/{name}": structure.metrics["dice"].mean for name, structure in summary.structures.items()
        }
        defined = {name: value for name, value in dice.items() if value is not None}
        self.log_dict({f"{split}/dice": summary.mean_dice or 0.0, **defined}, sync_dist=True, reduce_fx="max")
