"""Training on a GPU. ``--rehearse-gpu`` runs the same on a CPU, where Lightning turns float16 into bfloat16."""

import csv
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import lightning
import pytest
import torch

from kaleido.core.seeding import generator_for
from kaleido.physics.acquisition import Acquisition
from kaleido.physics.phase import SmoothPhase
from kaleido.workflows.fit import fit
from kaleido.workflows.results import read_scores

NARROW = "--model.network.widths=[16,24]"
CROPS = "--model.network.train_crops=4", "--model.network.crop_size=[8,16,16]"
KNEE_RECIPES = {
    "can3d": [NARROW],
    "kan3d": [NARROW, "--model.network.train_views=4"],
    "stacked": [NARROW, *CROPS],
    "painted": [NARROW, *CROPS, "--data.phantoms=0", "--data.epoch_steps=6", "--data.batch_size=2"],
    "zero-filled": ["--model.network.network.widths=[16,24]", "--data.acceleration=2"],
}
HEART_RECIPES = {
    "slices": ["--model.network.widths=[16,24,24]", "--data.batch_size=4"],
    "viewshare": [NARROW, "--data.acceleration=[2,4]"],
    "synnet": [NARROW, "--data.acceleration=2"],
    "linet": [NARROW, "--data.acceleration=2"],
    "disk": ["--data.acceleration=2"],
    "disk-paper": ["--model.network.depth=1", "--data.around_labels=false", "--data.batch_size=4"],
}
HALVES = ["bf16-mixed", "16-mixed"]
EPOCHS = 8


def options(recipe, knees, hearts, device):
    data = [f"--data.root={knees}", "--data.labels=knee", "--data.batch_size=1"]
    own = (
        [*data, *KNEE_RECIPES[recipe]] if recipe in KNEE_RECIPES else [f"--data.root={hearts}", *HEART_RECIPES[recipe]]
    )
    once = "--trainer.check_val_every_n_epoch=100", "--adapt.validations=1", "--data.num_workers=0"
    return [f"--recipe={recipe}", *own, f"--trainer.accelerator={device}", "--trainer.devices=1", *once]


def fall_of_the_loss(run):
    """From the first epoch to the last two, as a fraction."""
    rows = csv.DictReader((run / "metrics.csv").read_text().splitlines())
    first, *_, before_last, last = [float(row["train/loss"]) for row in rows if row["train/loss"]]
    return 1 - (before_last + last) / 2 / first


def learnt(fall, in_float32):
    return in_float32 > 0.1 and fall > 0.7 * in_float32


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", KNEE_RECIPES | HEART_RECIPES)
def test_half_precision_learns_as_float32_does(recipe, knees, hearts, gpu, tmp_path, record_property):
    falls = {}
    for precision in ["32-true", *HALVES[: 1 if gpu == "cpu" else 2]]:
        start, own = time.perf_counter(), [f"--trainer.precision={precision}", f"--trainer.max_epochs={EPOCHS}"]
        run = fit([*options(recipe, knees, hearts, gpu), *own, f"--out={tmp_path / precision}"])
        falls[precision] = fall_of_the_loss(run.folder)
        seconds = time.perf_counter() - start
        record_property(precision, f"loss −{falls[precision]:.0%}, Dice {run.validation_dice:.2f}, {seconds:.0f} s")
    assert all(learnt(fall, falls["32-true"]) for fall in falls.values()), falls


def test_a_run_that_skips_its_steps_does_not_count_as_learning(knees, hearts, tmp_path):
    falls = []
    for rate in 0.01, 0:
        own = [f"--model.optimizer.lr={rate}", "--trainer.max_epochs=4", f"--out={tmp_path / str(rate)}"]
        falls.append(fall_of_the_loss(fit([*options("synnet", knees, hearts, "cpu"), *own]).folder))
    assert learnt(falls[0], falls[0]) and not learnt(falls[1], falls[0]) and not learnt(falls[1], falls[1])


