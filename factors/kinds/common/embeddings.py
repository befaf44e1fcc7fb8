"""Dot products of embeddings that don't depend on the block, the threads or the BLAS library."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def for_exact_products(vectors: NDArray[Any]) -> NDArray[np.float64]:
    """Rounds each row so that a dot product of two is exact in float64, in whatever order it is summed.

    With 64 dimensions a row keeps 23 bits of its largest entry, about what float32 holds.
    """
    bits = (53 - (vectors.shape[1] - 1).bit_length()) // 2
    wide = np.asarray(vectors, np.float64)
    _, exponents = np.frexp(np.abs(wide).max(axis=1, keepdims=True))
    return np.asarray(np.ldexp(np.rint(np.ldexp(wide, bits - exponents)), exponents - bits))
