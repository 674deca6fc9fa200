"""Lightning's settings, checked against the classes that take them, and the data, model and trainer they describe."""

import inspect
import os
from argparse import ArgumentError
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name
from types import UnionType
from typing import Any, Literal, Union, cast, get_args, get_origin

import torch
import yaml
from jsonargparse import Namespace
from lightning import Callback, Trainer, seed_everything
from lightning.fabric.plugins.environments.slurm import SLURMEnvironment
from lightning.fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins import CheckpointIO
from lightning.pytorch.utilities.seed import isolate_rng

import kaleido
from kaleido.core.errors import KaleidoError, UsageError, no_such
from kaleido.inference.precision import autocast_dtype, default_device, default_precision
from kaleido.inference.record import TrainedModel
from kaleido.models import ready_checkpoint
from kaleido.training.callbacks import AtomicCheckpointIO, RunProgress
from kaleido.training.case_data import CaseDataModule
from kaleido.training.loggers import WandbTracker
from kaleido.training.module import SegModule
from kaleido.workflows.options import NAMES, Options

_TRAINER_DEFAULTS = {
    "trainer.enable_model_summary": False,
    "trainer.num_sanity_val_steps": 0,
    "trainer.log_every_n_steps": 1,
    "trainer.check_val_every_n_epoch": None,
}
_OF_THE_MACHINE = ("root", "maps", "splits", "cache", "num_workers")  # a job may get another scratch folder
_SENT_DATA_SETTINGS = ("acceleration", "coils", "noise", "batch_size", "seed")


class Configuration(LightningCLI):
    """LightningCLI over ``options`` that were already read. Each part is built when a workflow asks for it."""

    def __init__(self, options: Options) -> None:
        for name in kaleido.__all__:  # a class is found by its short name once it has been imported
            getattr(kaleido, name)
        self.options = options
        super().__init__(save_config_callback=None, load_from_checkpoint_support=False, run=False)
        self.config = self._parsed

    def setup_parser(self, *_: Any, **__: Any) -> None:
        self.parser = _parser(LightningArgumentParser)

    def instantiate_classes(self) -> None:
        """The model has to wait for the data."""

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        options = self.options
        lenient, config = _parser(_LenientParser), Namespace()
        for name, value in options.settings:
            config = _with_setting(lenient, config, name, value)
        try:
            self._parsed = self.parser.parse_args([*options.questions, *["--help"] * options.help_all], config)
        except ArgumentError as error:
            raise UsageError(next(_wrong_names(config), None) or _as_it_is(error)) from None
        self.config = Namespace(seed_everything=False)  # or LightningCLI would seed the whole process at once
        if self._parsed.seed_everything is True:
            self._parsed.seed_everything = int(os.environ.get("PL_GLOBAL_SEED") or int.from_bytes(os.urandom(4)))

    def build(self, key: str, settings: Namespace | None = None) -> Any:
        """Construct ``data`` or ``model``."""
        with _as_usage_error():
            return self.parser.instantiate(Namespace({key: settings or self.config[key]}), instantiate_groups=False)[
                key
            ]

    @property
    def device(self) -> torch.device:
        """The kind of device that the trainer will use."""
        accelerator = self.config.trainer.accelerator
        if accelerator in ("gpu", "cuda") and torch.cuda.is_available():
            return torch.device("cuda")
        return default_device() if accelerator == "auto" else torch.device("cpu")

    def build_trainer(self, out: Path, callbacks: Sequence[Callback], loggers: Sequence[Logger]) -> Trainer:
        """A trainer with these beside the user's own, on the best device and at its fastest precision unless told."""
        settings = self.config.trainer.clone()
        if settings.accelerator == "auto":
            settings.accelerator = self.device.type
        settings.precision = settings.precision or default_precision(self.device)
        settings.sync_batchnorm &= self.device.type == "cuda"  # torch has it nowhere else
        options = vars(self.build("trainer", settings))
        bars = [RunProgress()] if options["enable_progress_bar"] is not False else []
        options["callbacks"] = [*_as_list(options["callbacks"]), *bars, *callbacks]
        options["logger"] = [*loggers, *_as_list(options["logger"])] or False
        options["default_root_dir"] = options["default_root_dir"] or out
        options["plugins"] = _as_list(options["plugins"])
        if SLURMEnvironment.detect() and not TorchElasticEnvironment.detect() and not options["plugins"]:
            # Lightning's requeueing leaves checkpoints that it later loads unasked, in place of those it was given.
            options["plugins"] = [SLURMEnvironment(auto_requeue=False)]
        if not any(isinstance(plugin, CheckpointIO) for plugin in options["plugins"]):
            options["plugins"].append(AtomicCheckpointIO())
        options["enable_checkpointing"] = any(isinstance(callback, Checkpoint) for callback in options["callbacks"])
        with _as_usage_error():
            trainer = Trainer(**options)
        autocast_dtype(trainer.precision)  # refuses a precision that the fast path does not have
        if any(word in str(settings.strategy) for word in ("spawn", "fork", "notebook")):
            raise UsageError("That --trainer.strategy leaves the scores behind in its own processes. Use ddp.")
        return trainer

    def settings(self) -> dict[str, Any]:
        """Everything that defines the run, as plain data that ``--config`` takes."""
        dumped: dict[str, Any] = yaml.safe_load(self.parser.dump(self.config, skip_unset=False))
        start = self.options.init_from
        start = str(Path(start).resolve()) if start and not ready_checkpoint(start) else start
        return dumped | {"recipe": self.options.recipe, "init_from": start}

    def defining_settings(self) -> dict[str, Any]:
        """Those that make a model what it is, by option name. Paths, hardware and limits are not among them."""
        settings = self.settings()
        defining = {name: settings[name] for name in ("recipe", "seed_everything")}
        for section in ("model", "data"):
            arguments = settings[section]["init_args"]
            defining |= {f"{section}.{name}": arguments[name] for name in arguments if name not in _OF_THE_MACHINE}
        return defining

    @contextmanager
    def seeded(self) -> Iterator[None]:
        with _keeping_seeds():
            if self.config.seed_everything is not False:
                seed_everything(self.config.seed_everything, workers=True, verbose=False)
            yield

    @contextmanager
    def tracked(self, trainer: Trainer, out: Path) -> Iterator[WandbTracker | None]:
        if not self.options.wandb:
            if self.options.wandb_cases:
                raise UsageError("--wandb_cases needs --wandb PROJECT.")
            yield None
            return
        data = self.config.data.init_args
        settings = {name: data[name] for name in _SENT_DATA_SETTINGS if name in data}
        settings["network"] = self.config.model.init_args.network.class_path.rpartition(".")[2]
        tracker = WandbTracker(self.options.wandb, out, settings)
        trainer.loggers = [*trainer.loggers, tracker]
        try:
            yield tracker
        except BaseException:
            tracker.close(failed=True)
            raise
        tracker.close()


