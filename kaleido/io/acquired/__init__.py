"""The k-space formats, all of them HDF5."""

from collections.abc import Callable
from pathlib import Path

import h5py

from kaleido.core.scan import KSpace
from kaleido.io.acquired.cmrxrecon import cmrxrecon_key, read_cmrxrecon
from kaleido.io.acquired.ismrmrd import ismrmrd_group, read_fastmri, read_ismrmrd
from kaleido.io.acquired.native import is_coil_frame, read_coil_frame, read_native


def reader_for(file: h5py.File) -> Callable[[h5py.File, Path], KSpace] | None:
    """The reader that the file's keys call for, or ``None`` if it holds no k-space."""
    if cmrxrecon_key(file) is not None:
        return read_cmrxrecon
    if is_coil_frame(file):
        return read_coil_frame
    if "kspace" in file:
        return read_fastmri if "ismrmrd_header" in file else read_native
    return read_ismrmrd if ismrmrd_group(file) is not None else None
