"""kaleido's own k-space file, which users can also write themselves, and its form for a single frame."""

from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from kaleido.core.errors import DataError
from kaleido.core.scan import KSpace
from kaleido.io.acquired.samples import Samples, clear_unacquired, nonzero_lines
from kaleido.io.files import check_size
from kaleido.io.hdf5 import create_hdf5, read_dataset, read_geometry

FORMAT_VERSION = 1
SPARSE_FROM = 1.1


def write_native(kspace: KSpace, path: Path) -> None:
    with create_hdf5(path, kspace.geometry) as file:
        if kspace.acceleration < SPARSE_FROM:
            file["kspace"] = kspace.samples.astype(np.complex64, copy=False)
        else:
            shape = kspace.samples.shape
            stored = file.create_dataset("kspace", shape, np.complex64, chunks=_one_line(shape))
            for index, frame, line in np.argwhere(kspace.mask).tolist():
                samples = np.ascontiguousarray(kspace.samples[index, :, frame, line], np.complex64)
                stored.id.write_direct_chunk((index, 0, frame, line, 0), samples.tobytes())
        file["mask"] = kspace.mask.astype(bool, copy=False)
        file.attrs.update(format_version=FORMAT_VERSION, encoded_axes=kspace.encoded_axes)
        if kspace.geometry.header is not None:
            file.attrs["nifti_header"] = np.frombuffer(kspace.geometry.header, np.uint8)


def read_native(file: h5py.File, path: Path) -> KSpace:
    version, encoded_axes = int(file.attrs.get("format_version", 1)), int(file.attrs.get("encoded_axes", 2))
    if version > FORMAT_VERSION:
        raise DataError(f"{path} is a k-space file of version {version}, newer than {FORMAT_VERSION}. Update kaleido.")
    if "maps" in file and "target" in file:  # also five complex axes, in another order
        raise DataError(f"{path} is from SKM-TEA's raw-data track, which is not supported. Give its image files.")
    stored = file["kspace"]
    if stored.ndim != 5 or stored.dtype.kind != "c":
        raise DataError(
            f"The kspace in {path} is {stored.dtype} of shape {stored.shape}. "
            "Store it as complex (slice, coil, frame, line, readout)."
        )
    slices, _, frames, lines, readout = stored.shape
    if encoded_axes not in (2, 3) or (encoded_axes == 3 and slices > 1):
        raise DataError(
            f"{path} has encoded_axes {encoded_axes} and {slices} slices. Use 2 for cines, or 3 with one slice."
        )
    samples = _read_samples(stored, path)
    mask = read_dataset(file["mask"], path) if "mask" in file else nonzero_lines(samples, path)
    if mask.shape != (slices, frames, lines) or not np.isin(mask, (0, 1)).all():
        raise DataError(
            f"The mask in {path} is {mask.dtype} of shape {mask.shape}, which does not fit kspace of shape "
            f"{samples.shape}. Store it as true or false, with shape (slice, frame, line) = {slices, frames, lines}."
        )
    mask = mask.astype(bool)
    clear_unacquired(samples, mask)
    shape = (frames, lines, readout) if encoded_axes == 3 else (lines, readout, slices)
    header = np.asarray(file.attrs["nifti_header"]).tobytes() if "nifti_header" in file.attrs else None
    return KSpace(samples, mask, replace(read_geometry(file, "kspace", shape, path), header=header), encoded_axes)


def is_coil_frame(file: h5py.File) -> bool:
    """Whether it has three complex axes and coil maps of that shape, as in the CMR-DL-challenge's files."""
    kspace, maps = file.get("kspace"), file.get("csm")
    are_arrays = isinstance(kspace, h5py.Dataset) and isinstance(maps, h5py.Dataset)
    return are_arrays and kspace.ndim == 3 and kspace.dtype.kind == "c" and kspace.shape == maps.shape


def read_coil_frame(file: h5py.File, path: Path) -> KSpace:
    """``(coil, readout, line)``. The maps are not needed."""
    coils, readout, lines = file["kspace"].shape
    if coils > min(readout, lines):
        raise DataError(f"The kspace in {path} is {coils, readout, lines}. Store it as (coil, readout, line).")
    samples = np.ascontiguousarray(read_dataset(file["kspace"], path).swapaxes(1, 2), np.complex64)[None, :, None]
    return KSpace(samples, nonzero_lines(samples, path), read_geometry(file, "kspace", (lines, readout, 1), path), 2)


def _one_line(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A chunk of one line. HDF5 stores no chunk that was never written, and gives any reader zeros there."""
    return 1, shape[1], 1, 1, shape[4]


def _read_samples(stored: h5py.Dataset, path: Path) -> Samples:
    """HDF5 would take as long over each missing line as over one that is there."""
    is_plain = stored.dtype == np.complex64 and not stored.id.get_create_plist().get_nfilters() and not stored.fillvalue
    if stored.chunks != _one_line(stored.shape) or not is_plain:
        return read_dataset(stored, path).astype(np.complex64, copy=False)
    check_size(path, stored.shape)
    samples, offsets = np.zeros(stored.shape, np.complex64), list[tuple[int, ...]]()
    stored.id.chunk_iter(lambda chunk: offsets.append(chunk.chunk_offset))
    for offset in offsets:
        line = np.frombuffer(stored.id.read_direct_chunk(offset)[1], np.complex64)
        samples[offset[0], :, offset[2], offset[3]] = line.reshape(stored.shape[1], -1)
    return samples
