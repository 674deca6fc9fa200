"""The training step that every network's fast row times."""

import torch

from kaleido.cli.process import reuse_freed_memory
from kaleido.core.batch import Batch
from kaleido.inference.fast_path import prepare_for_training
from kaleido.inference.precision import autocast, default_precision
from kaleido.networks.any_size import training_loss
from kaleido.training.losses import LabelledLoss


def fast_step(network, loss, optimiser_class, inputs, target):
    device = target.device
    precision = default_precision(device)
    reuse_freed_memory()  # as the kaleido command does
    prepare_for_training(network.to(device), device)
    torch.backends.cudnn.benchmark = True  # as fit does
    optimiser = optimiser_class(network.parameters(), fused=True)
    generator = torch.Generator()

    def step():
        optimiser.zero_grad()
        with autocast(device, precision):
            value = training_loss(network, Batch.of(inputs, target, generator), LabelledLoss(loss))
        value.backward()
        optimiser.step()

    return step
