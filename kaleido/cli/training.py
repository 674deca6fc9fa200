"""The commands that run Lightning: ``fit``, ``validate``, ``test``, ``crossval``, ``sweep`` and ``demo``.

Their help names the usual options. Lightning's parser lists hundreds more.
"""

import logging
import shlex
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from kaleido.cli import DONE, values
from kaleido.cli.arguments import CommandParser
from kaleido.cli.process import reuse_freed_memory, slow_imports
from kaleido.recipes import recipe_names
from kaleido.workflows.options import Options


class TrainingParser(CommandParser):
    """Describes the usual options, and passes every option on."""

    def __init__(self, command: str, usage: str, *examples: str) -> None:
        super().__init__(command, *examples)
        self.usage = f"%(prog)s {usage} [options]"
        self.add_argument("--help_all", action="store_true", help="list every option, Lightning's included")

    def describe(self, option: str, text: str) -> None:
        """``option`` is a name, followed by a word for its value if it takes one."""
        name, _, value = option.partition(" ")
        if value:
            self.add_argument(name, metavar=value, help=text)
        else:
            self.add_argument(name, action="store_true", help=text)

    def read(self, arguments: list[str]) -> Options:
        options = Options.of(arguments)
        if options.help or options.help_all:
            self.print_help()
        if options.help:
            self.exit()
        return options


def scoring_parser(command: str, *examples: str) -> TrainingParser:
    parser = TrainingParser(command, "--ckpt_path CKPT", "--ckpt_path runs/knee/best.ckpt", *examples)
    parser.describe("--ckpt_path CKPT", "a checkpoint or a run folder")
    parser.describe("--out DIR", f"folder for the scores, label maps and report; default: {command}/ in the run")
    parser.describe("--overwrite", "replace earlier results")
    parser.describe("--data.root DATA", "a labelled data set; default: the run's")
    parser.describe("--data.labels SET", "that data set's label set, if it is not the layout's or the model's")
    parser.describe("--data.splits FILE", "a splits.json that says which of its cases to score")
    parser.describe("--data.acceleration R", "for a k-space model; default: its own rate, or 8 if it has several")
    parser.describe("--wandb PROJECT", "send the scores to this wandb project")
    parser.describe("--wandb_cases", "also send case names and pictures")
    parser.describe("--new_participants", "names that the run has seen mean other people in this data set")
    parser.add_trust_code()
    return parser


