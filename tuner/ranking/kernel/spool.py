"""Bounds a worker's private memory: trees grow in a nameless file, which is then mapped."""

import errno
import mmap
import tempfile
from collections.abc import Iterable

import numpy as np

from factors.errors import TunerError
from tuner.ranking.kernel.tree import Words

BUFFER_BYTES = 1 << 20


def spool(parts: Iterable[Words]) -> Words:
    """The parts end to end."""
    try:
        with tempfile.TemporaryFile(buffering=BUFFER_BYTES) as file:
            file.writelines(part.data for part in parts)
            file.flush()
            if not file.tell():
                return np.empty(0, np.uint32)
            return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint32)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise TunerError(
            f"Can't write to {tempfile.gettempdir()}: {error.strerror}. "
            "Free some space there, or set TMPDIR to a larger disk."
        ) from None
