"""Run the GPU's tests, with a short training of each recipe, and its benchmark rows, within ten minutes.

It installs nothing and needs no network. The results file is rewritten after each part, so a stopped run keeps them.
"""

import argparse
import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

import torch

from kaleido.core.processes import usable_cores
from kaleido.io.atomic import write_text
from tests.benchmarks.__main__ import describe_hardware
from tests.benchmarks.bench import REPOSITORY

MOST_WORKERS = 6
REHEARSED_ROWS = ["disk-predict"]


def run(arguments, seconds, log, **variables):
    """Python's exit status, or ``None`` if it was stopped after so many seconds."""
    with log.open("w") as printed:
        process = subprocess.Popen(
            [sys.executable, "-u", *arguments],
            cwd=REPOSITORY,
            env=os.environ | variables,
            stdout=printed,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return process.wait(seconds)
            os.killpg(process.pid, signal.SIGINT)  # pytest then still writes its results
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
            return None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def tabulate(report):
    """A row for each test, with what it recorded, and then each failure in full."""
    rows, failures = ["| Test | Result | Recorded |", "|---|---|---|"], []
    for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
        problem = next((child for child in case if child.tag in ("failure", "error", "skipped")), None)
        recorded = "; ".join(f"{entry.get('name')}: {entry.get('value')}" for entry in case.iter("property"))
        if name := case.get("name"):
            rows.append(f"| `{name}` | {'passed' if problem is None else problem.tag} | {recorded} |")
        if problem is not None and problem.tag != "skipped":
            failures.append(f"\n### {name}\n\n```\n{problem.text}\n```")
    return "\n".join(rows + failures)


def outcome(status):
    return {0: "passed", None: "stopped at the time limit"}.get(status, "failed")


def main():
    parser = argparse.ArgumentParser("python -m tests.gpu", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/gpu.md"))
    parser.add_argument("--minutes", type=float, default=9.5, help="the tests get up to half of them")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, with one of its benchmark rows")
    options = parser.parse_args()
    if not (options.rehearse or torch.cuda.is_available()):
        parser.error("PyTorch finds no CUDA device. Install its CUDA build, or add --rehearse.")
    start, seconds = time.monotonic(), 60 * options.minutes
    parts = [f"# {'Rehearsal on a CPU' if options.rehearse else 'On a GPU'}", describe_hardware()]

    def note(*texts):
        parts.extend(texts)
        write_text(options.out, "\n\n".join(parts) + "\n")

    with tempfile.TemporaryDirectory() as folder:
        log, report = Path(folder, "log"), Path(folder, "tests.xml")
        files = [str(path) for path in REPOSITORY.glob("tests/*/**/test_*.py") if "mark.gpu" in path.read_text()]
        pytest = ["-m", "pytest", "-q", "--tb=short", "-m", "gpu", f"--junitxml={report}", "-o", "junit_family=xunit1"]
        pytest += ["--rehearse-gpu"] * options.rehearse
        if usable_cores() > 2 and importlib.util.find_spec("xdist"):
            pytest += ["-n", str(min(usable_cores() // 2, MOST_WORKERS))]
        tested = run([*pytest, *sorted(files)], seconds / 2, log, OMP_NUM_THREADS="2" if usable_cores() > 2 else "1")
        note(f"## Tests: {outcome(tested)}", tabulate(report), f"```\n{log.read_text()[-1500:]}```")

        rows = REHEARSED_ROWS if options.rehearse else ["gpu"]
        timed = run(["-m", "tests.benchmarks", *rows], start + seconds - 10 - time.monotonic(), log)
        note(f"## Benchmark: {'measured' if timed == 0 else outcome(timed)}", log.read_text())
    print(
        f"Tests {outcome(tested)}, in {(time.monotonic() - start) / 60:.1f} minutes with the benchmark: {options.out}"
    )
    return 0 if tested == timed == 0 else 1


if __name__ == "__main__":
    sys.exit(main())
