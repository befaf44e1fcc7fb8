"""Bounds a worker's private memory: trees grow in a nameless file, which is then mapped."""

import errno
import mmap
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from factors.errors import TunerError
from tuner.ranking.kernel.tree import Words

BUFFER_BYTES = 1 << 20


def spool(parts: Iterable[Words], folder: Path) -> Words:
    """The parts end to end. The folder should be on a disk, which TMPDIR often isn't."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(buffering=BUFFER_BYTES, dir=folder) as file:
            file.writelines(part.data for part in parts)
            file.flush()
            if not file.tell():
                return np.empty(0, np.uint32)
            return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint32)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise TunerError(
            f"Can't write a temporary file in {folder}: {error.strerror}. Free some space there, or choose a "
            "larger disk with --dir (on a cluster, with `dask worker --local-directory`)."
        ) from None
