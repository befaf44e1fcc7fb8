"""Keeps trees out of a worker's private memory, by writing them to a nameless file and mapping it."""

import errno
import mmap
import tempfile
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

import numpy as np

from factors.errors import TunerError
from tuner.ranking.kernel.index import RankIndex


def spool(parts: Iterable[RankIndex], folder: Path) -> list[RankIndex]:
    """Returns the same indexes with mapped trees. The folder should be on a disk, as TMPDIR often isn't."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            starts, rest = [0], []
            for part in parts:
                starts.append(starts[-1] + len(part.words))
                file.write(part.words.data)
                rest.append(part[1:])
            file.flush()
            if not rest:
                return []
            words = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint32)
            return [
                RankIndex(words[start:end], *others)
                for (start, end), others in zip(pairwise(starts), rest, strict=True)
            ]
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise TunerError(
            f"Can't write a temporary file in {folder}: {error.strerror}. Free some space there, or choose a "
            "larger disk with --dir (on a cluster, with `dask worker --local-directory`)."
        ) from None
