import pytest
import torch

from kaleido import Predictor
from kaleido.workflows.undersample import undersample

RECIPES = ["kan3d", "can3d", "stacked", "viewshare", "disk", "disk-paper", "synnet", "linet"]
ON_GPU = [pytest.param("cuda", precision, marks=pytest.mark.gpu) for precision in ("bf16-mixed", "16-mixed", "32-true")]


@pytest.mark.parametrize("precision", ["bf16-mixed", "32-true"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_each_network_trains_with_an_absent_class(kaleido, knees, hearts, recipe, precision, tmp_path):
    root, present = (knees, 10) if recipe in RECIPES[:3] else (hearts, 3)
    labels = {f"structure_{value}": value for value in range(1, present + 2)}
    options = ["--trainer.accelerator=cpu", "--trainer.devices=1", f"--trainer.precision={precision}"]
    data = ["--data.root", root, "--data.labels", labels, "--data.batch_size=1"]
    assert kaleido("fit", "--recipe", recipe, *data, *options, "--trainer.max_steps=2", "--out", tmp_path) == 0
    assert all(weight.isfinite().all() for weight in torch.load(tmp_path / "last.ckpt")["state_dict"].values())


@pytest.mark.parametrize(("device", "precision"), [("cpu", "bf16-mixed"), *ON_GPU])
def test_trained_models_agree_with_float32_on_a_cpu(knee_run, heart_run, knees, hearts, device, precision, tmp_path):
    kspace = undersample(min(hearts.iterdir()), 4, tmp_path / "heart.h5")
    for run, scan in (knee_run, min((knees / "images").iterdir())), (heart_run, kspace):
        ours, reference = (
            Predictor.load(run, device=where, precision=how).predict(scan).labels.array
            for where, how in ((device, precision), ("cpu", "32-true"))
        )
        assert reference.any() and (ours == reference).mean() > 0.998
