"""The k-space networks against plain DiSK, on an 80×80×50 cine."""

from functools import partial

import torch

from kaleido.cli.process import reuse_freed_memory
from kaleido.inference.fast_path import FastPath
from kaleido.networks.disk import DiSK
from kaleido.physics.acquisition import Acquisition
from kaleido.physics.normalise import normalise
from kaleido.training.losses import DiceBinaryCrossEntropyLoss
from tests.benchmarks.plain_disk import PlainDiSK
from tests.benchmarks.steps import fast_step

CLASSES = 4
CINE = (50, 80, 80)


def disk_on_lines(classes):
    return DiSK(classes, tokens="lines")


def disk_on_all_queries(classes):
    return DiSK(classes, queries=None)


def random_cines(count, device, acceleration=8):
    """``(kspace, mask)`` and a target with every frame labelled."""
    inputs = Acquisition()(torch.rand(count, *CINE, device=device), [acceleration] * count, torch.Generator())
    return inputs, torch.randint(CLASSES, (count, *CINE), dtype=torch.uint8, device=device)


def plain_predict(device, acceleration, fused):
    network = PlainDiSK(CLASSES, fused=fused).to(device).eval()
    (kspace, mask), _ = random_cines(1, device, acceleration)
    kspace = normalise(kspace, mask)

    def predict():
        with torch.inference_mode():
            return network(kspace[0, 0], mask[0]).argmax(dim=0)

    return predict


def plain_train(device):
    network, loss = PlainDiSK(CLASSES).to(device), DiceBinaryCrossEntropyLoss()
    optimiser = torch.optim.Adam(network.parameters())
    (kspace, mask), target = random_cines(1, device)
    kspace = normalise(kspace, mask)

    def step():
        optimiser.zero_grad()
        loss(network(kspace[0, 0], mask[0])[None], target[:, None]).backward()
        optimiser.step()

    return step


def fast_predict(device, build, acceleration):
    reuse_freed_memory()  # as the kaleido command does
    return partial(FastPath(build(CLASSES), device).labels, random_cines(1, device, acceleration)[0])


def fast_train(device, build, cines):
    return fast_step(build(CLASSES), DiceBinaryCrossEntropyLoss(), torch.optim.Adam, *random_cines(cines, device))
