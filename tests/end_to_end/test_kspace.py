import csv
import json
import shutil
from pathlib import Path

import h5py
import nibabel as nib
import numpy as np
import pytest
import torch
import yaml
from PIL import Image

from kaleido import DataError, DiSK, KSpaceDataModule, Predictor
from kaleido.core.geometry import Geometry
from kaleido.core.scan import Scan
from kaleido.data.phantoms import knee_phantom, write_hearts, write_knees
from kaleido.data.preprocessing import Preprocessing
from kaleido.data.samples import HeldOutCases
from kaleido.inference.record import Record
from kaleido.io.hdf5 import write_hdf5_case
from kaleido.io.kspace import read_kspace
from kaleido.physics.fourier import ifft
from kaleido.workflows.results import read_scores
from kaleido.workflows.undersample import undersample

SWEEP = Path(__file__).parents[2] / "examples/sweep.yaml"
ONE_STEP = "--trainer.max_steps=1"


def voxels(path):
    return np.asarray(nib.load(path).dataobj)


@pytest.fixture
def case(heart_run):
    return read_scores(heart_run / "test/cases.csv")[0].case


@pytest.fixture
def kspace(kaleido, hearts, case, tmp_path):
    path = tmp_path / f"{case}.h5"
    assert kaleido("undersample", hearts / case / f"{case}_4d.nii.gz", "--acceleration=4", "--out", path) == 0
    return path


@pytest.fixture
def predicted(kaleido, heart_run, tmp_path):
    def labels(path):
        assert kaleido("predict", heart_run, path, "--out", tmp_path / "labels", "--overwrite") == 0
        return voxels(tmp_path / "labels" / f"{path.stem}.nii.gz")

    return labels


def test_only_labelled_frames_are_scored_and_the_model_beats_its_controls(heart_run):
    scores = read_scores(heart_run / "test/cases.csv")
    assert len(scores) == 2 * 2 * 3  # participants, frames, structures
    summary = json.loads((heart_run / "test/summary.json").read_text())
    controls = summary["controls"]
    assert summary["achieved_acceleration"] == pytest.approx(4)
    assert summary["mean_dice"] > max(controls["mean_mask"], controls["other_participant"]) + 0.15
    assert controls["shifted"] == pytest.approx(summary["mean_dice"], abs=0.1)


def test_a_test_leaves_label_maps_pictures_and_cines(heart_run):
    cases = {score.case for score in read_scores(heart_run / "test/cases.csv")}
    assert {path.name for path in (heart_run / "test/labels").glob("*.nii.gz")} == {f"{case}.nii.gz" for case in cases}
    for rank in "best", "median", "worst":
        assert (heart_run / f"test/overlays/{rank}.png").stat().st_size > 10_000
        with Image.open(heart_run / f"test/overlays/{rank}.webp") as cine:
            assert cine.n_frames == 8


def test_a_test_takes_one_acceleration(refused, heart_run, tmp_path):
    assert "sweep --test" in refused("test", "--ckpt_path", heart_run, "--data.acceleration=[4,16]", "--out", tmp_path)


def test_undersample_then_predict_gives_what_test_scored(heart_run, hearts, case, kspace, predicted):
    labels = predicted(kspace)
    assert labels.shape == (40, 40, 2, 8)
    for score in read_scores(heart_run / "test/cases.csv"):
        if score.case == case and score.structure == "lv":
            ours, true = (
                labels[..., score.frame] == 3,
                voxels(hearts / case / f"{case}_frame{score.frame + 1:02d}_gt.nii.gz") == 3,
            )
            assert 2 * (ours & true).sum() / (ours.sum() + true.sum()) == pytest.approx(score.dice, abs=0.01)


@pytest.mark.parametrize("gain", [1e-6, -1e6j])
def test_labels_ignore_scale_and_global_phase_in_a_file_written_by_hand(kspace, predicted, gain, tmp_path):
    with h5py.File(kspace) as ours, h5py.File(tmp_path / "mine.h5", "w") as mine:
        mine["kspace"], mine["mask"] = ours["kspace"][:] * gain, ours["mask"][:]
    assert (predicted(kspace) == predicted(tmp_path / "mine.h5")).mean() > 0.998


