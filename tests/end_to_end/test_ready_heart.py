"""The ready model `heart`, as someone with no labels would use it."""

import csv
import json
import tarfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

from kaleido import DataError, Predictor, models
from kaleido.core.geometry import Geometry
from kaleido.core.scan import Scan
from kaleido.data.phantoms import knee_phantom
from kaleido.inference.record import TrainedModel
from kaleido.io.kspace import read_kspace
from kaleido.io.scans import ReadOptions
from kaleido.workflows.fit import configure_fit, fit
from kaleido.workflows.score import score
from kaleido.workflows.undersample import undersample

SPLITS = json.loads((models.FOLDER / "heart_splits.json").read_text())


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_its_card_gives_the_credit_and_the_licence_and_it_is_small(kaleido, capsys):
    assert kaleido("models") == 0
    card = capsys.readouterr().out
    assert all(words in card for words in ("ACDC", "CC BY-NC-SA 4.0", "kaleido fit"))
    assert 0 < sum(path.stat().st_size for path in models.FOLDER.glob("heart*.ckpt")) <= 12e6


def test_a_path_that_exists_wins_over_the_name(knee_run, hearts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("heart").mkdir()  # as a folder of scans or results is
    assert Predictor.load("heart").record.label_set.mapping == {"rv": 1, "myocardium": 2, "lv": 3}
    assert configure_fit({"init_from": "heart", "data.root": hearts}).settings()["init_from"] == "heart"
    Path("heart").rmdir()
    Path("heart").symlink_to(knee_run)
    assert "femur" in Predictor.load("heart").record.label_set.names


def test_a_scan_with_no_voxel_size_is_refused():
    with pytest.raises(DataError, match="--spacing"):
        Predictor.load("heart").predict(Scan(np.random.default_rng(0).random((1, 1, 32, 32, 4)), Geometry((32, 32, 4))))


def test_noise_and_a_knee_are_flagged():
    noise = ndimage.gaussian_filter(np.random.default_rng(0).random((1, 2, 96, 96, 8)), (0, 0, 2, 2, 0))
    predictor = Predictor.load("heart")
    for scan in Scan(noise, Geometry.from_spacing((96, 96, 8), (1.5, 1.5, 10))), knee_phantom(0, (12, 96, 96))[0]:
        assert predictor.predict(scan).findings[0].problem == "wrong_anatomy"


def test_a_ready_models_twin_takes_over_for_kspace(heart_run, hearts, tmp_path, monkeypatch):
    (tmp_path / "heart.md").touch()
    (tmp_path / "heart.ckpt").symlink_to(models.FOLDER / "heart.ckpt")
    (tmp_path / "heart-kspace.ckpt").symlink_to(heart_run / "best.ckpt")
    monkeypatch.setattr(models, "FOLDER", tmp_path)
    kspace = undersample(hearts / "patient001", 4, tmp_path / "k.h5")
    expected = Predictor.load(heart_run).predict(kspace).labels.array
    assert np.array_equal(Predictor.load("heart").predict(tmp_path / "k.h5").labels.array, expected)
    options = {"ckpt_path": "heart", "data.root": hearts, "data.acceleration": 4, "out": tmp_path / "out"}
    assert score(options).acceleration == pytest.approx(4)


@pytest.mark.real_data
def test_a_scanners_study_gives_an_ejection_fraction_and_its_long_axis_none(kaleido, real_data, tmp_path):
    with tarfile.open(real_data / "studies/siemens_heart.tar.xz") as archive:
        archive.extractall(tmp_path / "study", filter="data")
    assert kaleido("predict", "heart", tmp_path / "study", "--out", tmp_path / "short", "--measure") == 0
    (measures,) = rows(tmp_path / "short/measures/measures_wide.csv")
    assert 50 < float(measures["lv_ef"]) < 75 and 120 < float(measures["lv_edv"]) < 220
    kaleido("predict", "heart", tmp_path / "study/dicom/Se10", "--out", tmp_path / "long", "--measure")
    assert rows(tmp_path / "long/review.csv")[0]["problem"] == "wrong_anatomy"
    assert not any(row["value"] for row in rows(tmp_path / "long/measures/measures.csv"))


@pytest.mark.real_data
def test_it_is_never_tested_on_its_training_scans_even_cropped_and_it_fine_tunes(real_data, tmp_path):
    cropped = {path.name[:10] for path in real_data.glob("acdc/images/*")}
    seen, new = (sorted(cropped & set(SPLITS[name]))[:2] for name in ("train", "test"))
    for path in (x for name in (*seen, *new) for x in real_data.glob(f"acdc/*/{name}_ED*")):
        (folder := tmp_path / "data" / path.parent.name).mkdir(parents=True, exist_ok=True)
        nib.save(nib.load(path), folder / path.name)
    scored = score({"ckpt_path": "heart", "data.root": tmp_path / "data", "out": tmp_path / "test"})
    assert {row.participant for row in scored.scores} == set(new) and scored.summary.mean_dice > 0.85

    run = fit({"init_from": "heart", "data.root": tmp_path / "data", "trainer.max_steps": 1, "out": tmp_path / "run"})
    ready, tuned = TrainedModel.read("heart").record, TrainedModel.read(run.checkpoint).record
    assert (tuned.preprocessing, tuned.label_set, tuned.ready) == (ready.preprocessing, ready.label_set, False)
    assert ready.digests < tuned.digests and run.validation_dice > 0.8


@pytest.mark.real_data
def test_acquired_kspace_with_ten_coils_gives_the_one_heart_that_its_image_gives(real_data):
    path = real_data / "heart_kspace/frame.h5"
    options, predictor = ReadOptions(spacing=(2, 2, 8)), Predictor.load("heart")
    from_kspace = predictor.predict(read_kspace(path, options))
    labels, of_image = from_kspace.labels.array, predictor.predict(path, options)  # the file is fully sampled
    assert ndimage.label(labels)[1] == 1 and not from_kspace.findings
    for value in 1, 2, 3:
        ours, theirs = labels == value, of_image.labels.array == value
        assert 2 * (ours & theirs).sum() > 0.75 * (ours.sum() + theirs.sum())
