"""The numbers by which a model says "never this item". They mean that the score is missing."""

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled
from factors.factor import MISSING as MISSING

_SURE, _USUAL = np.float32(-1e30), np.float32(-1e9)
# These may be real scores, such as minus a timestamp or a price, unless a wide gap sets them apart.
_FAR = np.float32(-1e8)
_TYPED = -np.array([9_999, 1e4, 65_504, 99_999, 1e5, 999_999, 1e6, 9_999_999, 1e7], np.float32)
_GAP = 100.0


@compiled
def drop_masks(values: NDArray[np.float32]) -> int:
    """Makes the masks among one user's scores missing. Returns how many there were, −∞ aside."""
    low = 0
    for value in values:
        low += int((value <= _TYPED[0]) & (value > MISSING))
    if not low:
        return 0
    least_suspect, largest_other = np.inf, 0.0
    for value in values:
        if not _is_suspect(value):
            largest_other = max(largest_other, abs(value))
        elif not _is_sure(value):
            least_suspect = min(least_suspect, -value)
    set_apart, masks = least_suspect >= _GAP * largest_other > 0, 0
    for n, value in enumerate(values):
        if value > MISSING and (_is_sure(value) or (set_apart and _is_suspect(value))):
            values[n] = MISSING
            masks += 1
    return masks


@compiled
def _is_sure(value: float) -> bool:
    return bool(value <= _SURE or value == _USUAL)


@compiled
def _is_suspect(value: float) -> bool:
    suspect = bool(value <= _FAR)
    for typed in _TYPED:
        suspect |= value == typed
    return suspect
