"""The commands that read scans and need no model: ``check`` and ``undersample``."""

from kaleido.cli import BAD_INPUT, DONE, SOME_FAILED, values
from kaleido.cli.arguments import CommandParser, read_options
from kaleido.cli.process import slow_imports
from kaleido.data.splits import TEST_FRACTION, VAL_FRACTION
from kaleido.io.outputs import check_free


def check_parser() -> CommandParser:
    parser = CommandParser("check", "scans/ --labels knee --out looked_at/")
    parser.add_argument("data", type=values.existing_path, help="a folder in a known layout, or a manifest CSV")
    parser.add_labels()
    parser.add_output_folder("folder for a table of the cases, and an overlay of each", "check.csv", required=False)
    parser.add_participant_pattern()
    splits = parser.add_argument_group("splits, as fit's --data options of these names draw them")
    splits.add_argument("--splits", type=values.existing_path, metavar="FILE", help="a splits.json to check instead")
    for name, default in ("--val_fraction", VAL_FRACTION), ("--test_fraction", TEST_FRACTION):
        splits.add_argument(name, type=values.share, default=default, metavar="SHARE", help="default: %(default)s")
    splits.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    parser.add_read_options("image", "labels")
    return parser


def run_check(arguments: list[str]) -> int:
    options = check_parser().parse(arguments)

    with slow_imports():
        from kaleido.cli.printing import format_check, show_problems
        from kaleido.workflows.check import check

    checked = check(
        options.data,
        options.labels,
        options.out,
        read_options(options),
        participant_pattern=options.participant_pattern,
        splits=options.splits,
        val_fraction=options.val_fraction,
        test_fraction=options.test_fraction,
        seed=options.seed,
        overwrite=options.overwrite,
        unlabelled=options.unlabelled,
        background=options.background,
    )
    print(format_check(checked), end="\n\n")
    if options.out:
        print(f"A table of the cases and an overlay of each are in {options.out}.")
    count = len(checked.problems)
    print(f"{count or 'No'} problem{'' if count == 1 else 's'} found{':' if count else '.'}")
    show_problems("check", checked.problems)
    return BAD_INPUT if count else DONE


def undersample_parser() -> CommandParser:
    parser = CommandParser(
        "undersample",
        "patient001_4d.nii.gz --acceleration 8 --out patient001.h5",
        "cines/ --acceleration 8 --out kspace/",
    )
    add = parser.add_argument
    add("image", type=values.existing_path, help="a cine or a volume, or a folder of them")
    add("--acceleration", type=values.at_least(1.0), metavar="R", help="all lines over acquired lines (required)")
    add(
        "--out",
        type=values.file_or_folder(".h5", ".hdf5"),
        metavar="PATH",
        help="the .h5 file to write, or a folder for several (required)",
    )
    add("--overwrite", action="store_true", help="replace earlier results")
    parser.needed += ["acceleration", "out"]
    add = parser.add_argument_group("the acquisition, by default the DiSK paper's").add_argument
    add("--mask", choices=["normal", "uniform", "equispaced"], default="normal", help="the lines drawn")
    add("--centre_lines", type=values.at_least(0), default=0, metavar="N", help="lines that every frame acquires")
    add("--phase_strength", type=values.at_least(0.0), metavar="RADIANS", help="a scanner-like field, such as 2")
    add("--coils", type=values.at_least(1), default=1, metavar="N", help="simulated receive coils")
    add("--noise", type=values.at_least(0.0), default=0.0, metavar="SD", help="over the image's root mean square")
    add("--seed", type=int, default=0, help="with the case's name, it decides every draw")
    add("--encoded_axes", type=int, choices=[2, 3], help="2 acquires a volume slice by slice")
    parser.add_read_options("image")
    return parser


def run_undersample(arguments: list[str]) -> int:
    options = undersample_parser().parse(arguments)
    if options.out.is_file():
        check_free([options.out], options.overwrite)

    with slow_imports():
        from kaleido.cli.printing import show_problems
        from kaleido.physics.acquisition import Acquisition
        from kaleido.physics.masks import EquispacedLines, NormalLines, UniformLines
        from kaleido.physics.phase import SmoothPhase
        from kaleido.workflows.undersample import Undersampled, undersample

    centre = options.centre_lines
    masks = {"normal": NormalLines(centre), "uniform": UniformLines(centre), "equispaced": EquispacedLines(centre)}
    phase = None if options.phase_strength is None else SmoothPhase(options.phase_strength)
    acquisition = Acquisition(masks[options.mask], phase, options.coils, options.noise)
    result = undersample(
        options.image,
        options.acceleration,
        options.out,
        acquisition,
        options.seed,
        read_options(options),
        options.overwrite,
        options.encoded_axes,
    )
    if not isinstance(result, Undersampled):
        print(f"Wrote {options.out}, at an achieved acceleration of {result.acceleration:.2f}×.")
        return DONE
    show_problems("undersample", result.failures.values())
    if not result.written:
        return BAD_INPUT
    rate = sum(result.written.values()) / len(result.written)
    print(f"K-space files in {options.out}: {len(result.written)}, at an achieved acceleration of {rate:.2f}×.")
    return SOME_FAILED if result.failures else DONE
