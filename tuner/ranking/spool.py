"""Bounds a worker's private memory: an array past a budget grows in a nameless file, and is mapped."""

import errno
import mmap
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from factors.errors import TunerError

PRIVATE_BYTES = 32 << 20


class Spool:
    """Joins arrays end to end, copying each only once."""

    def __init__(self, file: "tempfile.SpooledTemporaryFile[bytes]") -> None:
        self._file = file
        self.starts = [0]

    def append(self, part: NDArray[Any]) -> None:
        self._dtype, self._row_shape = part.dtype, part.shape[1:]
        self.starts.append(self.starts[-1] + len(part))
        self._file.write(np.ascontiguousarray(part).data)

    def joined(self) -> NDArray[Any]:
        shape = (self.starts[-1], *self._row_shape)
        if self._file.tell() > PRIVATE_BYTES:
            self._file.flush()
            # Copy-on-write, because Numba would compile the kernel again for read-only arrays.
            return np.ndarray(shape, self._dtype, mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_COPY))
        array = np.empty(shape, self._dtype)
        self._file.seek(0)
        self._file.readinto(array.reshape(-1).data)
        return array


@contextmanager
def spools(count: int) -> Iterator[list[Spool]]:
    try:
        with ExitStack() as files:
            yield [
                Spool(files.enter_context(tempfile.SpooledTemporaryFile(PRIVATE_BYTES))) for _ in range(count)
            ]
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise TunerError(
            f"Can't write to {tempfile.gettempdir()}: {error.strerror}. "
            "Free some space there, or set TMPDIR to a larger disk."
        ) from None