def test_k_space_with_finer_pixels_is_segmented_on_its_own_grid(kaleido, heart_run, tmp_path):
    dice = {}
    for size in (40, 71):
        write_hearts(tmp_path / f"{size}", 4, seed=5, size=(size, size), frames=8, pixel_mm=3.6 * 40 / size)
        options = ["--data.root", tmp_path / f"{size}", "--data.acceleration=1", "--out", tmp_path / f"out{size}"]
        assert kaleido("test", "--ckpt_path", heart_run / "best.ckpt", *options) == 0
        dice[size] = json.loads((tmp_path / f"out{size}/summary.json").read_text())["mean_dice"]
    assert dice[71] > dice[40] - 0.07 > 0.3  # on the finer grid its borders may be better


def test_undersample_takes_the_acquisition_options(kaleido, hearts, case, tmp_path):
    options = ["--mask=equispaced", "--centre_lines=4", "--coils=3", "--noise=0.01", "--phase_strength=2"]
    assert kaleido("undersample", hearts / case, "--acceleration=4", "--out", tmp_path / "k.h5", *options) == 0
    with h5py.File(tmp_path / "k.h5") as file:
        assert file["kspace"].shape == (2, 3, 8, 40, 40)
        assert file["mask"][..., 18:22].all() and file["mask"][:].mean() == pytest.approx(1 / 4)


def test_an_image_model_refuses_undersampled_kspace(refused, knee_run, kspace, tmp_path):
    assert "with a k-space model" in refused("predict", knee_run, kspace, "--out", tmp_path)


@pytest.mark.parametrize("rate", [0.5, 1e6])
def test_impossible_accelerations(refused, hearts, case, rate, tmp_path):
    assert "acceleration" in refused("undersample", hearts / case, "--acceleration", rate, "--out", tmp_path / "k.h5")
    options = ["--recipe=disk", "--data.root", hearts, "--data.acceleration", rate, "--out", tmp_path / "run"]
    assert "acceleration" in refused("fit", *options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("recipe", ["disk", "disk-paper", "synnet", "linet"])
def test_each_recipe_trains_on_cines_of_mixed_sizes_and_an_untrained_one_is_flagged(
    kaleido, hearts, recipe, tmp_path, capsys
):
    write_hearts(tmp_path / "data", 4, seed=3, size=(37, 44), frames=6, pixel_mm=3.6)
    for patient in sorted(hearts.iterdir())[-3:]:
        shutil.copytree(patient, tmp_path / "data" / patient.name)
    assert (
        kaleido("fit", "--recipe", recipe, "--data.root", tmp_path / "data", ONE_STEP, "--out", tmp_path / "run") == 0
    )
    assert kaleido("test", "--ckpt_path", tmp_path / "run/best.ckpt") == 0
    assert "does not beat a guess" in capsys.readouterr().out
    assert json.loads((tmp_path / "run/test/summary.json").read_text())["acceleration"] == 8


ZERO_FILLED = {"class_path": "kaleido.ZeroFilled", "init_args": {"network": {"class_path": "kaleido.CAN3D"}}}


@pytest.mark.parametrize("network", [[], [f"--model.network={json.dumps(ZERO_FILLED)}"]], ids=["disk", "zero-filled"])
def test_knees_from_k_space(kaleido, knees, network, tmp_path):
    options = ["--recipe=disk", *network, "--data.root", knees, "--data.acceleration=4", ONE_STEP]
    assert kaleido("fit", *options, "--out", tmp_path / "run") == 0
    assert kaleido("test", "--ckpt_path", tmp_path / "run/best.ckpt") == 0
    image = next((knees / "images").iterdir())
    assert kaleido("undersample", image, "--acceleration=4", "--out", tmp_path / "knee.h5") == 0
    assert kaleido("predict", tmp_path / "run", tmp_path / "knee.h5", "--out", tmp_path) == 0
    labels = nib.load(tmp_path / "knee.nii.gz")
    assert labels.shape == (24, 40, 40) and np.allclose(labels.affine, nib.load(image).affine)


@pytest.fixture
def two_rates(tmp_path, hearts, monkeypatch):
    monkeypatch.setenv("KALEIDO_DATA", str(hearts))
    settings = yaml.safe_load(SWEEP.read_text())
    settings["parameters"]["data.init_args.acceleration"]["values"] = [4, 16]
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(settings))
    return tmp_path / "sweep.yaml"


