"""Refusing scores that can't be ranked. Only the scores of candidates are checked."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from factors.data import Mask
from factors.errors import InputError
from factors.histories import Histories


def as_float32(values: NDArray[Any]) -> NDArray[np.float32]:
    """A copy, in which what is too large has become infinite."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.array(values, np.float32)


def rankable(values: NDArray[Any]) -> NDArray[np.float32]:
    """A copy in float32, with NaN and +∞ missing."""
    narrow = as_float32(values)
    narrow[~(narrow < np.inf)] = -np.inf
    return narrow


def refuse_unrankable(values: NDArray[Any], counted: Mask, place: Callable[..., str]) -> None:
    """Raises at the first `counted` NaN or +∞. `place` describes that value, given its index on each axis."""
    bad = ~(as_float32(values) < np.inf) & counted
    if bad.any():
        first = tuple(map(int, np.unravel_index(bad.argmax(), bad.shape)))
        if np.isfinite(values[first]):
            raise InputError(f"{place(*first)} is too large for float32. Scale the scores to below 3e38.")
        raise InputError(f"{place(*first)} is not a finite number. Fix the model, or leave that score out.")


def ruled_out_pairs(histories: Histories) -> NDArray[np.int64]:
    """The pairs that `exclude_seen` rules out, as ascending indices into flattened histories × items."""
    rule = histories.exclude_seen
    rows = np.arange(len(histories.users), dtype=np.int64).repeat(np.diff(histories.starts))
    pairs = rows * histories.n_items + histories.items
    pairs = pairs[histories.values[rule]] if isinstance(rule, str) else pairs[: len(pairs) if rule else 0]
    return np.asarray(pairs[np.diff(pairs, prepend=-1) > 0])


def candidates_of(histories: Histories, allowed: Mask) -> Mask:
    """Histories × items: which items may be recommended for each history."""
    candidates = np.tile(allowed, (len(histories.users), 1))
    candidates.ravel()[ruled_out_pairs(histories)] = False
    return candidates
