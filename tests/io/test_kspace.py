"""kaleido's own k-space file."""

import h5py
import nibabel as nib
import numpy as np
import pytest

from kaleido.core.errors import DataError
from kaleido.core.geometry import Geometry
from kaleido.core.scan import KSpace, Scan
from kaleido.io.kspace import is_kspace, read_kspace, write_kspace
from kaleido.io.scans import ReadOptions, read_image, write_scan
from tests.io.foreign import OBLIQUE, blobs, centred_fft, hdf5, nifti, noise

SAMPLES = noise(2, 3, 4, 5, 6, dtype=np.complex64)
MASK = np.broadcast_to([True, False, True, True, False], (2, 4, 5))


def test_labels_land_on_the_grid_of_the_image_that_was_undersampled(tmp_path):
    original = nib.Nifti1Image(noise(5, 6, 2, 4), np.diag([-1.0, -1, 1, 1]))
    original.header.set_zooms((1.5, 1.5, 10, 0.03))
    nib.save(original, tmp_path / "cine.nii")
    write_kspace(KSpace(SAMPLES, MASK, read_image(tmp_path / "cine.nii").geometry), tmp_path / "k.h5")
    kspace = read_kspace(tmp_path / "k.h5")
    assert np.array_equal(kspace.samples, SAMPLES * MASK[:, None, :, :, None])
    assert kspace.geometry.frame_time_s == pytest.approx(0.03)
    write_scan(Scan(blobs(1, 4, 5, 6, 2), kspace.geometry), tmp_path / "labels.nii")
    header = nib.load(tmp_path / "labels.nii").header
    assert header.get_zooms() == original.header.get_zooms()
    assert np.array_equal(header.get_sform(), original.affine)
    with h5py.File(tmp_path / "k.h5") as file:
        assert file.attrs["format_version"] == 1


def test_a_users_file_needs_only_kspace_and_mask(tmp_path):
    samples = np.where(MASK[:, None, :, :, None], SAMPLES, np.nan).astype(np.complex128)
    path = hdf5(tmp_path / "k.h5", kspace=samples, mask=MASK.astype(np.uint8))
    kspace = read_kspace(path)
    assert (kspace.samples.dtype, kspace.mask.dtype, kspace.encoded_axes) == (np.complex64, bool, 2)
    assert (kspace.geometry.shape, kspace.geometry.affine) == ((5, 6, 2), None)
    assert np.array_equal(kspace.samples, np.nan_to_num(samples))
    assert read_kspace(path, ReadOptions(spacing=(1, 2, 3))).geometry.spacing == (1, 2, 3)


@pytest.mark.parametrize(
    ("attrs", "arrays", "problem"),
    [
        ({}, {"mask": MASK[..., :4]}, r"does not fit.*\(2, 4, 5\)"),
        ({}, {"mask": MASK * 0.5}, "true or false"),
        ({}, {"mask": MASK & False}, "no acquired sample"),
        ({}, {"mask": MASK & [[[True]], [[False]]]}, "slice 1"),
        ({}, {"kspace": SAMPLES * 0}, "no acquired sample"),
        ({}, {"kspace": SAMPLES * np.nan}, "NaN"),
        ({}, {"kspace": SAMPLES.real}, "complex"),
        ({}, {"kspace": SAMPLES[0]}, r"\(slice, coil, frame, line, readout\)"),
        ({}, {"maps": SAMPLES, "target": SAMPLES}, "SKM-TEA"),
        ({"encoded_axes": 3}, {}, "one slice"),
        ({"format_version": 2}, {}, "Update kaleido"),
        ({"affine": np.eye(3)}, {}, "4×4"),
    ],
)
def test_bad_files_are_explained(tmp_path, attrs, arrays, problem):
    with pytest.raises(DataError, match=rf"k\.h5.*{problem}"):
        read_kspace(hdf5(tmp_path / "k.h5", attrs, **{"kspace": SAMPLES, "mask": MASK, **arrays}))


def test_an_image_is_not_kspace(tmp_path):
    for path in (nifti(tmp_path / "a.nii", noise(3, 4, 5)), hdf5(tmp_path / "a.h5", image=noise(3, 4, 5))):
        assert not is_kspace(path)
        with pytest.raises(DataError, match="kaleido undersample"):
            read_kspace(path)


@pytest.mark.parametrize("scale", [1e-6, 1e6 * np.exp(2j)])
def test_a_fully_sampled_volume_of_odd_size_gives_its_image(tmp_path, scale):
    volume = noise(5, 7, 9)
    samples = scale * centred_fft(np.stack([0.6 * volume, 0.8j * volume]), (-3, -2, -1))[None]
    write_kspace(KSpace(samples, np.ones((1, 5, 7), bool), Geometry((5, 7, 9), OBLIQUE), 3), tmp_path / "k.h5")
    assert np.allclose(read_image(tmp_path / "k.h5").array[0, 0] / abs(scale), volume, atol=1e-3)


def test_undersampled_kspace_is_no_image(tmp_path):
    with pytest.raises(DataError, match=r"undersampled 1\.7×"):
        read_image(hdf5(tmp_path / "k.h5", kspace=SAMPLES, mask=MASK))


def test_a_frame_stored_beside_its_coil_maps_has_its_lines_last(tmp_path):
    stored = np.zeros((2, 6, 5), np.complex64)
    stored[:, :, [1, 3]] = np.arange(1, 25).reshape(2, 6, 2)
    with h5py.File(tmp_path / "frame.h5", "w") as file:
        file["kspace"], file["csm"] = stored, np.ones_like(stored)
    kspace = read_kspace(tmp_path / "frame.h5")
    assert kspace.mask.tolist() == [[[False, True, False, True, False]]] and kspace.geometry.shape == (5, 6, 1)
    assert kspace.samples[0, 1, 0, 3].tolist() == [14, 16, 18, 20, 22, 24]