def table(folder):
    return list(csv.DictReader((folder / "table.csv").read_text().splitlines()))


def test_a_sweep_trains_a_model_for_each_rate_and_resumes(kaleido, refused, two_rates, tmp_path):
    out = tmp_path / "sweep"
    assert kaleido("sweep", two_rates, "--out", out, ONE_STEP) == 0
    assert torch.load(out / "viewshare/fit-16x/best.ckpt")["kaleido"]["acquisition"]["acceleration"] == [16]
    assert not list(tmp_path.rglob("wandb"))
    rows, finished = table(out), (out / "viewshare/test-4x/cases.csv").stat().st_mtime_ns
    assert [float(row["achieved_acceleration"]) for row in rows] == pytest.approx([4, 16])
    for name in ("fit-16x", "test-16x"):
        shutil.rmtree(out / "viewshare" / name)
    assert kaleido("sweep", two_rates, "--out", out, ONE_STEP) == 0
    assert table(out) == rows and (out / "viewshare/test-4x/cases.csv").stat().st_mtime_ns == finished
    assert "other settings" in refused("sweep", two_rates, "--out", out, ONE_STEP, "--one_model")
    assert kaleido("sweep", two_rates, "--out", out, ONE_STEP, "--one_model", "--overwrite") == 0
    assert {path.name for path in (out / "viewshare").iterdir()} == {"fit", "test-4x", "test-16x"}


def test_a_sweep_of_a_checkpoint_tabulates_the_papers_distance(kaleido, two_rates, heart_run, tmp_path):
    assert kaleido("sweep", two_rates, "--test", heart_run / "best.ckpt", "--out", tmp_path / "out") == 0
    at_four, scores = table(tmp_path / "out")[0], read_scores(heart_run / "test/cases.csv")
    distances = np.array([score.hd_mm for score in scores], float).reshape(2, 2, 3)  # case, frame, structure
    assert float(at_four["hd_pixels"]) == pytest.approx(np.nanmean(distances, axis=1).max(axis=1).mean() / 3.6)
    assert float(at_four["dice"]) == pytest.approx(np.mean([score.dice for score in scores]))
    assert (tmp_path / "out/sweep.png").stat().st_size > 10_000


def test_a_long_stack_gets_an_ejection_fraction_from_every_frame(kaleido, two_rates, heart_run, tmp_path):
    write_hearts(tmp_path / "stacks", 2, seed=4, size=(40, 40), frames=8, slices=8, pixel_mm=3.6)
    options = ["--test", heart_run, "--data.root", tmp_path / "stacks", "--out", tmp_path / "out"]
    assert kaleido("sweep", two_rates, *options) == 0
    errors = []
    for path in (tmp_path / "out").glob("*/test-4x/labels/*.nii.gz"):
        predicted = (voxels(path) == 3).sum(axis=(0, 1, 2))
        assert predicted.all()
        true = [(voxels(file) == 3).sum() for file in (tmp_path / "stacks" / path.name.split(".")[0]).glob("*_gt*")]
        errors.append(100 * abs(predicted.min() / predicted.max() - min(true) / max(true)))
    assert float(table(tmp_path / "out")[0]["lv_ef_error"]) == pytest.approx(np.mean(errors))


