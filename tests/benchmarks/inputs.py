"""The phantoms that the commands are timed on, as gzipped NIfTI. Each function fills a folder."""

import os
import tarfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from kaleido.core.geometry import Geometry
from kaleido.core.scan import Scan
from kaleido.data.phantoms import heart_phantom, knee_phantom, write_hearts, write_knees
from kaleido.io.scans import read_label_map, write_scan
from tests.benchmarks.metrics import displaced, knee_and_prediction

OAI_MM = (0.7, 140 / 384, 140 / 384)


def small_knees(folder):
    """6 knees of 37 × 90 × 85"""
    write_knees(folder, 6, (37, 90, 85), layout="nifti")


def full_knees(folder):
    """10 knees of 160 × 384 × 384"""
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda seed: _write_case(folder, seed, *knee_phantom(seed)), range(10)))


def half_knees(folder):
    """10 knees of 80 × 192 × 192"""
    _write_halves(folder, 10)


def many_half_knees(folder):
    """40 knees of 80 × 192 × 192"""
    _write_halves(folder, 40)


def six_structures(folder):
    """The plain metrics' knee and its prediction, ten times"""
    for name, labels in zip(("predicted", "labels"), knee_and_prediction(), strict=True):
        for index in range(10):
            write_scan(labels, folder / name / f"knee{index}.nii.gz")


def small_hearts(folder):
    """12 cines of 45 × 52 × 13"""
    write_hearts(folder, 12, size=(45, 52), frames=13, pixel_mm=3.1)


def many_hearts(folder):
    """120 cines of 80 × 80 × 50"""
    write_hearts(folder, 120, frames=50)


def small_cine(folder):
    """1 cine of 45 × 52 × 13"""
    _write_case(folder, 0, *heart_phantom(0, (45, 52), 13, pixel_mm=3.1))


def stack(folder):
    """10 slices of 80 × 80 × 50"""
    _write_case(folder, 0, *heart_phantom(0, frames=50, slices=10))


def long_stack(folder):
    """10 slices of 80 × 80 × 200"""
    _write_case(folder, 0, *heart_phantom(0, frames=200, slices=10))


def ge_study(folder):
    """Sunnybrook's DICOM study, from the public scans"""
    with tarfile.open(Path(os.environ["KALEIDO_TEST_DATA"], "studies/ge_heart.tar.xz")) as archive:
        archive.extractall(folder, filter="data")


def _write_halves(folder, count):
    """They have a full knee's voxels, so that its model resamples nothing. One voxel tells them apart."""
    geometry = Geometry.from_spacing((80, 192, 192), OAI_MM)
    image, labels = (replace(scan, geometry=geometry) for scan in knee_phantom(0, geometry.shape))
    for index in range(count):
        image.array[..., 0, 0, 0] = index / count
        _write_case(folder, index, image, labels)


def _write_case(folder, index, image: Scan, labels: Scan):
    write_scan(image, folder / "images" / f"case{index}.nii.gz")
    write_scan(labels, folder / "labels" / f"case{index}.nii.gz")


def predictions_of(bench, write):
    """A good model's label maps for the input: the truth, displaced."""

    def displace(folder):
        for path in (bench.input(write) / "labels").iterdir():
            write_scan(displaced(read_label_map(path)), folder / path.name)

    displace.__name__ = f"{write.__name__}_predicted"
    return bench.input(displace)