@contextmanager
def _keeping_seeds() -> Iterator[None]:
    """Afterwards the caller has its own random streams back, and the variables that seeding and tracking set."""
    before = {name: os.environ.get(name) for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS", "WANDB_ERROR_REPORTING")}
    try:
        with isolate_rng(include_cuda=torch.cuda.is_initialized()):
            yield
    finally:
        for name in before:
            os.environ.pop(name, None)
        os.environ.update({name: value for name, value in before.items() if value is not None})


def settings_of(model: TrainedModel, trust_code: bool) -> dict[str, Any]:
    """The modules, the network and the acquisition that a checkpoint was trained with."""
    module, data = ("KSpaceSeg", "KSpace") if model.record.reads_kspace else ("VolumetricSeg", "Volume")
    return {
        "model": {"class_path": f"kaleido.{module}Module", "init_args": {"network": model.description(trust_code)}},
        "data": {"class_path": f"kaleido.{data}DataModule", "init_args": dict(model.record.acquisition or {})},
    }


class _LenientParser(LightningArgumentParser):
    def validate(self, *_: Any, **__: Any) -> None:
        """Settings arrive one at a time, so what is required cannot be asked for yet."""


def _parser(kind: type[LightningArgumentParser]) -> LightningArgumentParser:
    parser = kind(prog="kaleido", description="Lightning's options.", exit_on_error=False)
    parser.add_argument("--config", action="config", help="A YAML file of settings.")
    parser.add_argument("--seed_everything", type=bool | int, default=0, help="true draws a seed, and false sets none.")
    parser.add_lightning_class_args(Trainer, "trainer")
    parser.set_defaults(_TRAINER_DEFAULTS)
    parser.add_lightning_class_args(SegModule, "model", subclass_mode=True)
    parser.add_lightning_class_args(CaseDataModule, "data", subclass_mode=True)
    parser.add_argument("--adapt.max_factor", type=int | None, help="Choose an unset factor, up to this.")
    parser.add_argument("--adapt.parts", type=bool, default=False, help="Choose unset train_views and train_crops.")
    parser.add_argument("--adapt.validations", type=int, default=0, help="Validate at least this often in a run.")
    return parser


def _with_setting(parser: LightningArgumentParser, config: Namespace, name: str, value: Any) -> Namespace:
    try:
        if isinstance(value, str):  # text may stand for a number, a list, a class or a file
            return parser.parse_args([f"--{name}={value}"], config, defaults=False)
        return cast(Namespace, parser.parse_object({name: value}, config, defaults=False))
    except ArgumentError as error:
        complaint = _wrong_setting(config, name, value) or _as_it_is(error)
    if isinstance(value, Mapping):  # the entry at fault raises its own error
        for key in sorted(value, key=lambda key: key != "class_path"):
            config = _with_setting(parser, config, name if key == "class_path" else f"{name}.{key}", value[key])
    raise UsageError(complaint)


def _wrong_setting(config: Namespace, name: str, value: Any) -> str | None:
    group, _, last = (name := name.replace(".init_args", "")).rpartition(".")
    known = _parameters(config, group)
    if not group and last not in ("model", "data", "trainer", "adapt", "seed_everything"):
        return no_such("option", f"--{name}", [f"--{x}" for x in ("data.root", "data.labels", "config", *NAMES)])
    if known and last not in known:
        return no_such("option", f"--{name}", [f"--{group}.{other}" for other in known])
    if known and (wanted := dict.fromkeys(_in_words(known[last].annotation))):
        return f"--{name} takes {' or '.join(wanted)}, not {value}."
    if isinstance(value, str) and value.isidentifier():
        return f"--{name}: There is no class {value!r}. Give one of kaleido's by name, or yours as module.Class."
    if isinstance(value, str) and all(map(str.isidentifier, value.split("."))):
        try:
            resolve_name(value)
        except (ImportError, AttributeError) as error:
            return f"--{name}: {error}. Install it, or put its folder on PYTHONPATH."
    return None


def _wrong_names(config: Namespace) -> Iterator[str]:
    """The arguments that a class does not take, and those that it needs and lacks."""
    groups = [key.removesuffix(".class_path") for key in config.keys() if key.endswith(".class_path")]  # noqa: SIM118
    for group in (*groups, "trainer"):
        given = vars(config.get(group if group == "trainer" else f"{group}.init_args") or Namespace())
        known = _parameters(config, group := group.replace(".init_args", ""))
        for name in given.keys() - known.keys():
            yield no_such("option", f"--{group}.{name}", [f"--{group}.{other}" for other in known])
        if missing := [f"--{group}.{x}" for x in known if known[x].default is known[x].empty and given.get(x) is None]:
            yield f"Give {' and '.join(missing)}."


def _parameters(config: Namespace, group: str) -> dict[str, inspect.Parameter]:
    """Of the class chosen for an option such as ``model.network``, with those that it passes on to its bases."""
    path = config.get(f"{group.replace('.', '.init_args.')}.class_path") if group else None
    kind: Any = Trainer if group == "trainer" else resolve_name(path) if path else object
    found: dict[str, inspect.Parameter] = {}
    for base in kind.__mro__[:-1]:
        own = list(inspect.signature(base.__init__).parameters.values())[1:]
        named = (x for x in own if x.kind not in (x.VAR_KEYWORD, x.VAR_POSITIONAL) and x.name != "params")
        found |= {x.name: x for x in named if x.name not in found}
        if not any(x.kind is x.VAR_KEYWORD for x in own):
            break
    return found


_IN_WORDS = {int: "a whole number", float: "a number", str: "text", bool: "true or false", dict: "a mapping"}


def _in_words(annotation: Any) -> list[str]:
    kind, parts = get_origin(annotation) or annotation, get_args(annotation)
    if kind in (Union, UnionType):
        return [words for part in parts for words in _in_words(part)]
    if kind is Literal:
        return [", ".join(map(repr, parts))]
    return ["a list in brackets"] if kind in (list, tuple, Sequence) else [_IN_WORDS[kind]] if kind in _IN_WORDS else []


def _as_it_is(error: Exception) -> str:
    return f"{str(error).strip()}\n`kaleido fit --help_all` lists the options."


@contextmanager
def _as_usage_error() -> Iterator[None]:
    """A constructor's complaint is about the options. jsonargparse wraps ours in one of its own."""
    try:
        yield
    except (ArgumentError, ValueError, TypeError, MisconfigurationException) as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, KaleidoError):
            cause = cause.__cause__ or cause.__context__
        raise cause or UsageError(_as_it_is(error)) from None


def _as_list(value: Any) -> list[Any]:
    return [] if value is None or isinstance(value, bool) else value if isinstance(value, list) else [value]
