"""The recipe ``auto``, and which of a ready model's weights suit the data."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from scipy import ndimage

from kaleido.data.cache import CachedCase
from kaleido.data.preprocessing import ScanKind, mostly_stacks
from kaleido.io.kspace import is_kspace
from kaleido.models import kspace_twin
from kaleido.training.case_data import CaseDataModule
from kaleido.training.kspace import KSpaceDataModule
from kaleido.workflows.options import Options
from kaleido.workflows.settings import Configuration

AUTO = "auto"
CASES_LOOKED_AT = 5
_OF_KSPACE = inspect.signature(KSpaceDataModule).parameters.keys() - {"root"}


def choose_recipe(options: Options) -> tuple[str, str]:
    """The recipe for the data that ``options`` name, and the reason."""
    data, reason = _data(options)
    if reason:
        is_cine = data.native_preprocessing.kind is ScanKind.CINE
        return ("viewshare", f"{reason}, of cines") if is_cine else ("zero-filled", f"{reason}, of volumes")
    if not mostly_stacks([entry.geometry for entry in data.cases]):
        if all(entry.frames and min(entry.geometry.shape) == 1 for entry in data.cases):
            return "slices", "the scans are single slices over time"
        return "stacked", "the scans are volumes"
    if data.label_set.has_sides:
        return "stacked", "the labels tell sides apart, which the mirroring of the recipe for thick slices would swap"
    if data.label_set.is_unnamed and data.num_classes > 2 and not any(map(_has_a_ring, data.cases[:CASES_LOOKED_AT])):
        return (
            "stacked",
            "the structures have no names, and so may be a left and a right one, which slices would mirror",
        )
    return "slices", "the scans are stacks of thick slices"


def _has_a_ring(entry: CachedCase) -> bool:
    """Whether its middle slice has up to three structures, one inside another, as a heart's or a prostate's does."""
    labels = entry.true_labels()
    plane = labels.array[0, 0].take(labels.geometry.shape[axis := labels.geometry.slice_axis] // 2, axis)
    rings = (ndimage.binary_fill_holes(plane == value) & (plane != value) for value in entry.values)
    return len(entry.values) <= 3 and any(plane[inside].any() for inside in rings)


def weights_for(model: str, options: Options) -> str:
    """``model``, or its twin if it is a ready model and the data is to be read as k-space."""
    twin = kspace_twin(model)
    return twin if twin and _data(options)[1] else model


def _data(options: Options) -> tuple[CaseDataModule, str]:
    """The data module without a recipe's settings, and the reason why it is one for k-space, if it is."""
    given = tuple((name, value) for name, value in options.settings if name.partition(".")[0] == "data")
    asked = "KSpace" in (options.class_of("data") or "") or _OF_KSPACE & {x for each in given for x in _names(*each)}

    def build(kind: str) -> CaseDataModule:
        defaults = {"model": "VolumetricSegModule", "model.network": "CAN3D", "data": f"{kind}DataModule"}
        data: CaseDataModule = Configuration(Options.of(defaults, replace(Options(), settings=given))).build("data")
        return data

    if asked:
        return build("KSpace"), "the options ask for k-space"
    if is_kspace((data := build("Volume")).collection.cases[0].images[0]):
        return build("KSpace"), "the files are k-space"
    return data, ""


def _names(name: str, value: Any) -> Iterator[str]:
    """The data module's arguments that a setting names, such as ``acceleration``."""
    if parts := [part for part in name.split(".")[1:] if part != "init_args"]:
        yield parts[0]
    elif isinstance(value, Mapping):
        yield from (found for key, item in value.items() for found in _names(f"{name}.{key}", item))
