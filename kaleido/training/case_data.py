"""What both data modules do: find, check, cache and split the cases, and serve them."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from kaleido.core.batch import Batch, as_samples
from kaleido.core.case import Case, SplitName
from kaleido.core.errors import DataError, UsageError
from kaleido.core.geometry import Side
from kaleido.core.labels import LabelSet
from kaleido.core.processes import cores_for_one_of
from kaleido.core.seeding import derive_seed, generator_for
from kaleido.data.augmentation import Augmentation, DictTransforms, RandomAugmentation
from kaleido.data.cache import Cache, CachedCase, default_cache_folder
from kaleido.data.checks import check_channels, check_label_values, found_label_set
from kaleido.data.layouts import Collection, find_cases, find_inputs
from kaleido.data.planning import choose_batch_size, median_shape, with_sides
from kaleido.data.preprocessing import Preprocessing
from kaleido.data.reading import resolve_label_set
from kaleido.data.samples import HeldOut, HeldOutCases, Items, Targets, TrainingItems
from kaleido.data.slabs import RandomSlabs
from kaleido.data.splits import SPLIT_NAMES, TEST_FRACTION, VAL_FRACTION, Splits, draw_splits, people, read_splits
from kaleido.inference.plausibility import TrainingRange
from kaleido.inference.record import Record
from kaleido.io.scans import ReadOptions
from kaleido.training.distributed import ShardLoader

MAX_WORKERS = 6
FEW_SHAPES = 8
FEWEST_TO_TEST = 5
LIGHTNINGS_LOG_INTERVAL = 50


def training_seed() -> int:
    """The seed that ``lightning.seed_everything`` set, which every rank shares."""
    return int(os.environ.get("PL_GLOBAL_SEED", 0))


class CaseDataModule(LightningDataModule, ABC):
    """Labelled scans, split by participant. Nothing is read until it is needed.

    Args:
        root: A folder in one of the known layouts, or a manifest CSV.
        labels: A named label set, a YAML or JSON file, or a mapping of names to values. By default the layout's own.
        batch_size: For each device. By default it is chosen from the scans' size.
        augment: Whether to augment training batches.
        augmentation: Replaces the default augmentation. It may be a MONAI transform with the keys image and label.
        splits: A splits.json to use, instead of drawing the splits.
        val_fraction: Share of the participants held out to choose the best checkpoint.
        test_fraction: Share of the participants held out for the final score.
        test_all: Test on every case that the model was not trained on, whatever its split.
        seed: Decides the splits, and the k-space of held-out cases.
        participant_pattern: A regular expression whose first group is the participant in a case's name.
        image_key: The image's name in HDF5 files.
        labels_key: The labels' name in HDF5 files.
        spacing: Voxel size in millimetres, for files that have none.
        cache: Folder for preprocessed cases. By default $KALEIDO_CACHE, or else ~/.cache/kaleido.
        num_workers: Processes that load batches. By default none on a CPU, and a few for each GPU.
        unlabelled: Label values that mark voxels whose class nobody knows. Neither loss nor scores count them.
        background: Label values beside 0 that count as background.
        series: Which series, echo or component of each DICOM study to read.
        side: Which knee the scans show, for files that do not say. A manifest can give it for each.
    """

    around_labels = False
    needs_controls = False
    validation_cost: ClassVar[float]
    """The time that a CPU takes to validate a case, over the time to train on all of it."""

    def __init__(
        self,
        root: str | Path,
        labels: str | dict[str, int] | None = None,
        batch_size: int | None = None,
        augment: bool = True,
        augmentation: Augmentation | Callable[..., Any] | None = None,
        splits: str | Path | None = None,
        val_fraction: float = VAL_FRACTION,
        test_fraction: float = TEST_FRACTION,
        test_all: bool = False,
        seed: int = 0,
        participant_pattern: str | None = None,
        image_key: str | None = None,
        labels_key: str | None = None,
        spacing: tuple[float, float, float] | None = None,
        cache: str | Path | None = None,
        num_workers: int | None = None,
        unlabelled: Sequence[int] = (),
        background: Sequence[int] = (),
        series: str | None = None,
        side: Side | None = None,
    ) -> None:
        super().__init__()
        if batch_size is not None and batch_size < 1:
            raise UsageError(f"batch_size must be at least 1, not {batch_size}.")
        self.root = Path(root)
        self.labels = labels
        self.batch_size = batch_size
        self.unlabelled, self.background = unlabelled, background
        if augmentation is not None and not isinstance(augmentation, Augmentation):
            augmentation = DictTransforms([augmentation])
        self.augmentation = (augmentation or RandomAugmentation()) if augment else None
        self.splits_file = splits
        self.val_fraction, self.test_fraction, self.test_all = val_fraction, test_fraction, test_all
        self.seed = seed
        self.participant_pattern = participant_pattern
        self.read_options = ReadOptions(image_key, labels_key, spacing, side=side, series=series)
        self.cache_folder = Path(cache) if cache else default_cache_folder()
        self.num_workers = num_workers
        self._first_epoch = 0
        self.trained: Record | None = None
        """The record of the model under evaluation, whose preprocessing and labels then apply."""
        self._inherited: Record | None = None
        self._inherits_spacing = False

    @property
    @abstractmethod
    def native_preprocessing(self) -> Preprocessing:
        """The preprocessing before a spacing is chosen."""

    def training_batch(self, items: Items, generator: torch.Generator) -> Batch:
        """Cached images as the network's arguments."""
        return self.augmented(items, self.augmentation, generator)

    def augmented(self, items: Items, augmentation: Augmentation | None, generator: torch.Generator) -> Batch:
        """Augment cached images. Where the augmentation allows, nothing is computed until the network reads it."""
        image, target, ids = items.image, items.target, items.ids
        spacing = self.preprocessing.spacing or (1.0,) * self.preprocessing.kind.encoded_axes
        if augmentation is None:
            return Batch(as_samples(image, target), target.shape[1:], generator, ids)
        if type(augmentation).on_demand is not Augmentation.on_demand:
            return Batch(augmentation.on_demand(image, target, spacing, generator), target.shape[1:], generator, ids)
        image, target = augmentation(image.float(), target, spacing, generator)  # it may change the size
        return Batch.of((image,), target, generator, ids)

    @abstractmethod
    def held_out_inputs(self, held_out: HeldOut) -> HeldOut:
        """``held_out`` with the network's arguments in place of its images."""

    def find(self) -> Collection:
        return find_cases(self.root, self.participant_pattern)

    @cached_property
    def collection(self) -> Collection:
        found = self.find()
        found.log_notes()
        if isinstance(self.labels, dict):
            return found.with_label_set(LabelSet.from_mapping(self.labels))
        return found.with_label_set(resolve_label_set(self.labels) if self.labels else found.label_set)

    @cached_property
    def cache(self) -> Cache:
        named = self.collection.label_set and self.collection.label_set.setting_aside(self.unlabelled, self.background)
        return Cache(self.cache_folder, replace(self.read_options, label_set=named), self.around_labels)

    @cached_property
    def cases(self) -> list[CachedCase]:
        """Every case, checked, at its own spacing."""
        cases = self.cache.load(self.collection.cases, self.native_preprocessing)
        check_channels(cases, cases[0].shape[1], cases[0].case.images[0])
        return cases

    @cached_property
    def label_set(self) -> LabelSet:
        return self.label_set_of(self.cases)

    def label_set_of(self, cases: Sequence[CachedCase]) -> LabelSet:
        given = self.collection.label_set
        model = self.trained or self._inherited
        found = {value for entry in cases for value in entry.values} - {*self.unlabelled, *self.background}
        if model and not given:
            known = set(model.label_set.values)
            if model is self.trained or found == known or (self._inherits_spacing and found < known):
                given = model.label_set
        label_set = (given or found_label_set(cases, self.root)).setting_aside(self.unlabelled, self.background)
        check_label_values(cases, label_set)
        return label_set

    @property
    def num_classes(self) -> int:
        """The structures and the background."""
        return self.label_set.num_classes

    @property
    def in_channels(self) -> int:
        return self.cases[0].shape[1]

    @cached_property
    def splits(self) -> Splits:
        return self.splits_of(self.cases, frugal=self._inherited is not None)

    def splits_of(self, cases: Sequence[CachedCase], frugal: bool) -> Splits:
        """If ``frugal``, as in fine-tuning, the default fractions hold out little or nothing of a few participants."""
        if self.splits_file:
            return read_splits(Path(self.splits_file), cases)
        count, test_fraction = len(people(cases, self.seed)), self.test_fraction
        if frugal and (self.val_fraction, test_fraction) == (VAL_FRACTION, TEST_FRACTION) and count < FEWEST_TO_TEST:
            test_fraction = 0.0
        if frugal and count <= 1 + (self.test_fraction > 0) and all(x.case.split in (None, "train") for x in cases):
            return dict.fromkeys((entry.case.participant for entry in cases), "train")
        return self._validating_on_new(draw_splits(cases, self.val_fraction, test_fraction, self.seed), cases)

    def _validating_on_new(self, splits: Splits, cases: Sequence[CachedCase]) -> Splits:
        """In fine-tuning, people whom the model has seen give their places in ``val`` to people whom it has not."""
        seen = self._inherited.digests if self._inherited else frozenset()
        groups = [group for group in people(cases, self.seed) if seen and not any(x.case.split for x in group)]

        def among(name: SplitName, is_seen: bool) -> list[list[CachedCase]]:
            own = (group for group in groups if splits[group[0].case.participant] == name)
            return [group for group in own if any(entry.digests & seen for entry in group) == is_seen]

        new = among("train", False)
        for leaving, joining in zip(among("val", True), new[: len(new) // 2], strict=False):  # new ones teach most
            splits = {**splits, **{x.case.participant: "train" for x in leaving}}
            splits.update({x.case.participant: "val" for x in joining})
        return splits

    @property
    def validates(self) -> bool:
        """Whether a fit has anything to validate on. Only fine-tuning may go without, or else this raises."""
        return bool(self.split("val") if self._inherited else self.held_out("val"))

    def validation_epochs(self, trained_fraction: float) -> float:
        """The epochs' time that a validation takes on a CPU, if a step trains on that fraction of each sample."""
        return self.validation_cost * len(self.split("val")) / (len(self.split("train")) * trained_fraction)

    def split(self, name: SplitName) -> list[CachedCase]:
        return [entry for entry in self.cases if self.splits.get(entry.case.participant) == name]

    def inherit(self, record: Record, spacing: bool = True) -> None:
        """Train on scans that lie as an earlier model's did, and with ``spacing`` at its voxel size too.

        Label maps that name no structures take that model's names if they have its values, or with ``spacing`` some.
        """
        self._inherited, self._inherits_spacing = record, spacing or self._inherits_spacing
        for name in ("preprocessing", "training_cases", "shape"):
            vars(self).pop(name, None)

    @cached_property
    def _sided_training_cases(self) -> list[CachedCase]:
        if not self.split("train"):
            raise DataError(f"{self.splits_file} lists no participant under train. Add some.")
        return with_sides(self.split("train"), self.label_set, self.cache)

    @cached_property
    def preprocessing(self) -> Preprocessing:
        geometries, earlier = [entry.geometry for entry in self._sided_training_cases], self._inherited
        steps = self.native_preprocessing.oriented_for(geometries)
        if earlier and not earlier.from_tensors and earlier.preprocessing.native == self.native_preprocessing:
            if self._inherits_spacing:
                return earlier.preprocessing
            if earlier.preprocessing.kind is steps.kind:  # or the median spacing would mix slices with pixels
                steps = earlier.preprocessing
        return steps.with_median_spacing(geometries)

    @cached_property
    def training_cases(self) -> list[CachedCase]:
        return self.cache.resample(self._sided_training_cases, self.preprocessing)

    @cached_property
    def targets(self) -> Targets:
        return Targets(self.cases, self.label_set)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """A typical training sample's ``(D, H, W)``."""
        return median_shape(self.training_cases)

    @property
    def has_few_shapes(self) -> bool:
        """Whether training batches come in a few shapes only."""
        shapes = {entry.shape[1:] for entry in self.training_cases}
        return isinstance(self.augmentation, RandomSlabs) or len(shapes) <= FEW_SHAPES

    def batch_size_on(self, device: torch.device) -> int:
        return self.batch_size or choose_batch_size(self.shape, device)

    def describe(self) -> str:
        """What the data was taken to be, in a few lines."""
        counts = [f"{len(self.split(name))} {name}" for name in SPLIT_NAMES]
        spacing = self.preprocessing.spacing
        voxels = "no spacing" if spacing is None else "×".join(f"{step:.3g}" for step in spacing) + " mm"
        return (
            f"{self.root}: {self.collection.layout}, {len(self.cases)} cases ({', '.join(counts)}).\n"
            f"{len(self.splits)} participants, {self.collection.grouping}.\n"
            f"Structures: {', '.join(self.label_set.names)}.\n"
            f"Typical size {'×'.join(map(str, self.shape))}, {voxels}."
        )

    def record(self) -> Record:
        """What a checkpoint keeps of this data."""
        digests = frozenset(x for entry in (*self.split("train"), *self.split("val")) for x in entry.digests)
        geometries, steps = [entry.geometry for entry in self.training_cases], self.preprocessing
        any_turn = getattr(self.augmentation, "rotation", 0) >= 90
        sided = self.label_set.is_one_knee or any(geometry.side for geometry in geometries)
        return Record(
            None,
            LabelSet(self.label_set.names, self.label_set.values),
            steps,
            self.in_channels,
            digests=digests,
            training_range=TrainingRange.of(geometries, steps, any_turn),
            one_sided=sided and not steps.cines,
        )

    def held_out(self, name: SplitName) -> list[CachedCase]:
        """The cases to score. Participants with a scan that the model has seen are never tested."""
        cases = self.cases if name == "test" and self.test_all else self.split(name)
        if name == "test" and self.trained:
            groups = people(self.cases, self.seed)
            seen = {x.case for group in groups if any(x.digests & self.trained.digests for x in group) for x in group}
            cases = [entry for entry in cases if entry.case not in seen]
            if not cases and seen:
                raise DataError(
                    f"The model was trained on every participant left to test in {self.root}. Use other scans."
                )
        if not cases:
            raise DataError(f"No participant of {self.root} is in the {name} split. Raise {name}_fraction.")
        return cases

    def prepare_data(self) -> None:
        if not (self.trainer and self.trainer.predicting):
            self.cases  # noqa: B018 - one process a node fills the cache before the others read it

    def state_dict(self) -> dict[str, Any]:
        return {"next_epoch": self.trainer.current_epoch + 1 if self.trainer else 0}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._first_epoch = state_dict["next_epoch"]

    def train_dataloader(self) -> DataLoader[Items] | ShardLoader[Items]:
        items = TrainingItems(self.training_cases, self.targets)
        return self.training_loader(items, self.batch_size_on(self._device), items.collate)

    def training_loader(
        self, items: Dataset[Items], batch_size: int | None, collate: Callable[[Any], Items]
    ) -> DataLoader[Items] | ShardLoader[Items]:
        # Also for one process: its order depends on seed and epoch alone, so a resumed run repeats it.
        sampler = DistributedSampler[Items](items, *self._ranks, seed=derive_seed(training_seed(), "order") % 2**31)
        sampler.set_epoch(self._first_epoch)  # workers start loading before Lightning sets it
        loader = DataLoader(
            items,
            batch_size,
            sampler=sampler,
            collate_fn=collate,
            num_workers=self._workers,
            persistent_workers=self._workers > 0,
            pin_memory=self._device.type == "cuda",
            generator=torch.Generator(),  # or the loader would draw from the stream that dropout uses
        )
        trainer: Any = self.trainer
        if trainer and trainer.log_every_n_steps == LIGHTNINGS_LOG_INTERVAL > len(loader):
            trainer.log_every_n_steps = len(loader)  # as Lightning would ask, since our batches make epochs short
        return loader if self._workers else ShardLoader(loader)

    def val_dataloader(self) -> ShardLoader[HeldOut]:
        return self.held_out_loader("val")

    def test_dataloader(self) -> ShardLoader[HeldOut]:
        return self.held_out_loader("test")

    def predict_dataloader(self) -> ShardLoader[Any]:
        """The test cases, or every scan if there are no labels."""
        try:
            self.collection  # noqa: B018
        except DataError:
            cases = find_inputs([self.root], self.read_options)[self._ranks[1] :: self._ranks[0]]
            return ShardLoader(DataLoader(cases, None))  # type: ignore[arg-type]
        return self.held_out_loader("test")

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        if isinstance(batch, Case):
            return batch
        if not isinstance(batch, HeldOut):
            return super().transfer_batch_to_device(batch, device, dataloader_idx)
        control = batch.control and self.transfer_batch_to_device(batch.control, device, dataloader_idx)
        return replace(batch, inputs=tuple(tensor.to(device) for tensor in batch.inputs), control=control)

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if not isinstance(batch, Items):
            return self.held_out_inputs(batch) if isinstance(batch, HeldOut) else batch
        position = (self.trainer.global_step, self.trainer.global_rank) if self.trainer else ()
        return self.training_batch(batch, generator_for(training_seed(), "batch", *position, *batch.ids))

    @property
    def held_out_preprocessing(self) -> Preprocessing:
        return self.trained.preprocessing if self.trained else self.preprocessing

    def held_out_loader(self, name: SplitName) -> ShardLoader[HeldOut]:
        originals, preprocessing = self.held_out(name), self.held_out_preprocessing
        if preprocessing.native != self.native_preprocessing:
            raise DataError(f"{self.root} holds another kind of scan than the model was trained on. Use the same kind.")
        if self.trained:
            check_channels(originals, self.trained.channels, "the model")
            if not self.label_set.shared_with(self.trained.label_set):
                raise DataError(
                    f"The model's structures {self.trained.label_set.names} and the data's {self.label_set.names} "
                    "share no name. Give --data.labels a file that uses the model's names."
                )
        if self.trainer and self.trainer.state.fn == "fit":  # a test has to find the side as `predict` does
            originals = with_sides(originals, self.label_set, self.cache)
        # K-space is acquired on the scan's own grid, and resized afterwards, as it is in prediction.
        inputs = self.cache.resample(
            originals, replace(preprocessing, spacing=None) if preprocessing.magnitude else preprocessing
        )
        same_classes = not self.trained or self.trained.label_set.names == self.label_set.names
        targets = self.targets if name == "val" and same_classes else None
        return self.in_order(HeldOutCases(inputs, originals, self.needs_controls and name == "test", targets))

    def in_order(self, cases: Any) -> ShardLoader[HeldOut]:
        """This process's share of a sequence of held-out cases."""
        sampler = DistributedSampler[HeldOut](cases, *self._ranks, shuffle=False)
        return ShardLoader(DataLoader(cases, batch_size=None, sampler=sampler, generator=torch.Generator()))

    @property
    def _ranks(self) -> tuple[int, int]:
        """How many processes there are, and which one this is."""
        return (self.trainer.world_size, self.trainer.global_rank) if self.trainer else (1, 0)

    @property
    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    @property
    def _workers(self) -> int:
        if self.num_workers is not None:
            return self.num_workers
        if self.trainer is None or self._device.type == "cpu":
            return 0  # the network has a better use for the cores
        return min(MAX_WORKERS, cores_for_one_of(self.trainer.num_devices))
