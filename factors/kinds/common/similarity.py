"""Similarities of two sets, from their sizes and overlap.

Each is written so that mathematically equal values come out bit for bit equal, in either direction.
"""

import math

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled


@compiled
def jaccard(shared: int, size: int, other_size: int, shrink: float) -> float:
    return shared / (size + other_size - shared + shrink)


@compiled
def cosine(shared: int, size: int, other_size: int, shrink: float) -> float:
    product = float(size) * other_size
    if shrink == 0:
        # Dividing first makes 1/√2 and 3/√18 the same number.
        return math.sqrt(float(shared) * shared / product)
    return shared / (math.sqrt(product) + shrink)


def x_log_x_table(total: int) -> NDArray[np.float64]:
    counts = np.arange(total + 1, dtype=np.float64)
    return counts * np.log(np.maximum(counts, 1))


@compiled
def loglikelihood(shared: int, size: int, other_size: int, x_log_x: NDArray[np.float64]) -> float:
    """Apache Mahout's similarity, for two subsets of as many things as the table was made for."""
    total = len(x_log_x) - 1
    if shared * total == size * other_size:  # independent, where rounding would leave a trace above 0
        return 0.0
    agree = x_log_x[shared] + x_log_x[total - size - other_size + shared]
    differ = x_log_x[size - shared] + x_log_x[other_size - shared]
    margins = (x_log_x[size] + x_log_x[total - size]) + (x_log_x[other_size] + x_log_x[total - other_size])
    ratio = max(2 * float(x_log_x[total] - margins + (agree + differ)), 0.0)
    return ratio / (1 + ratio)
