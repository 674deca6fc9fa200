"""What whole commands must reach, beside the work that they cannot avoid."""

import json
import os
import statistics
from functools import partial

import torch

from kaleido.cli.process import reuse_freed_memory
from kaleido.data.cohort import attempt_each
from kaleido.data.layouts import find_cases, find_inputs
from kaleido.data.reading import read_case
from kaleido.inference.predictor import Predictor
from kaleido.io.scans import read_image
from tests.benchmarks import commands, inputs, metrics
from tests.benchmarks.bench import Table, gib, on_avx2, run_python, seconds, verdict
from tests.benchmarks.timing import time_apart

MAX_DATA_SHARE, MAX_VALIDATION_SHARE = 0.15, 0.1


def start_up(arguments, bench, status=0):
    spent = statistics.median(run_python(*arguments, status=status)[0] for _ in range(5))
    return seconds(spent), "", "under 0.2 s", verdict(spent < 0.2)


def network_alone(device, checkpoint, image):
    reuse_freed_memory()  # as the kaleido command does
    predictor = Predictor.load(checkpoint, device=device)
    return partial(predictor.labels, *predictor.prepare(read_image(image), ""))


def predict(fit, bench):
    """Start-up is what the command takes when it finds every case done."""
    on_cpu = ["--devices=cpu"] if torch.cuda.is_available() else []
    ran, model = commands.predict(bench, inputs.full_knees, fit, on_cpu), commands.model(bench, inputs.full_knees, fit)
    images = bench.input(inputs.full_knees) / "images"
    idle = bench.command("predict", model, images, *on_cpu, "--skip_existing", f"--out={ran.out}", out=None).seconds
    network = 10 * time_apart(bench, network_alone, "cpu", model, images / "case0.nii.gz").seconds
    ratio = (ran.seconds - idle) / network
    beside = f"{ratio:.2f}× the network's {seconds(network)}, plus {seconds(idle)} of start-up"
    return seconds(ran.seconds), beside, "1.2× or less", verdict(ratio <= 1.2)


def ready_heart(bench):
    if "KALEIDO_TEST_DATA" not in os.environ:
        return "", "", "", "not measured"
    (study,) = find_inputs([folder := bench.input(inputs.ge_study)])
    ours = bench.command("predict", "heart", folder, "--measure", "--devices=cpu").seconds
    importing = statistics.median(run_python("-c", "import os, torch; os._exit(0)")[0] for _ in range(5))
    network = time_apart(bench, network_alone, "cpu", "heart", study.images[0]).seconds
    ratio = ours / (importing + network)
    beside = f"{ratio:.2f}× the {seconds(importing)} of importing torch and the network's {seconds(network)}"
    return seconds(ours), beside, "under 2×", verdict(ratio < 2)


def evaluate(bench):
    folder = bench.input(inputs.six_structures)
    ours = bench.command("evaluate", folder / "predicted", folder / "labels", "--labels=knee").seconds
    plain = 10 * time_apart(bench, metrics.plain_metrics, "cpu").seconds
    beside = f"{plain / ours:.1f}× faster than the plain metrics' {seconds(plain)}"
    return seconds(ours), beside, "8×", verdict(plain / ours >= 8)


def measure(bench):
    spent = bench.command("measure", bench.input(inputs.full_knees) / "labels/case0.nii.gz", "--labels=knee").seconds
    return seconds(spent), "one knee, start-up included", "under 3 s", verdict(spent < 3)


def reading_alone(device, folder):
    return partial(attempt_each, lambda case: len(read_case(case)), find_cases(folder).cases, "Reading")


def check(bench):
    ours = commands.check(bench, inputs.full_knees).function_seconds
    reading = time_apart(bench, reading_alone, "cpu", bench.input(inputs.full_knees)).seconds
    beside = f"{ours / reading:.2f}× the {seconds(reading)} of reading alone, without start-up"
    return seconds(ours), beside, "mostly reading", verdict(ours < 2 * reading)


def training(fit, data, bench):
    shares = json.loads((fit(bench, data).out / "shares.json").read_text())
    peaks, loading, validating = shares["peaks"], shares["data"], shares["validation"]
    is_volume = data is inputs.full_knees
    return (
        seconds(shares["step"]),
        f"{loading:.0%}" + f", {verdict(loading < MAX_DATA_SHARE)}" * is_volume,
        f"{validating:.0%} at every {shares['interval']} epochs, {verdict(validating < MAX_VALIDATION_SHARE)}",
        ", ".join(gib(peaks[epoch]) for epoch in (0, (len(peaks) - 1) // 2, -1)),
    )


def views(count, bench):
    others = f"--model.network.train_views={count}", f"--trainer.limit_train_batches={max(8 // count, 1)}"
    shares = json.loads(
        (commands.fit(bench, inputs.full_knees, epochs=2, others=others).out / "shares.json").read_text()
    )
    return seconds(shares["step"]), gib(shares["peaks"][-1])


TABLES = [
    Table(
        "targets",
        "Whole commands on the CPU: on ten full-size gzipped knees, and `predict heart --measure` on a DICOM study.",
        ("Time", "Which is", "Target", "Result"),
        {
            "help": partial(start_up, ["-m", "kaleido", "--help"]),
            "import": partial(start_up, ["-c", "import kaleido"]),
            "usage-error": partial(start_up, ["-m", "kaleido", "predict", "--out"], status=2),
            "predict-ratio-kan3d": partial(predict, commands.fit),
            "predict-ratio-stacked": partial(predict, commands.fit_stacked),
            "ready-heart": ready_heart,
            "ready-heart-avx2": on_avx2()(ready_heart),
            "evaluate-ratio": evaluate,
            "measure-one": measure,
            "check-ratio": check,
        },
    ),
    Table(
        "training",
        "`kaleido fit` after its first epoch, on ten full-size knees or 120 cines. Data is loading, augmenting and "
        "making k-space. Its target is under 15% of a volume network's step, and validation's under 10% of the run: "
        "one validation, beside the epochs between two. Memory steps up at the first validation.",
        ("Step", "Data", "Validation", "Peak memory after the first, middle and last epochs"),
        {
            "training-kan3d": partial(training, commands.fit, inputs.full_knees),
            "training-stacked": partial(training, commands.fit_stacked, inputs.full_knees),
            "training-viewshare": partial(training, commands.fit_hearts, inputs.many_hearts),
        },
    ),
    Table(
        "views",
        "A step of `kaleido fit --recipe kan3d` on a full-size knee, by the views that it takes.",
        ("Step", "Peak memory"),
        {f"views-{count}": partial(views, count) for count in (1, 8, 64)},
    ),
]
