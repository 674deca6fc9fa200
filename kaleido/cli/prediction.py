"""The commands that use a trained model: ``predict``, ``models`` and ``export``."""

from pathlib import Path

from kaleido.cli import BAD_INPUT, DONE, SOME_FAILED, values
from kaleido.cli.arguments import CommandParser, read_options
from kaleido.cli.process import reuse_freed_memory, slow_imports
from kaleido.core.errors import first_few
from kaleido.io.outputs import REPORT_FILE
from kaleido.models import card, ready_names


def predict_parser() -> CommandParser:
    parser = CommandParser(
        "predict", "runs/knee/best.ckpt scans/ --out labels/", "runs/heart cine.h5 --out labels/ --measure"
    )
    parser.add_argument(
        "model", type=values.model, help="a ready model, a checkpoint, a run folder, or a crossval folder"
    )
    parser.add_argument("inputs", type=values.existing_path, nargs="+", help="files or folders of images or k-space")
    parser.add_output_folder("folder for <case>.nii.gz")
    parser.add_argument("--measure", action="store_true", help="also write volumes, thickness or ejection fraction")
    parser.add_argument(
        "--format", choices=["nii.gz", "nrrd"], default="nii.gz", help="NRRD names segments for 3D Slicer"
    )
    parser.add_argument("--probabilities", action="store_true", help="also write each class's probability")
    parser.add_argument("--itksnap", action="store_true", help="also write a label description file for ITK-SNAP")
    parser.add_argument("--no_report", action="store_true", help="leave out report.html and its pictures of the scans")
    parser.add_argument("--tta", action="store_true", help="average four shifts of each input; nothing is mirrored")
    parser.add_argument("--precision", choices=["bf16-mixed", "16-mixed", "32-true"], help="default: the fastest")
    parser.add_trust_code()
    cohort = parser.add_argument_group("large cohorts")
    cohort.add_argument(
        "--devices", type=values.device, nargs="+", default=(), metavar="DEVICE", help="such as cpu, or cuda:0 cuda:1"
    )
    cohort.add_argument("--shard", type=values.shard, default=(0, 1), metavar="I/N", help="this job's share, from 0/N")
    cohort.add_argument("--skip_existing", action="store_true", help="keep the maps of the same model and scan")
    parser.add_read_options("image")
    return parser


def run_predict(arguments: list[str]) -> int:
    options = predict_parser().parse(arguments)

    with slow_imports():
        from kaleido.cli.measure import show_measures
        from kaleido.cli.printing import show_problems
        from kaleido.reporting.review import format_review
        from kaleido.workflows.predict import predict

    reuse_freed_memory()
    predicted = predict(
        options.model,
        options.inputs,
        options.out,
        read_options(options),
        devices=options.devices,
        precision=options.precision,
        shard=options.shard,
        skip_existing=options.skip_existing,
        overwrite=options.overwrite,
        trust_code=options.trust_code,
        shifted=options.tta,
        with_measures=options.measure,
        extension=options.format,
        itksnap=options.itksnap,
        probabilities=options.probabilities,
        report=not options.no_report,
    )
    show_problems("predict", predicted.failures.values())
    if predicted.failures and not predicted.written and not predicted.skipped:
        return BAD_INPUT
    if predicted.measured:
        show_measures("predict", predicted.measured, "run kaleido measure with --labels")
    elif review := format_review(predicted.review, len(predicted.written) + len(predicted.skipped)):
        print(review)
    if predicted.corrected:
        print(f"Kept as they were edited: {first_few([path.name for path in predicted.corrected])}.")
    counts = {"written": predicted.written, "skipped": predicted.skipped, "failed": predicted.failures}
    print(f"Label maps in {options.out}: {', '.join(f'{len(x)} {word}' for word, x in counts.items() if x) or 'none'}.")
    if not options.no_report:
        print(f"Open {Path(options.out, REPORT_FILE)} to look at them.")
    return SOME_FAILED if predicted.failures or (predicted.measured and predicted.measured.failures) else DONE


def models_parser() -> CommandParser:
    return CommandParser("models", "")


def run_models(arguments: list[str]) -> int:
    models_parser().parse(arguments)
    print("\n".join(map(card, ready_names())))
    return DONE


def export_parser() -> CommandParser:
    parser = CommandParser("export", "runs/knee/best.ckpt --out knee.onnx")
    parser.add_argument("model", type=values.model, help="a checkpoint or a run folder")
    parser.add_output_file(".onnx")
    parser.add_trust_code()
    return parser


def run_export(arguments: list[str]) -> int:
    options = export_parser().parse(arguments)

    with slow_imports():
        from kaleido.workflows.export import export

    print(f"Wrote {export(options.model, options.out, options.overwrite, options.trust_code)}.")
    return DONE
