"""Fitting a run's settings to its data and its device, before the model is built."""

import pkgutil
from collections.abc import Iterator

import torch
from jsonargparse import Namespace

from kaleido.data.planning import affordable_fraction, choose_validation_interval
from kaleido.networks.protocols import Budget, SizesItself
from kaleido.training.case_data import CaseDataModule
from kaleido.training.fine_tuning import CLASS_COUNTS

LEAST_VALIDATIONS = 10


def adapt(config: Namespace, data: CaseDataModule, device: torch.device) -> str:
    """Set the batch size, what the network needs to know and trains on, and when to validate. Returns that in words."""
    batch_size = config.data.init_args.batch_size = data.batch_size = data.batch_size_on(device)
    facts = dict.fromkeys(CLASS_COUNTS, data.num_classes)
    facts |= {"in_channels": data.in_channels, "encoded_axes": data.preprocessing.kind.encoded_axes}
    affordable = affordable_fraction(data.shape, batch_size, device)
    budget = Budget(data.shape, affordable, config.adapt.max_factor, config.adapt.parts)
    words, trained_fraction = [f"Batch size {batch_size}"], 1.0
    for kind, arguments in _nested(config.model.init_args.network):
        arguments.update(Namespace({name: facts[name] for name in facts.keys() & vars(arguments).keys()}))
        if isinstance(kind, SizesItself):
            sizing = kind.sized(vars(arguments), budget)
            arguments.update(Namespace(sizing.arguments))
            words, trained_fraction = words + sizing.words, trained_fraction * sizing.fraction
    config.adapt.parts = False  # the saved settings hold the choice, also where it was whole volumes

    trainer = config.trainer
    if device.type == "cuda" and trainer.benchmark is None and not trainer.deterministic:
        trainer.benchmark = data.has_few_shapes  # cuDNN tries its kernels anew for each shape
    if not data.validates:
        trainer.limit_val_batches, trainer.check_val_every_n_epoch = 0, 1
        words.append("no validation, since every scan is trained on")
    elif trainer.check_val_every_n_epoch is None and trainer.val_check_interval is None:
        cost = data.validation_epochs(trained_fraction)
        epochs = trainer.check_val_every_n_epoch = choose_validation_interval(cost, device)
        config.adapt.validations = config.adapt.validations or LEAST_VALIDATIONS
        if epochs > 1:
            words.append(f"validation every {epochs} epochs and at least {config.adapt.validations} times")
    elif trainer.check_val_every_n_epoch is None and isinstance(trainer.val_check_interval, float):
        trainer.check_val_every_n_epoch = 1
    return ", ".join(words) + "."


def _nested(network: Namespace) -> Iterator[tuple[object, Namespace]]:
    """Each network's class and arguments, from a wrapper's to those of what it wraps."""
    while isinstance(network, Namespace):
        arguments = network.get("init_args") or Namespace()
        yield pkgutil.resolve_name(network.class_path), arguments
        network = arguments.get("network")
