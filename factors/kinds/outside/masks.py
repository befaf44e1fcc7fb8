"""Masks: the numbers by which a model says "never this item". A masked score counts as missing."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from factors.data import Mask
from factors.factor import MISSING
from factors.kinds.outside.finite import as_float32

USUAL_MASK, MASKS_BELOW = np.float32(-1e9), np.float32(-1e30)
_COMMON_PLACEHOLDERS = -np.array([9_999, 1e4, 65_504, 99_999, 1e5, 999_999, 1e6, 9_999_999, 1e7], np.float32)


def is_mask(scores: NDArray[np.float32], missing: Sequence[float] = ()) -> Mask:
    """Which scores are −1e9, anything from −1e30 down, or among the factor's own `missing` numbers."""
    found: Mask = (scores <= MASKS_BELOW) | (scores == USUAL_MASK)
    return found | np.isin(scores, as_float32(np.array(missing))) if missing else found


def without_masks(scores: NDArray[np.float32], missing: Sequence[float] = ()) -> NDArray[np.float32]:
    """A copy in which masks are MISSING."""
    return np.where(is_mask(scores, missing), MISSING, scores)


def count_possible_placeholders(scores: NDArray[np.float32]) -> int:
    """Counts numbers such as −9999 that dwarf other scores. They rank as scores, but may be meant as masks.

    Trials that were stored by version 0.2 may have treated them so, and are therefore not used again.
    """
    low = scores[(scores <= _COMMON_PLACEHOLDERS[0]) & (scores > MISSING)]
    low = low[(low <= -1e8) | np.isin(low, _COMMON_PLACEHOLDERS)]
    if not len(low):
        return 0
    return int(np.count_nonzero(-low / 100 >= np.abs(scores[scores != 0]).min()))
