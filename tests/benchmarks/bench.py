"""What the tables are made of: rows, and a folder in which each input is made and each timing taken once."""

import hashlib
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

REPOSITORY = Path(__file__).parents[2]
AVX2_ONLY = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}


@contextmanager
def on_avx2():
    """Processes that start within this use no newer instructions, and so no bfloat16."""
    with patch.dict(os.environ, AVX2_ONLY):
        yield


def _instructions():
    """Keeps timings with and without ``on_avx2`` apart."""
    return os.environ.get("ATEN_CPU_CAPABILITY", "")


class Failed(Exception):
    """A row could not be measured. The others still are."""


@dataclass(frozen=True)
class Table:
    """``rows`` maps each row's name to the function that measures it and returns its cells."""

    name: str
    caption: str
    columns: Sequence[str]
    rows: dict[str, Callable[["Bench"], Sequence[str]]]

    def chosen(self, words: Sequence[str]) -> list[str]:
        return [row for row in self.rows if self.name in words or row.startswith(tuple(words))]


class Ran(NamedTuple):
    """A command's time with start-up, the time of its Python function within that, and its ``--out``."""

    seconds: float
    function_seconds: float
    peak_gib: float
    out: Path


@dataclass(frozen=True)
class Bench:
    folder: Path
    with_peer: bool

    def input(self, write: Callable[[Path], None]) -> Path:
        """The folder that ``write`` fills."""
        folder = self.folder / "inputs" / write.__name__
        if not folder.exists():
            write(partial := folder.with_suffix(".partial"))
            partial.rename(folder)
        return folder

    def apart(self, name: str, function: Callable[..., Sequence[float]], *arguments: object) -> Sequence[float]:
        """Call ``function`` in a fresh process, so that it inherits no memory, cache or allocator setting."""
        result = self.folder / f"{name}{_instructions()}.json"
        if not result.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                if error := (called := process.submit(function, *arguments)).exception():
                    raise Failed(f"{name}: {error!r}")
            result.write_text(json.dumps(called.result()))
        return json.loads(result.read_text())

    def command(self, *arguments: object, out: str | None = "out") -> Ran:
        """Run ``kaleido`` with an empty cache. ``out`` names its ``--out`` in a folder of its own, if it has one."""
        words = [str(argument) for argument in arguments]
        home = self.folder / f"{words[0]}-{hashlib.sha256(repr(words).encode()).hexdigest()[:8]}{_instructions()}"
        result = home / "timing.json"
        if not result.exists():
            shutil.rmtree(home, ignore_errors=True)
            home.mkdir(parents=True)
            words += [f"--out={home / out}"] if out else []
            seconds, inside = run_python("-m", "tests.benchmarks.stopwatch", home, *words)
            shutil.rmtree(home / "cache", ignore_errors=True)
            result.write_text(json.dumps([seconds, *json.loads(inside.splitlines()[-1])]))
        return Ran(*json.loads(result.read_text()), home / (out or ""))


def run_python(*arguments: object, status: int = 0) -> tuple[float, str]:
    """The seconds from start to exit, and what was printed."""
    start = time.perf_counter()
    ran = subprocess.run([sys.executable, *map(str, arguments)], cwd=REPOSITORY, capture_output=True, text=True)
    if ran.returncode != status:
        raise Failed(f"{' '.join(ran.args)}\n{ran.stderr}")
    return time.perf_counter() - start, ran.stdout


def seconds(value: float) -> str:
    return f"{value:.3g} s"


def gib(value: float) -> str:
    return f"{value:.2f} GiB"


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"