@pytest.mark.gpu
@pytest.mark.parametrize(("recipe", "precision"), [("kan3d", "16-mixed"), ("viewshare", "bf16-mixed")])
def test_a_resumed_run_ends_where_a_whole_one_does(recipe, precision, knees, hearts, gpu, tmp_path):
    def weights(epochs, name):
        own = [f"--trainer.precision={precision}", "--model.schedule=constant", f"--trainer.max_epochs={epochs}"]
        fit([*options(recipe, knees, hearts, gpu), *own, "--resume", f"--out={tmp_path / name}"])
        state = torch.load(tmp_path / name / "last.ckpt", "cpu")["state_dict"]
        return torch.cat([weight.flatten() for weight in state.values() if weight.ndim > 1])

    halfway, resumed, whole = weights(3, "resumed"), weights(4, "resumed"), weights(4, "whole")
    assert (resumed - whole).norm() < 0.5 * (halfway - whole).norm()  # a GPU adds in no fixed order


class SaveStatistics(lightning.Callback):
    """Saves this rank's BatchNorm means after a step, before DDP overwrites them with the first rank's."""

    def on_train_batch_end(self, trainer, module, *_):
        means = [values.cpu() for name, values in module.named_buffers() if name.endswith("running_mean")]
        torch.save(torch.cat(means), Path(trainer.default_root_dir).parent / f"means{trainer.global_rank}.pt")


def on_two_nodes(*arguments):
    """Two processes on this machine. They have a GPU each if there are two, or else share one over gloo."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "GLOO_SOCKET_IFNAME": "lo"}
    apart = torch.cuda.device_count() > 1
    command = [sys.executable, "-m", "kaleido", *map(str, arguments), "--trainer.num_nodes=2"]
    command += [
        "--trainer.strategy=DDPStrategy",
        f"--trainer.strategy.process_group_backend={'nccl' if apart else 'gloo'}",
    ]
    ranks = [
        subprocess.Popen(
            [*command, f"--trainer.devices={[rank] if apart else 1}"],
            cwd=Path(__file__).parents[2],
            env=os.environ | meeting | {"NODE_RANK": str(rank), "OMP_NUM_THREADS": "1"},
        )
        for rank in range(2)
    ]
    try:
        assert [rank.wait(timeout=200) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


@pytest.mark.gpu
def test_two_ranks_share_their_statistics_learn_and_test_as_one(kaleido, knees, hearts, gpu, tmp_path):
    run, callback = tmp_path / "run", "--trainer.callbacks+=tests.end_to_end.test_gpu.SaveStatistics"
    on_two_nodes("fit", *options("stacked", knees, hearts, gpu), callback, "--trainer.max_epochs=16", f"--out={run}")
    first, second = (torch.load(tmp_path / f"means{rank}.pt") for rank in range(2))
    assert torch.allclose(first, second, atol=1e-5) == (gpu == "cuda")  # PyTorch synchronises them on GPUs only
    assert fall_of_the_loss(run) > 0.1

    test = "test", "--ckpt_path", run, f"--trainer.accelerator={gpu}", "--out"
    on_two_nodes(*test, tmp_path / "two")
    assert kaleido(*test, tmp_path / "one", "--trainer.devices=1") == 0
    alone, shared = ([row.dice or 0 for row in read_scores(tmp_path / name / "cases.csv")] for name in ("one", "two"))
    assert max(alone) > 0.1 and shared == pytest.approx(alone, abs=0.002)


@pytest.mark.gpu
def test_the_gpu_acquires_the_cpus_kspace():
    image = torch.rand(2, 6, 20, 24)
    acquisition = Acquisition(phase=SmoothPhase(), coils=3, noise=0.2)
    on_cpu, on_gpu = (acquisition(image.to(device), [2, 4], generator_for(0)) for device in ("cpu", "cuda"))
    torch.testing.assert_close(on_gpu, on_cpu, check_device=False, rtol=0, atol=1e-3)
