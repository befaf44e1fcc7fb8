"""The neighbours of one row of a 0/1 matrix at a time, so that no rows × rows matrix is ever held.

A neighbour is one int64 key: its similarity in fixed point, then its index. Ascending keys are the nearest
first, with ties to the lower index. Fixed point also makes a sum of similarities independent of its order.
"""

from typing import get_args

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from factors.compiled import compiled
from factors.data import Indices
from factors.kinds.common.knn import Similarity
from factors.kinds.common.similarity import cosine, jaccard, loglikelihood, x_log_x_table
from factors.kinds.common.sums import Pattern, pattern

Keys = NDArray[np.int64]
COSINE, JACCARD, LOGLIKELIHOOD = range(3)


class Neighbors:
    def __init__(self, matrix: csr_array, similarity: Similarity) -> None:
        self.count: int = matrix.shape[0]
        self.index_bits = self.count.bit_length()
        # One step of the fixed point: as fine as leaves room for the index, or for a sum over all rows.
        self.unit = 2.0 ** (self.index_bits - 62)
        self.rows, self._columns = pattern(matrix), pattern(matrix.T.tocsr())
        self._similarity = get_args(Similarity).index(similarity)
        self._x_log_x = x_log_x_table(int(np.count_nonzero(np.diff(self._columns[0]))))

    def of(self, row: int, shrink: float, in_order: int = 0) -> Keys:
        """The other rows that share a column with this one. The `in_order` nearest come first, sorted."""
        measure = (self._similarity, float(shrink), self._x_log_x)
        keys = _keys(row, self.rows, self._columns, measure, self.index_bits)
        if 0 < in_order < len(keys):
            keys.partition(in_order)
        keys[:in_order].sort()
        return keys

    def indices(self, keys: Keys) -> Indices:
        return (keys & ((1 << self.index_bits) - 1)).astype(np.int32)

    def similarities(self, keys: Keys) -> NDArray[np.int64]:
        """In multiples of `unit`."""
        return -(keys >> self.index_bits)

    def mirrored(self, keys: Keys, row: int) -> Keys:
        """The key that `row` has among the neighbours of each of its own neighbours."""
        return (keys >> self.index_bits << self.index_bits) | row


@compiled
def _keys(
    row: int,
    rows: Pattern,
    columns: Pattern,
    measure: tuple[int, float, NDArray[np.float64]],
    index_bits: int,
) -> Keys:
    row_starts, row_columns = rows
    column_starts, column_rows = columns
    similarity, shrink, x_log_x = measure
    shared = np.zeros(len(row_starts), np.int32)
    keys = np.empty(len(row_starts), np.int64)
    found = 0
    for column in row_columns[row_starts[row] : row_starts[row + 1]]:
        for other in column_rows[column_starts[column] : column_starts[column + 1]]:
            if shared[other] == 0:
                keys[found] = other
                found += 1
            shared[other] += 1
    size = row_starts[row + 1] - row_starts[row]
    one = float(1 << (62 - index_bits))
    kept = 0
    for other in keys[:found]:
        other_size = row_starts[other + 1] - row_starts[other]
        if similarity == COSINE:
            value = cosine(shared[other], size, other_size, shrink)
        elif similarity == JACCARD:
            value = jaccard(shared[other], size, other_size, shrink)
        else:
            value = loglikelihood(shared[other], size, other_size, x_log_x)
        if other != row and value > 0:
            keys[kept] = (-int(value * one + 0.5) << index_bits) | other
            kept += 1
    return keys[:kept]
