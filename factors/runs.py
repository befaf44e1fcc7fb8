"""Runs of equal keys in sorted arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def run_starts(*keys: NDArray[Any]) -> NDArray[np.bool_]:
    """Marks the rows where any key differs from the row before. All arrays have shape (rows,)."""
    starts = np.ones(len(keys[0]), dtype=bool)
    np.not_equal(keys[0][1:], keys[0][:-1], out=starts[1:])
    for key in keys[1:]:
        starts[1:] |= key[1:] != key[:-1]
    return starts


def first_of_run(values: NDArray[Any], starts: NDArray[np.bool_]) -> NDArray[Any]:
    """Gives each row the value at the start of its run. All arrays have shape (rows,)."""
    return np.asarray(values[starts][np.cumsum(starts) - 1])