def test_overwriting_a_sweep_never_deletes_the_checkpoint_that_it_tests(
    kaleido, refused, two_rates, heart_run, tmp_path
):
    run, sweep = shutil.copytree(heart_run, tmp_path / "runs/heart"), ["sweep", two_rates, "--out", tmp_path / "runs"]
    assert kaleido(*sweep, "--test", run / "best.ckpt") == 0
    assert "other settings" in refused(*sweep, "--test", run / "last.ckpt")
    assert kaleido(*sweep, "--one_model", ONE_STEP, "--overwrite") == 0
    assert (run / "best.ckpt").exists() and not (run / "test-4x").exists()
    assert "one of the inputs" in refused(*sweep, "--test", tmp_path / "runs/viewshare/fit/best.ckpt", "--overwrite")


def test_crossval_pools_the_controls(kaleido, hearts, tmp_path):
    assert (
        kaleido("crossval", "--recipe=viewshare", "--data.root", hearts, ONE_STEP, "--folds=2", "--out", tmp_path) == 0
    )
    pooled, *folds = (json.loads((tmp_path / x / "summary.json").read_text()) for x in ("", "fold0/test", "fold1/test"))
    assert pooled["controls"]["mean_mask"] == pytest.approx(np.mean([fold["controls"]["mean_mask"] for fold in folds]))
    assert pooled["controls"]["flags"]


def test_crossval_keeps_a_users_own_folds(refused, hearts, tmp_path):
    (tmp_path / "folds.json").write_text(mine := json.dumps({"folds": [["a"], ["b"]]}))
    assert "folds.json already exists" in refused(
        "crossval", "--recipe=viewshare", "--data.root", hearts, "--out", tmp_path
    )
    assert (tmp_path / "folds.json").read_text() == mine


@pytest.mark.parametrize("stored", ["iwoai", "lps", "left"])
def test_a_knees_k_space_is_upright_in_test_and_in_predict_however_it_is_stored(stored, tmp_path):
    image, labels = knee_phantom(0, (16, 24, 20))
    upright = image.array[0, 0]
    if stored == "iwoai":
        write_knees(tmp_path / "data", 1, (16, 24, 20), layout="iwoai")
        write_knees(tmp_path / "plain", 1, (16, 24, 20), layout="nifti")
        upright = voxels(next(tmp_path.glob("plain/images/*")))
    else:
        flips = [-1, -1, 1] if stored == "lps" else [1, 1, 1]
        geometry = Geometry((16, 24, 20), np.diag([*flips, 1.0]), side="left" if stored == "left" else None)
        scans = (Scan(np.flip(scan.array, (2, 3) if stored == "lps" else 2), geometry) for scan in (image, labels))
        write_hdf5_case(tmp_path / "data/knee.h5", *scans)
    data, preprocessing = KSpaceDataModule(tmp_path / "data", acceleration=1), Preprocessing(magnitude=True)
    data.trained = Record(None, data.label_set, preprocessing, acquisition={})
    tested, _ = data.held_out_inputs(HeldOutCases(data.cases, data.cases, preprocessing)[0]).inputs
    undersample(data.cases[0].case.images[0], 1, tmp_path / "k.h5")
    from_file, _ = Predictor(DiSK(depth=1), data.trained).prepare(read_kspace(tmp_path / "k.h5"), "k.h5")
    for kspace in (tested, from_file):
        assert np.allclose(ifft(kspace, (-3, -2, -1)).abs()[0, 0], upright / upright.max(), atol=2e-3)


def test_a_blank_slice_of_a_large_stack_is_background(monkeypatch):
    monkeypatch.setattr("kaleido.inference.predictor.CHUNK_VOXELS", 1)
    kspace, mask = torch.randn(2, 1, 4, 8, 8, dtype=torch.complex64), torch.ones(2, 4, 8, dtype=torch.bool)
    kspace[1] = 0
    predictor = Predictor(DiSK(depth=1))
    assert not predictor.labels(kspace, mask)[1].any()
    with pytest.raises(DataError, match="all zero"):
        predictor.labels(kspace * 0, mask)
