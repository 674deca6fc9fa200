"""``kaleido measure``, and measures on the screen."""

import statistics
from argparse import ArgumentTypeError
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from kaleido.cli import DONE, SOME_FAILED, values
from kaleido.cli.arguments import CommandParser, read_options
from kaleido.cli.process import slow_imports
from kaleido.core.errors import UsageError

if TYPE_CHECKING:
    from kaleido.workflows.measure import Measured


def measure_parser() -> CommandParser:
    parser = CommandParser(
        "measure", "labels/ --labels knee --out measures/", "labels/ --labels knee --map t2=t2_maps/ --out measures/"
    )
    parser.add_argument("label_maps", type=values.existing_path, nargs="+", help="files, folders or labelled data sets")
    parser.add_output_folder("folder for the tables, the review list and the pictures", "measures.csv")
    parser.add_labels()
    text = "also give the mean and SD of a map such as T2, from a file or a folder of maps named after the cases"
    parser.add_argument("--map", type=_named_map, action="append", default=[], metavar="NAME=PATH", help=text)
    parser.add_read_options("labels")
    return parser


def _named_map(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if not (name and path):
        raise ArgumentTypeError(f"{text} is not NAME=PATH. Write, for example, --map t2=maps/.")
    return name, values.existing_path(str(Path(path).expanduser()))  # a shell leaves a ~ after = as it is


def run_measure(arguments: list[str]) -> int:
    options = measure_parser().parse(arguments)
    if len(dict(options.map)) < len(options.map):
        raise UsageError("Two maps have one name. Give each its own, or put all cases' maps of one kind in a folder.")

    with slow_imports():
        from kaleido.workflows.measure import measure

    measured = measure(
        options.label_maps,
        options.labels,
        options.out,
        read_options(options),
        options.overwrite,
        maps=dict(options.map),
        unlabelled=options.unlabelled,
        background=options.background,
    )
    show_measures("measure", measured, "give --labels")
    return SOME_FAILED if measured.failures else DONE


def show_measures(command: str, measured: "Measured", how_to_name: str) -> None:
    """The main measures' mean and SD over the cohort, the failures, and the review list."""
    from kaleido.analysis.measures import headline_first, is_detail
    from kaleido.cli.printing import show_problems
    from kaleido.reporting.review import format_review
    from kaleido.reporting.tables import format_columns

    found, units = defaultdict(list), {}
    for case in measured.cases.values():
        for name, (value, units[name]) in case.measures.items():
            if value is not None and units[name] != "frame" and not is_detail(name):
                found[name].append(value)
    shown = {f"{name}, {units[name]}".removesuffix(", "): found[name] for name in headline_first(found)}
    columns = {
        "Measure": list(shown),
        "Mean": [f"{statistics.fmean(found):.2f}" for found in shown.values()],
        "SD": [f"{statistics.stdev(found):.2f}" if len(found) > 1 else "-" for found in shown.values()],
        "Cases": [str(len(found)) for found in shown.values()],
    }
    if shown:
        print(f"{format_columns(columns)}\n")
    show_problems(command, measured.failures.values())
    if review := format_review(measured.review, len({*measured.cases, *(finding.case for finding in measured.review)})):
        print(review)
    if any("label_1" in case.voxels for case in measured.cases.values()):
        print(f"Thickness and ejection fraction need named structures: {how_to_name}.")
    failed = f", {len(measured.failures)} failed" if measured.failures else ""
    print(f"Measures in {measured.folder}: {len(measured.cases)} measured{failed}.")
