"""Finds the neighbours of one row of a 0/1 matrix at a time, so that no rows × rows matrix is ever held.

A neighbour is packed into one int64 *key*: minus its similarity in fixed point, then its index. Sorting keys
thus puts the nearest first, with ties to the lower index. Fixed point also makes a sum of similarities
independent of its order.
"""

import math
from typing import get_args

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from factors.compiled import compiled
from factors.data import Indices
from factors.factor import Fitted
from factors.fitting import read_only
from factors.kinds.common.sparse_rows import Pattern, add_noting, both_ways, fetch_rows_after, patterns_in
from factors.kinds.knn.options import Similarity
from factors.prefetch import prefetch

Keys = NDArray[np.int64]
SIMILARITIES = get_args(Similarity)
COSINE, JACCARD, LOGLIKELIHOOD = range(3)
KEYS_AHEAD = 24  # how far ahead memory is prefetched
ALL_ONES = np.empty(0, np.float32)  # in place of weights, if each is 1


def fit_neighbors(matrix: csr_array, damping: float = 0) -> Fitted:
    """The arrays that `Neighbors` needs in order to compare the rows of this matrix.

    A column that n rows have counts n ** -damping in the overlap of two rows.
    """
    n_rows = np.bincount(matrix.indices, minlength=matrix.shape[1])
    fitted = both_ways(matrix) | {"x_log_x": read_only(x_log_x_table(int(np.count_nonzero(n_rows))))}
    if damping:
        fitted["column_weights"] = read_only((n_rows.clip(min=1) ** -damping).astype(np.float32))
    return fitted


class Neighbors:
    """Searches among `count` rows, which are users for user-kNN and items for item-kNN.

    Its searches share working memory, so each thread needs its own.
    """

    def __init__(self, fitted: Fitted, similarity: Similarity) -> None:
        self.rows, self.columns = patterns_in(fitted)
        self.count = len(self.rows[0]) - 1
        self.index_bits = self.count.bit_length()
        # One step of the fixed point: as fine as leaves room for the index, or for a sum over all rows.
        self.unit = 2.0 ** (self.index_bits - 62)
        self._similarity, self._x_log_x = SIMILARITIES.index(similarity), fitted["x_log_x"]
        self._column_weights = fitted.get("column_weights")
        self._scratch = (np.zeros(self.count + 1, np.float32), np.empty(self.count + 1, np.int64))

    def of_row(self, row: int, shrink: float, n_sorted: int = 0) -> Keys:
        """The neighbours of one of the matrix's own rows."""
        starts, columns = self.rows
        return self.near(columns[starts[row] : starts[row + 1]], row, shrink, n_sorted)

    def near(
        self,
        columns: NDArray[np.uint32],
        own_row: int,
        shrink: float,
        n_sorted: int = 0,
        weights: NDArray[np.float32] = ALL_ONES,
    ) -> Keys:
        """The rows with any of these columns, except `own_row`. The `n_sorted` nearest lead, in order.

        `weights` say how much each of the columns counts in an overlap, from 0 to 1.
        """
        if self._column_weights is not None:
            weights = self._column_weights[columns] * (weights if len(weights) else 1)
        measure = (self._similarity, float(shrink), self._x_log_x)
        keys = _keys(
            columns, weights, own_row, self.rows[0], self.columns, measure, self.index_bits, self._scratch
        )
        if 0 < n_sorted < len(keys):
            keys.partition(n_sorted)
        keys[:n_sorted].sort()
        return keys

    def indices(self, keys: Keys) -> Indices:
        return (keys & ((1 << self.index_bits) - 1)).astype(np.int32)

    def similarities(self, keys: Keys) -> NDArray[np.int64]:
        """The keys' similarities, in multiples of `unit`."""
        return -(keys >> self.index_bits)

    def mirrored(self, keys: Keys, row: int) -> Keys:
        """The key that `row` has among the neighbours of each of its own neighbours."""
        return (keys >> self.index_bits << self.index_bits) | row


@compiled
def _keys(
    own: NDArray[np.uint32],
    weights: NDArray[np.float32],
    row: int,
    row_starts: NDArray[np.int64],
    columns: Pattern,
    measure: tuple[int, float, NDArray[np.float64]],
    index_bits: int,
    scratch: tuple[NDArray[np.float32], Keys],
) -> Keys:
    """Counts each row's overlap with the columns `own`, and returns the similar rows' keys, unsorted.

    Both arrays of `scratch` have an entry for each row and one more. The first is all zeros before and after.
    """
    column_starts, column_rows = columns
    similarity, shrink, x_log_x = measure
    shared, keys = scratch
    found = size = 0
    for n, column in enumerate(own):
        fetch_rows_after(n, own, column_starts, column_rows)
        size += int(column_starts[column] < column_starts[column + 1])  # an unused column doesn't count
        weight = float(weights[n]) if len(weights) else 1.0
        for other in column_rows[column_starts[column] : column_starts[column + 1]]:
            found = add_noting(shared, keys, found, other, weight)
    one = float(1 << (62 - index_bits))
    kept = 0
    for n, other in enumerate(keys[:found]):
        soon = keys[min(n + KEYS_AHEAD, found - 1)]
        prefetch(row_starts, soon)
        prefetch(shared, soon)
        other_size = row_starts[other + 1] - row_starts[other]
        overlap, shared[other] = np.float64(shared[other]), 0
        if similarity == COSINE:
            value = cosine(overlap, size, other_size, shrink)
        elif similarity == JACCARD:
            value = jaccard(overlap, size, other_size, shrink)
        else:
            value = loglikelihood(int(overlap), size, other_size, x_log_x)
        if other != row and value > 0:
            keys[kept] = (-int(value * one + 0.5) << index_bits) | other
            kept += 1
    return keys[:kept].copy()


# Each similarity is written so that mathematically equal values are bit for bit equal, in either direction.


@compiled
def jaccard(shared: float, size: int, other_size: int, shrink: float) -> float:
    return shared / (size + other_size - shared + shrink)


@compiled
def cosine(shared: float, size: int, other_size: int, shrink: float) -> float:
    product = float(size) * other_size
    if shrink == 0:
        # Dividing first makes 1/√2 and 3/√18 the same number.
        return math.sqrt(float(shared) * shared / product)
    return shared / (math.sqrt(product) + shrink)


def x_log_x_table(total: int) -> NDArray[np.float64]:
    """x · ln x for each x from 0 to `total`."""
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
