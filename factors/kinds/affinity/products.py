"""A product of two sparse matrices whose result is dense."""

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled
from factors.kinds.common.sparse_rows import SparseRows


@compiled
def dense_product(
    left: SparseRows, right: SparseRows, width: int, columns: NDArray[np.intp]
) -> NDArray[np.float32]:
    """Returns `(left @ right)[:, columns]`, where `right` has `width` columns."""
    (starts, rows, weights), (right_starts, right_columns, values) = left, right
    result = np.empty((len(starts) - 1, len(columns)), np.float32)
    for n in range(len(result)):
        totals, own = np.zeros(width), result[n]
        for entry in range(starts[n], starts[n + 1]):
            row, weight = rows[entry], weights[entry]
            for at in range(np.uint64(right_starts[row]), np.uint64(right_starts[row + 1])):
                totals[np.uint32(right_columns[at])] += weight * values[at]
        for place in range(len(columns)):
            own[place] = totals[np.uint64(columns[place])]
    return result
