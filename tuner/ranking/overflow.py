"""Bounds a worker's private memory: forests past a budget go to a nameless temporary file, and are mapped."""

import mmap
import tempfile
from collections.abc import Iterable
from typing import Any

import numpy as np

from factors.errors import TunerError
from tuner.ranking.forest import Forest

PRIVATE_BYTES = 128 << 20
_LARGE = ("nodes", "values", "items")


def collect(forests: Iterable[Forest]) -> list[Forest]:
    """Takes the forests one at a time, so that no more than the budget is ever held."""
    kept, size = [], 0
    moved: list[tuple[dict[str, Any], dict[str, Any]]] = []
    with tempfile.TemporaryFile() as file:
        for forest in forests:
            small = forest._asdict()
            large = {name: small.pop(name) for name in _LARGE}
            size += sum(array.nbytes for array in large.values())
            if size <= PRIVATE_BYTES:
                kept.append(forest)
                continue
            places = {}
            for name, array in large.items():
                places[name] = array.shape, array.dtype, file.tell()
                try:
                    file.write(array)
                    file.flush()
                except OSError as error:
                    raise TunerError(
                        f"Can't write to {tempfile.gettempdir()}: {error.strerror}. "
                        "Free some space there, or set TMPDIR to a larger disk."
                    ) from None
            moved.append((small, places))
        # Copy-on-write, because Numba would compile the kernel again for read-only arrays.
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) if moved else None
    for small, places in moved:
        mapped: dict[str, Any] = {
            name: np.ndarray(*place[:2], memory, place[2]) for name, place in places.items()
        }
        kept.append(Forest(**small, **mapped))
    return kept
