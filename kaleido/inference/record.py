"""What a checkpoint holds beside its weights, so that it predicts alone."""

import pickle
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from kaleido.core.errors import DataError
from kaleido.core.labels import LabelSet
from kaleido.data.preprocessing import STACK_RATIO, Preprocessing, ScanKind
from kaleido.inference.description import Description, build_network, check_trusted
from kaleido.inference.plausibility import TrainingRange
from kaleido.io.outputs import checkpoint_of

FORMAT_VERSION = 2
RECORD_KEY = "kaleido"


@dataclass(frozen=True, eq=False)
class Record:
    """Plain data only, with no paths or participant IDs.

    Attributes:
        network: Class and arguments, or ``None`` for a network that could not be described.
        channels: Image channels that the model takes.
        acquisition: For a k-space model, the data module's acquisition arguments.
        mean_mask: For a k-space model, the commonest training class at each position.
        largest: For an image model, the largest training size along each of ``(D, H, W)``.
        cleanup: The structures whose stray pieces are removed, because that raised their validation Dice.
        digests: Of the voxels of the training and validation scans, so that ``test`` can leave them out.
        training_range: The sizes and tilts of the training scans.
        one_sided: Whether it was trained on knees that were all turned into right ones.
        from_tensors: Whether it was trained on a user's own loader, whose preprocessing is not known.
        ready: Whether it is a ready model, which checks that a scan has a voxel size and shows its anatomy.
        fine_borders: Whether the labels of resampled slices come from interpolated probabilities.
        painting: For a model trained on painted images, the arguments with which fine-tuning paints more.
    """

    network: Description | None
    label_set: LabelSet
    preprocessing: Preprocessing
    channels: int = 1
    acquisition: dict[str, Any] | None = None
    mean_mask: Tensor | None = None
    largest: tuple[int, ...] | None = None
    cleanup: tuple[str, ...] = ()
    digests: frozenset[str] = field(default_factory=frozenset)
    training_range: TrainingRange = field(default_factory=TrainingRange)
    one_sided: bool = False
    from_tensors: bool = False
    ready: bool = False
    fine_borders: bool = True
    painting: dict[str, Any] | None = None

    @property
    def reads_kspace(self) -> bool:
        return self.acquisition is not None

    def as_plain_data(self) -> dict[str, Any]:
        return vars(self) | {
            "format_version": FORMAT_VERSION,
            "label_set": self.label_set.mapping,
            "preprocessing": asdict(self.preprocessing) | {"kind": self.preprocessing.kind.value},
            "training_range": asdict(self.training_range),
            "digests": sorted(self.digests),
        }

    @classmethod
    def from_checkpoint(cls, checkpoint: Any, source: object = "The checkpoint") -> "Record":
        if not isinstance(checkpoint, dict) or RECORD_KEY not in checkpoint:
            raise DataError(f"{source} was not written by kaleido. Use the best.ckpt of a run.")
        fields = dict(checkpoint[RECORD_KEY])
        if (version := fields.pop("format_version")) > FORMAT_VERSION:
            raise DataError(f"{source} has format version {version}, from a newer kaleido. Upgrade to read it.")
        fields["label_set"] = LabelSet.from_mapping(fields["label_set"])
        if version == 1:
            fields |= _added_in_format_2(fields)
        steps = fields["preprocessing"]
        fields["preprocessing"] = Preprocessing(**steps | {"kind": ScanKind(steps["kind"])})
        fields["training_range"] = TrainingRange(**fields["training_range"])
        fields["digests"] = frozenset(fields["digests"])
        return cls(**fields)


def _added_in_format_2(fields: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had every volume in RAS, and kept only the largest size. So the range is a generous guess."""
    steps = dict(fields["preprocessing"])
    spacing, largest = steps["spacing"], fields["largest"]
    seen: dict[str, Any] = {}
    steps["kind"] = ScanKind.CINE if steps.pop("cines") else ScanKind.VOLUME
    if spacing and steps["kind"] is ScanKind.VOLUME:
        seen["tilt"] = 10.0
        if max(spacing) >= STACK_RATIO * sorted(spacing)[1]:
            steps |= {"kind": ScanKind.STACK, "slice_axis": spacing.index(max(spacing))}
    if spacing and largest:
        extent = tuple(length * step for length, step in zip(largest, spacing, strict=True))
        seen |= {"smallest_mm": tuple(0.7 * length for length in extent), "largest_mm": extent}
    one_sided = fields["label_set"].is_one_knee
    return {"preprocessing": steps, "training_range": seen, "one_sided": one_sided, "fine_borders": False}


@dataclass(frozen=True, eq=False)
class TrainedModel:
    """A checkpoint's record and its network's weights."""

    path: Path
    record: Record
    weights: dict[str, Tensor]

    @classmethod
    def read(cls, path: str | Path) -> "TrainedModel":
        """Read a checkpoint, or a run folder's best one, without running any code in it."""
        path = checkpoint_of(path)
        try:
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, ValueError, LookupError) as error:
            raise DataError(
                f"{path} is damaged, is no checkpoint, or holds Python objects that could run code. "
                "Copy it again from the run that wrote it."
            ) from error
        record = Record.from_checkpoint(checkpoint, path)
        state = checkpoint["state_dict"]
        weights = {key.removeprefix("network."): state[key] for key in state if key.startswith("network.")}
        return cls(path, record, weights)

    def description(self, trust_code: bool) -> Description:
        if self.record.network is None:
            raise DataError(
                f"{self.path} does not describe its network, which did not keep its arguments as attributes. "
                "Build the network, and pass it as Predictor.load(path, network=...)."
            )
        if not trust_code:
            check_trusted(self.record.network, self.path)
        return self.record.network

    def network(self, trust_code: bool = False) -> nn.Module:
        description = self.description(trust_code)
        try:
            with torch.random.fork_rng(devices=[]):  # its first weights must not use up the caller's random numbers
                network = build_network(description)
        except (ImportError, AttributeError, TypeError) as error:
            raise DataError(
                f"Cannot build the {description['class_path']} of {self.path} ({error}). Install its code."
            ) from error
        return self.load_into(network)

    def load_into(self, network: nn.Module) -> nn.Module:
        try:
            network.load_state_dict(self.weights)
        except RuntimeError as error:
            raise DataError(
                f"The weights in {self.path} do not fit this {type(network).__name__}. "
                "Give the network the arguments that it was trained with."
            ) from error
        return network