@contextmanager
def lightning_command() -> Iterator[None]:
    """Keep advertisements and inapplicable advice off the screen, and let an interrupted run exit as interrupted."""
    from lightning.pytorch.utilities.exceptions import SIGTERMException

    reuse_freed_memory()
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The `srun` command is available")  # as on every node of a cluster
        warnings.filterwarnings("ignore", ".*LeafSpec", module="lightning")
        try:
            yield
        except SIGTERMException:  # its own status is 0, which a pipeline would take for a finished run
            raise SystemExit(128 + signal.SIGTERM) from None
        except SystemExit as leaving:
            if isinstance(leaving.__context__, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            raise


def fit_parser() -> TrainingParser:
    parser = TrainingParser(
        "fit",
        "--data.root DATA",
        "--data.root scans/ --data.labels knee --out runs/knee",
        "--recipe viewshare --data.root cines/ --out runs/heart --trainer.max_time 00:00:30:00",
    )
    parser.describe("--recipe NAME", f"default: auto, which goes by the data; or {', '.join(recipe_names())}")
    parser.describe("--config FILE", "a YAML file of settings, over the recipe's and under the options after it")
    parser.describe("--data.root DATA", "a folder in one of the known layouts, or a manifest CSV")
    parser.describe("--data.labels SET", "a label set such as knee or acdc, or a file; default: the data set's own")
    parser.describe("--out DIR", "the run's folder; default: a new one in runs/")
    parser.describe("--overwrite", "replace an earlier run")
    parser.describe("--resume", "continue the run in that folder, if it has begun")
    parser.describe("--init_from CKPT", "start from these weights; with no recipe, also their network")
    parser.describe("--trainer.max_epochs N", "when to stop; default: 200, or a paper recipe's own")
    parser.describe("--trainer.max_time DD:HH:MM:SS", "when to stop; the learning rate's schedule ends then too")
    parser.describe("--trainer.devices N", "GPUs to use; default: all")
    parser.describe("--wandb PROJECT", "send the curves to this wandb project")
    parser.add_trust_code()
    parser.describe("--print_config", "show every setting, and train nothing")
    parser.describe("--data.help CLASS", "list the options of VolumeDataModule, KSpaceDataModule or PaintedDataModule")
    return parser


def run_fit(arguments: list[str]) -> int:
    options = fit_parser().read(arguments)

    with slow_imports():
        from kaleido.cli.printing import show
        from kaleido.workflows.fit import fit

    with lightning_command():
        finished = fit(options)
    if finished.validation_dice is not None and finished.dice_before is not None:
        show(
            f"Validation Dice {finished.dice_before:.3f} before fine-tuning, and {finished.validation_dice:.3f} after."
        )
    elif finished.validation_dice is not None:
        show(f"Best validation Dice {finished.validation_dice:.3f}.")
    if finished.checkpoint.exists():
        path = shlex.quote(str(finished.checkpoint))
        show(
            f"Next: kaleido test --ckpt_path {path}"
            if finished.has_test
            else f"Next: kaleido predict {path} SCAN --out DIR"
        )
    return DONE


def validate_parser() -> TrainingParser:
    return scoring_parser("validate", "--ckpt_path runs/heart --data.acceleration 16 --out scores/")


def test_parser() -> TrainingParser:
    return scoring_parser("test", "--ckpt_path runs/heart --data.root other/ --data.acceleration 16 --out scores/")


def run_validate(arguments: list[str]) -> int:
    return _run_scoring(validate_parser().read(arguments), "val")


def run_test(arguments: list[str]) -> int:
    return _run_scoring(test_parser().read(arguments), "test")


def _run_scoring(options: Options, split: Literal["val", "test"]) -> int:
    with slow_imports():
        from kaleido.cli.printing import show_scores
        from kaleido.workflows.score import score

    with lightning_command():
        show_scores(score(options, split))
    return DONE


def crossval_parser() -> CommandParser:
    parser = CommandParser("crossval", "--recipe kan3d --data.root scans/ --folds 5 --out runs/study")
    parser.usage = "%(prog)s --out DIR [--folds N] [--overwrite] [any option of fit]"
    parser.add_argument(
        "--folds", type=_folds, default=5, metavar="N", help="default: 5; or the folds.json of an earlier study"
    )
    parser.add_output_folder("folder for the folds' runs and their scores; the same command resumes in it")
    return parser


def run_crossval(arguments: list[str]) -> int:
    options, others = (parser := crossval_parser()).parse_own(arguments)
    parser.require(options)

    with slow_imports():
        from kaleido.cli.printing import show_scores
        from kaleido.workflows.crossval import crossval

    with lightning_command():
        show_scores(crossval(others, options.out, options.folds, options.overwrite))
    return DONE


def _folds(text: str) -> int | Path:
    return values.at_least(2)(text) if text.lstrip("-").isdecimal() else values.existing_path(text)


def sweep_parser() -> CommandParser:
    parser = CommandParser("sweep", "examples/sweep.yaml --data.root cines/ --out runs/sweep --one_model")
    parser.usage = "%(prog)s file --out DIR [--overwrite] [--one_model | --test CKPT ...] [any option of fit]"
    parser.add_argument("file", type=values.existing_path, help="a wandb sweep file")
    parser.add_output_folder("folder for the runs, the table and the plot; the same command resumes in it")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--one_model", action="store_true", help="train once on all rates, not once for each")
    choice.add_argument(
        "--test",
        type=values.model,
        nargs="+",
        default=(),
        metavar="CKPT",
        help="test these and train nothing; other options then go to test",
    )
    return parser


def run_sweep(arguments: list[str]) -> int:
    options, others = (parser := sweep_parser()).parse_own(arguments)
    parser.require(options)

    with slow_imports():
        from kaleido.cli.printing import show
        from kaleido.reporting.sweep import format_sweep
        from kaleido.workflows.sweep import sweep

    with lightning_command():
        swept = sweep(options.file, options.out, others, options.one_model, options.test, options.overwrite)
    show(f"{format_sweep(swept.points)}\n\nThe table and its plot are in {swept.folder}.")
    return DONE


def demo_parser() -> CommandParser:
    parser = CommandParser("demo", "--out kaleido-demo")
    text = "folder for the phantoms and both runs; default: %(default)s"
    parser.add_output_folder(text, "phantoms/README.txt", required=False, default="kaleido-demo")
    parser.add_argument(
        "--seconds", type=values.at_least(2), default=150, help="training time of both models; default: %(default)s"
    )
    return parser


def run_demo(arguments: list[str]) -> int:
    options = demo_parser().parse(arguments)

    with slow_imports():
        from kaleido.cli.printing import show_scores
        from kaleido.workflows.demo import demo

    with lightning_command():
        finished = demo(options.out, options.seconds, overwrite=options.overwrite)
    for title, scored in ("knees", finished.knee), ("hearts, from k-space at 8×", finished.heart):
        print(f"\nHeld-out phantom {title}\n")
        show_scores(scored)
    print(f"\nOpen {finished.report} to see both.")
    return DONE
