"""Fit DiSK's published layers to one cine's labelled frames: ``python -m tests.benchmarks.fit_one_cine FOLDER``.

A network that cannot learn one cine by heart is broken, whatever the data. The exit status is 1 below Dice 0.95.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import torch

from kaleido.core.batch import Batch
from kaleido.core.labels import IGNORE
from kaleido.core.seeding import generator_for
from kaleido.inference.fast_path import FastPath
from kaleido.inference.precision import autocast, default_precision
from kaleido.networks.disk import DiSK
from kaleido.physics.acquisition import Acquisition
from kaleido.training.losses import DiceBinaryCrossEntropyLoss

TARGET_DICE = 0.95


def read_middle_slice(folder):
    """The image and the target, both ``(1, T, H, W)``, of a patient's folder in ACDC's layout."""
    import nibabel  # here, to keep it out of the timed benchmarks, which import this whole folder

    def middle(path):
        array = nibabel.load(path).get_fdata(dtype=np.float32)
        return torch.from_numpy(array[:, :, array.shape[2] // 2])

    image = middle(folder / f"{folder.name}_4d.nii.gz").permute(2, 0, 1)
    target = torch.full(image.shape, IGNORE, dtype=torch.uint8)
    for path in folder.glob("*_frame*_gt.nii.gz"):
        target[int(path.name.split("_")[-2].removeprefix("frame")) - 1] = middle(path).byte()
    return image[None], target[None]


def fit(network, inputs, target, steps):
    loss, precision = DiceBinaryCrossEntropyLoss(), default_precision(target.device)
    optimiser = torch.optim.Adam(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, total_steps=steps, pct_start=0.1)
    for step in range(steps):
        with autocast(target.device, precision):
            logits, classes = network.sampled_logits(Batch.of(inputs, target, generator_for(step)))
        optimiser.zero_grad()
        loss(logits, classes[:, None]).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        schedule.step()


def mean_dice(labels, target):
    """Over the structures of every frame of ``(T, H, W)``."""
    predicted, true = (torch.stack([classes == k for k in (1, 2, 3)]).flatten(2) for classes in (labels, target))
    return (2 * (predicted & true).sum(-1) / (predicted.sum(-1) + true.sum(-1))).nanmean().item()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.fit_one_cine", description=__doc__)
    parser.add_argument("folder", type=Path, help="one patient's folder in ACDC's layout")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--acceleration", type=float, default=8)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    image, target = read_middle_slice(arguments.folder.resolve())
    inputs = Acquisition()(image, [arguments.acceleration], generator_for(0))
    network, start = DiSK(queries=2048), time.perf_counter()
    fit(network, inputs, target, arguments.steps)
    print(f"{arguments.steps} steps in {time.perf_counter() - start:.0f} s")

    labelled = (target[0] != IGNORE).any(dim=(1, 2))
    fast, exact = (FastPath(network, precision=precision).labels(inputs)[0] for precision in (None, "32-true"))
    dice, exact_dice = (mean_dice(labels[labelled], target[0, labelled]) for labels in (fast, exact))
    print(f"Dice {dice:.4f} on the fast path, {exact_dice:.4f} in float32")
    print(f"They agree on {(fast == exact).float().mean():.3%} of all frames' voxels")
    sys.exit(dice < TARGET_DICE)


if __name__ == "__main__":
    main()
