"""Settings that hold for a whole process. The command owns its process and makes them. The library never does."""

import codecs
import ctypes
import gc
import io
import logging
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from kaleido.core.processes import is_first_process

# From glibc's <malloc.h>.
_M_MXFAST = 1
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8


def reuse_freed_memory() -> None:
    """Make this process keep the memory that it frees, for its next allocations.

    glibc otherwise maps every large tensor afresh, and faulting its pages in can take as long as the convolution that
    fills them. Other C libraries are left alone. Call it before starting threads.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
        libc.mallopt(_M_ARENA_MAX, 1)  # a thread's own arena would hand its memory back all the same
        libc.mallopt(_M_MXFAST, 0)  # small freed blocks that never merge would keep the large ones apart


MANY_MODULES = 100


@contextmanager
def slow_imports() -> Iterator[None]:
    """Spare the garbage collector's passes over what libraries define, which take a third of their import time."""
    modules, was_enabled = len(sys.modules), gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules + MANY_MODULES:
            gc.freeze()
        if was_enabled:
            gc.enable()


_IN_ASCII = {"×": "x", "±": "+/-", "–": "-", "−": "-", "°": " deg"}


def set_up_terminal() -> None:
    """Show kaleido's messages, from one process of a run, in whatever characters the terminal has."""
    codecs.register_error("kaleido", _spell_out)
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="kaleido")
    logger = logging.getLogger("kaleido")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.setLevel(logging.INFO if is_first_process() else logging.ERROR)
    logger.propagate = False


def _spell_out(error: UnicodeError) -> tuple[str | bytes, int]:
    assert isinstance(error, UnicodeEncodeError)
    character = error.object[error.start]
    if "\udc80" <= character <= "\udcff":  # a byte of a file's name, which goes out as it came in
        return character.encode("ascii", "surrogateescape"), error.start + 1
    return _IN_ASCII.get(character) or character.encode("ascii", "backslashreplace").decode(), error.start + 1
