"""The commands that score label maps and present scores: ``evaluate``, ``compare`` and ``report``."""

import sys

from kaleido.cli import DONE, SOME_FAILED, values
from kaleido.cli.arguments import CommandParser, read_options
from kaleido.cli.process import slow_imports
from kaleido.io.outputs import CASES_FILE, REPORT_FILE

NAMES_SHOWN = 10


def evaluate_parser() -> CommandParser:
    parser = CommandParser("evaluate", "labels/ acdc/testing/ --out scores/")
    parser.add_argument("predicted", type=values.existing_path, help="a label map, or a folder of them")
    parser.add_argument("truth", type=values.existing_path, help="the same, or a labelled data set")
    parser.add_output_folder("folder for cases.csv, summary.json and agreement.csv", CASES_FILE)
    parser.add_labels()
    parser.add_argument(
        "--predicted_labels", type=values.label_set, metavar="SET", help="if the predictions are numbered otherwise"
    )
    parser.add_argument(
        "--tolerance_mm", type=values.at_least(0.0), default=1.0, metavar="MM", help="of the surface Dice; default: 1"
    )
    parser.add_argument("--no_report", action="store_true", help="leave out report.html, for which the images are read")
    parser.add_participant_pattern()
    parser.add_read_options("image", "labels")
    return parser


def run_evaluate(arguments: list[str]) -> int:
    options = evaluate_parser().parse(arguments)

    with slow_imports():
        from kaleido.cli.printing import show_problems
        from kaleido.reporting.agreement import format_agreement
        from kaleido.reporting.tables import format_summary
        from kaleido.workflows.evaluate import evaluate

    evaluated = evaluate(
        options.predicted,
        options.truth,
        options.out,
        options.labels,
        options.predicted_labels,
        read_options(options),
        options.tolerance_mm,
        options.participant_pattern,
        options.overwrite,
        unlabelled=options.unlabelled,
        background=options.background,
        report=not options.no_report,
    )
    print(f"{format_summary(evaluated.summary)}\n\n{format_agreement(evaluated.agreement)}\n")
    show_problems("evaluate", evaluated.failures.values())
    remarks = {
        "Not scored, for the reasons above": list(evaluated.failures),
        "Not scored, for want of a prediction": evaluated.missing,
        "Not scored, for want of a truth": evaluated.without_truth,
        "No millimetres without a voxel size; give --spacing": evaluated.without_spacing,
    }
    for remark, cases in remarks.items():
        if cases:
            more = " and others, listed in summary.json" if len(cases) > NAMES_SHOWN else ""
            print(f"{remark} ({len(cases)}): {', '.join(cases[:NAMES_SHOWN])}{more}.", file=sys.stderr)
    print(f"Scores and Bland-Altman plots are in {evaluated.folder}.")
    if not options.no_report:
        print(f"Open {evaluated.folder / REPORT_FILE} to look at each case.")
    return SOME_FAILED if evaluated.failures or evaluated.missing else DONE


def compare_parser() -> CommandParser:
    parser = CommandParser("compare", "runs/can3d runs/kan3d --names CAN3D KAN3D --out comparison/")
    parser.add_argument(
        "results",
        type=values.existing_path,
        nargs="+",
        help="results, run or crossval folders, or cases.csv files; the first is the baseline",
    )
    parser.add_argument("--names", nargs="+", metavar="NAME", help="one for each result; default: from the paths")
    parser.add_output_folder("folder for the tables and plots", "table.md")
    return parser


def run_compare(arguments: list[str]) -> int:
    options = compare_parser().parse(arguments)

    with slow_imports():
        from kaleido.workflows.compare import compare

    compared = compare(options.results, options.out, options.names, options.overwrite)
    print(f"{compared.markdown}\nTables as Markdown, CSV and LaTeX, and plots, are in {compared.folder}.")
    return DONE


def report_parser() -> CommandParser:
    parser = CommandParser("report", "runs/knee")
    parser.add_argument(
        "folder",
        type=values.existing_path,
        help="a predictions, run, results, crossval or sweep folder, or a folder of these",
    )
    return parser


def run_report(arguments: list[str]) -> int:
    options = report_parser().parse(arguments)

    with slow_imports():
        from kaleido.workflows.report import write_report

    print(f"Wrote {write_report(options.folder)}.")
    return DONE
