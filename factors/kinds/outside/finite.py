"""Refusing scores that can't be ranked."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from factors.errors import InputError


def finite_float32(values: NDArray[Any], place: Callable[..., str]) -> NDArray[np.float32]:
    """`place` starts the message about a bad value, given its index on each axis."""
    with np.errstate(over="ignore"):
        narrow = np.asarray(values, np.float32)
    finite = np.isfinite(narrow)
    if not finite.all():
        first = tuple(map(int, np.unravel_index(finite.argmin(), finite.shape)))
        if np.isfinite(values[first]):
            raise InputError(f"{place(*first)} is too large for float32. Scale the scores to below 3e38.")
        raise InputError(f"{place(*first)} is not a finite number. Mend the model, or leave that score out.")
    return narrow
