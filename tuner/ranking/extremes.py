"""Finds the lowest and highest of some floats by comparing their bits as integers, which Numba vectorises."""

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled_inner


@compiled_inner
def extremes(values: NDArray[np.float32], ignored: float | np.float32) -> tuple[np.float32, np.float32]:
    """Returns the lowest value above `ignored`, or ∞, and the highest of all, or −∞. None may be NaN."""
    limit, lowest, highest = _ordinal(ignored), _ordinal(np.inf), _ordinal(-np.inf)
    for n in range(len(values)):
        ordinal = _ordinal(values[n])
        lowest, highest = min(lowest, ordinal if ordinal > limit else _ordinal(np.inf)), max(highest, ordinal)
    return np.int32(_flipped(lowest)).view(np.float32), np.int32(_flipped(highest)).view(np.float32)


@compiled_inner
def _ordinal(value: float | np.float32) -> np.int32:
    """Returns an integer that sorts as the float does."""
    return _flipped(np.float32(value).view(np.int32))


@compiled_inner
def _flipped(bits: np.int32) -> np.int32:
    """The bits of negative floats rise as the floats fall. This turns their order round, or back."""
    return np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF))
