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
from factors.factor import Fitted
from factors.fitting import read_only
from factors.kinds.common.knn import Similarity
from factors.kinds.common.similarity import cosine, jaccard, loglikelihood, x_log_x_table
from factors.kinds.common.sums import Pattern, add_noting, both_ways, fetch_rows_after, patterns_in
from factors.prefetch import prefetch

Keys = NDArray[np.int64]
SIMILARITIES = get_args(Similarity)
COSINE, JACCARD, LOGLIKELIHOOD = range(3)
KEYS_AHEAD = 24


def fit_neighbors(matrix: csr_array) -> Fitted:
    return both_ways(matrix) | {
        "x_log_x": read_only(x_log_x_table(int(np.count_nonzero(np.bincount(matrix.indices)))))
    }


class Neighbors:
    def __init__(self, fitted: Fitted, similarity: Similarity) -> None:
        self.rows, self.columns = patterns_in(fitted)
        self.count = len(self.rows[0]) - 1
        self.index_bits = self.count.bit_length()
        # One step of the fixed point: as fine as leaves room for the index, or for a sum over all rows.
        self.unit = 2.0 ** (self.index_bits - 62)
        self._similarity, self._x_log_x = SIMILARITIES.index(similarity), fitted["x_log_x"]

    def of(self, row: int, shrink: float, in_order: int = 0) -> Keys:
        starts, columns = self.rows
        return self.near(columns[starts[row] : starts[row + 1]], row, shrink, in_order)

    def near(self, columns: NDArray[np.uint32], but: int, shrink: float, in_order: int = 0) -> Keys:
        """All rows `but` one that have any of these columns. The `in_order` nearest come first, sorted."""
        measure = (self._similarity, float(shrink), self._x_log_x)
        keys = _keys(columns, but, self.rows[0], self.columns, measure, self.index_bits)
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
    own: NDArray[np.uint32],
    row: int,
    row_starts: NDArray[np.int64],
    columns: Pattern,
    measure: tuple[int, float, NDArray[np.float64]],
    index_bits: int,
) -> Keys:
    column_starts, column_rows = columns
    similarity, shrink, x_log_x = measure
    shared = np.zeros(len(row_starts), np.int32)
    keys = np.empty(len(row_starts), np.int64)
    found = size = 0
    for n, column in enumerate(own):
        fetch_rows_after(n, own, column_starts, column_rows)
        size += int(column_starts[column] < column_starts[column + 1])  # one that no row has says nothing
        for other in column_rows[column_starts[column] : column_starts[column + 1]]:
            found = add_noting(shared, keys, found, other, 1)
    one = float(1 << (62 - index_bits))
    kept = 0
    for n, other in enumerate(keys[:found]):
        soon = keys[min(n + KEYS_AHEAD, found - 1)]
        prefetch(row_starts, soon)
        prefetch(shared, soon)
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
