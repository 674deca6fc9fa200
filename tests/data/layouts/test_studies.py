"""DICOM studies as scanners and archives export them."""

import tarfile

import numpy as np
import pydicom
import pytest

from kaleido.data.layouts import collect_inputs, find_cases, find_inputs
from kaleido.data.reading import read_case, read_case_image
from kaleido.io.scans import ReadOptions, read_image
from tests.io.foreign import DICOM_AFFINE, dicom_series, nifti, noise

CINE, VOLUME = noise(6, 5, 3, 2), noise(6, 5, 3)


def heart_study(folder, patient="P1", study="1.2", prefix="Se", cine=CINE, names=("cine",) * 3):
    """A folder for each short-axis slice, a long-axis cine, a localiser and a stack of late enhancement."""

    def series(number, array, description, offset_mm=0.0, **tags):
        tags |= {"SeriesInstanceUID": f"{study}.{number}", "SeriesNumber": number, "SeriesDescription": description}
        whose = {"PatientID": patient, "StudyInstanceUID": study, "StudyDate": "20210302"}
        dicom_series(folder / f"{prefix}{number}", array, "", offset_mm, **tags, **whose)

    series(1, VOLUME, "localizer")
    series(2, cine[:, :, :1] + 7, "cine 4CH", ImageOrientationPatient=[1, 0, 0, 0, 1, 0])
    for index, name in enumerate(names):
        series(9 + index, cine[:, :, [index]], name, 2.0 * index)
    series(20, VOLUME, "LGE")
    return series


def pixels(case, series=None):
    return np.moveaxis(read_case_image(case, ReadOptions(series=series)).array[0], 0, -1)


@pytest.mark.parametrize("names", [("cine",) * 3, ("SA base", "SA mid", "SA apex")])
def test_a_heart_study_is_its_short_axis_stack(tmp_path, caplog, names):
    heart_study(tmp_path / "study", names=names)
    for given in [tmp_path], [tmp_path / "study"], sorted(tmp_path.glob("study/*")):
        (case,) = find_inputs(given)
        assert (case.id, case.participant, case.visit) == ("study", "P1", "2021-03-02")
        with caplog.at_level("INFO", "kaleido"):
            assert np.array_equal(pixels(case), CINE)
    assert all(name in caplog.text for name in ("localizer", "cine 4CH", "LGE"))
    assert np.array_equal(pixels(case, "4ch"), CINE[:, :, :1] + 7)
    assert np.array_equal(pixels(case, "10"), CINE)
    assert np.array_equal(pixels(case, "9, 10"), CINE[:, :, :2])
    assert read_image(tmp_path / "study").array.shape == (1, 2, 6, 5, 3)


def test_a_repeated_slice_replaces_the_first_attempt(tmp_path):
    heart_study(tmp_path)(12, CINE[:, :, [1]] + 1, "cine repeat", 2.0)
    assert np.array_equal(pixels(*find_inputs([tmp_path])), CINE + np.array([0, 1, 0])[:, None])


@pytest.mark.parametrize("nested", [True, False])
def test_studies_stay_apart(tmp_path, nested):
    for number in 1, 2:
        heart_study(
            tmp_path / f"P{number}" if nested else tmp_path, f"P{number}", f"1.{number}", f"s{number}_", CINE + number
        )
    cases = find_inputs([tmp_path])
    assert [(case.id, case.participant) for case in cases] == [("P1", "P1"), ("P2", "P2")]
    assert np.array_equal([pixels(case) for case in cases], [CINE + 1, CINE + 2])


def test_each_volume_of_a_study_is_a_case_with_its_own_side(tmp_path):
    for number, name in enumerate(("SURVEY", "DESS_LEFT", "DESS_RIGHT")):
        dicom_series(tmp_path / name, VOLUME, SeriesInstanceUID=f"1.2.{number}", SeriesDescription=name)
    found = collect_inputs([tmp_path])
    assert [(case.id, case.side) for case in found.cases] == [("DESS_LEFT", "left"), ("DESS_RIGHT", "right")]
    assert "SURVEY" in found.notes[0]
    assert [case.id for case in find_inputs([tmp_path], ReadOptions(series="right"))] == ["DESS_RIGHT"]


def test_a_study_is_paired_with_the_labels_of_its_name(tmp_path):
    heart_study(tmp_path / "images/a/DICOM")
    nifti(tmp_path / "labels/a.nii", CINE % 3, DICOM_AFFINE)
    (case,) = find_cases(tmp_path).cases
    assert np.array_equal(np.moveaxis(read_case(case)[1].array[0], 0, -1), CINE % 3)


@pytest.mark.parametrize(("patients", "people"), [("ABCA", 3), ("AAAA", 4), (["anonymous"] * 3 + ["A"], 4)])
def test_the_patient_id_joins_scans_unless_an_anonymiser_gave_it(tmp_path, patients, people):
    for number, patient in enumerate(patients):
        dicom_series(tmp_path / f"images/exam{number}", VOLUME[:, :, :1], PatientID=patient)
        nifti(tmp_path / f"labels/exam{number}.nii", VOLUME)
    assert len({case.participant for case in find_cases(tmp_path).cases}) == people


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "shape", "slice_mm", "series", "other_shape"),
    [
        ("siemens_heart", (25, 256, 208, 6), 17.7, "RVOT", (25, 208, 256, 1)),
        ("ge_heart", (20, 256, 256, 12), 10, "300", (20, 256, 256, 12)),
        ("knee_t2", (1, 256, 256, 24), 4, "echo 8", (1, 256, 256, 24)),
    ],
)
def test_real_studies_are_read_as_they_unpack(real_data, tmp_path, name, shape, slice_mm, series, other_shape):
    with tarfile.open(real_data / f"studies/{name}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    (case,) = find_inputs([tmp_path])
    scans = [read_case_image(case, ReadOptions(series=choice)) for choice in (None, series)]
    assert [scan.array.shape[1:] for scan in scans] == [shape, other_shape]
    assert scans[0].geometry.spacing[2] == pytest.approx(slice_mm, abs=0.01)
    to_index, found = np.linalg.inv(np.diag([-1, -1, 1, 1]) @ scans[0].geometry.affine), 0
    with pydicom.config.disable_value_validation():
        for file in map(pydicom.dcmread, tmp_path.rglob("*.dcm")):  # each image is where its own header puts it
            *corner, index, _ = to_index @ [*map(float, file.ImagePositionPatient), 1]
            if np.allclose(corner, 0, atol=0.01):
                found += any(
                    np.array_equal(frame.T, file.pixel_array) for frame in scans[0].array[0, ..., round(index)]
                )
    assert found == shape[0] * shape[3]


def test_of_a_heart_study_only_the_folders_that_are_named_are_read(tmp_path):
    heart_study(tmp_path)
    (case,) = find_inputs([tmp_path / "Se9", tmp_path / "Se10"])
    assert case.participant == "P1" and np.array_equal(pixels(case), CINE[:, :, :2])
    (case,) = find_inputs([tmp_path / "Se1", tmp_path / "Se2"])
    assert np.array_equal(pixels(case), CINE[:, :, :1] + 7)
