"""Finds the neighbours of one row of a 0/1 matrix at a time, so that no rows × rows matrix is ever held.

A neighbour is packed into one int64 *key*: minus its similarity in fixed point, then its index. Sorting keys
thus puts the nearest first, with ties to the lower index. Fixed point also makes a sum of similarities
independent of its order.
"""

import math
from typing import NamedTuple, get_args

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray
from scipy.sparse import csr_array

from factors.compiled import compiled, compiled_inner
from factors.factor import Fitted
from factors.kinds.common.sparse_rows import (
    Pattern,
    add_noting,
    both_ways,
    fetch_rows_after,
    patterns_in,
    scratch,
)
from factors.kinds.knn.options import Similarity
from factors.mapping import read_only
from factors.prefetch import prefetch

Keys = NDArray[np.int64]
SIMILARITIES = get_args(Similarity)
COSINE, JACCARD, LOGLIKELIHOOD = range(3)
KEYS_AHEAD = 24  # how far ahead memory is prefetched
ALL_ONES = read_only(np.empty(0, np.float32))  # in place of weights, if each is 1
NO_KEY = (1 << 63) - 1
CROWDED = 12  # A sweep over all rows pays once the columns have an entry for one in this many of them.
TILE, BATCH = 1 << 17, 1024  # rows


def fit_neighbors(matrix: csr_array, damping: float = 0) -> Fitted:
    """The arrays that `Neighbors` needs in order to compare the rows of this matrix.

    A column that n rows have counts n ** -damping in the overlap of two rows.
    """
    n_rows = np.bincount(matrix.indices, minlength=matrix.shape[1])
    fitted = both_ways(matrix) | {"x_log_x": read_only(x_log_x_table(int(np.count_nonzero(n_rows))))}
    if damping:
        fitted["column_weights"] = read_only((n_rows.clip(min=1) ** -damping).astype(np.float32))
    return fitted


class Neighbors(NamedTuple):
    """What a search among the rows of a matrix needs. They are users for user-kNN and items for item-kNN."""

    rows: Pattern
    columns: Pattern
    column_weights: NDArray[np.float32]  # empty if each is 1
    x_log_x: NDArray[np.float64]
    similarity: int
    index_bits: int  # of a key
    overlaps: NDArray[np.float32]  # This and `keys` are the thread's scratch memory.
    keys: Keys

    @classmethod
    def of(cls, fitted: Fitted, similarity: Similarity) -> "Neighbors":
        rows, columns = patterns_in(fitted)
        n_rows, weights = len(rows[0]) - 1, fitted.get("column_weights", ALL_ONES)
        measure = fitted["x_log_x"], SIMILARITIES.index(similarity)
        return cls(rows, columns, weights, *measure, n_rows.bit_length(), *scratch(n_rows, np.float32))


@compiled_inner
def unit_of(neighbors: Neighbors) -> float:
    """One step of the fixed point: as fine as leaves room for the index, or for a sum over all rows."""
    return 1 / (1 << (62 - neighbors.index_bits))


@compiled_inner
def unpacked(key: int, neighbors: Neighbors) -> tuple[int, int]:
    """A key's row, and its similarity in units."""
    return key & ((1 << neighbors.index_bits) - 1), -(key >> neighbors.index_bits)


@compiled
def nearest(
    neighbors: Neighbors,
    own: NDArray[np.uint32],
    weights: NDArray[np.float32],
    row: int,
    shrink: float,
    sizes: Keys,
) -> Keys:
    """The keys of the rows nearest to the columns `own`, other than `row`. The next search overwrites them.

    `weights` say how much each of the columns counts in an overlap, from 0 to 1. For each of the ascending
    `sizes`, that many of the nearest keys come first, and end with the farthest of them. Without sizes, all
    neighbours come in no order.
    """
    column_starts = neighbors.columns[0]
    size = n_entries = 0
    for column in own:
        length = column_starts[column + 1] - column_starts[column]
        size, n_entries = size + int(length > 0), n_entries + length  # An unused column doesn't count.
    query = _Query(own, weights, row, size, shrink, sizes[-1] if len(sizes) else len(neighbors.keys))
    is_crowded = n_entries * CROWDED > len(neighbors.rows[0])
    keys = neighbors.keys[: _sweep(neighbors, query) if is_crowded else _follow(neighbors, query)]
    end = len(keys)
    for wanted in sizes[::-1]:
        if wanted < len(neighbors.rows[0]):
            _select(keys[:end], min(wanted, end))
            end = max(min(wanted, end) - 1, 0)
    return keys[: query.n_wanted]


class _Query(NamedTuple):
    own: NDArray[np.uint32]
    weights: NDArray[np.float32]
    row: int
    size: int
    shrink: float
    n_wanted: int


@compiled_inner
def _follow(neighbors: Neighbors, query: _Query) -> int:
    """Finds the keys by noting each row that has one of the columns. Returns how many it kept."""
    (column_starts, column_rows), overlaps, keys = neighbors.columns, neighbors.overlaps, neighbors.keys
    found = kept = 0
    for n, column in enumerate(query.own):
        fetch_rows_after(n, query.own, column_starts, column_rows)
        weight = _weight(neighbors, query, n)
        for other in column_rows[column_starts[column] : column_starts[column + 1]]:
            found = add_noting(overlaps, keys, found, other, weight)
    for n in range(found):
        other, soon = keys[n], keys[min(n + KEYS_AHEAD, found - 1)]
        prefetch(neighbors.rows[0], soon)
        prefetch(overlaps, soon)
        keys[kept] = key = _key(neighbors, query, other, overlaps[other])
        kept, overlaps[other] = kept + int(key != NO_KEY), 0
    return kept


@compiled
def _sweep(neighbors: Neighbors, query: _Query) -> int:
    """As `_follow`, for columns that a large share of the rows have.

    It counts the overlaps of one tile of rows at a time, which stays in the processor's cache. A rough test
    of many rows side by side then passes over those that are farther than the nearest so far.
    """
    (column_starts, column_rows), row_starts, keys = neighbors.columns, neighbors.rows[0], neighbors.keys
    n_rows, cursors = len(row_starts) - 1, column_starts[query.own]
    passed = np.zeros(BATCH // 8, np.uint64)
    flags = passed.view(np.uint8)
    kept, limit = 0, NO_KEY
    for first in range(0, n_rows, TILE):
        overlaps = neighbors.overlaps[: min(TILE, n_rows - first)]
        for n, column in enumerate(query.own):
            fetch_rows_after(n, query.own, column_starts, column_rows)
            weight = np.float32(_weight(neighbors, query, n))
            others = column_rows[cursors[n] : column_starts[column + 1]]
            if first + TILE < n_rows:
                others = others[: np.searchsorted(others, first + TILE)]
            for entry in range(len(others)):
                overlaps[np.uint32(others[entry] - first)] += weight
            cursors[n] += len(others)
        for start in range(0, len(overlaps), BATCH):
            batch = overlaps[start : start + BATCH]
            _flag_near(neighbors, query, limit, batch, row_starts[first + start :], flags)
            for word in range(len(passed)):
                while passed[word]:
                    n = int(8 * word + np.int64(trailing_zeros(passed[word])) // 8)
                    passed[word] &= passed[word] - np.uint64(1)
                    keys[kept] = key = _key(neighbors, query, first + start + n, batch[n])
                    kept += int(key < limit)
            for n in range(len(batch)):
                batch[n] = 0
            if kept >= 2 * query.n_wanted:
                _select(keys[:kept], query.n_wanted)
                kept, limit = query.n_wanted, keys[query.n_wanted - 1]
    return kept


@compiled_inner
def _flag_near(
    neighbors: Neighbors,
    query: _Query,
    limit: int,
    overlaps: NDArray[np.float32],
    row_starts: NDArray[np.int64],
    flags: NDArray[np.uint8],
) -> None:
    """Flags the rows whose key may be below the limit, by a test that has no division."""
    least = 0.999 * max(unpacked(limit, neighbors)[1] - 1, 0) * unit_of(neighbors)
    # A row passes if overlap × (overlap × a + b) > c + d × its size.
    terms = 0.0, 1.0, 0.0, 0.0
    if neighbors.similarity == COSINE:
        terms = 1.0, 0.0, 0.0, least * least * query.size
    elif neighbors.similarity == JACCARD:
        terms = 0.0, 1 + least, least * (query.size + query.shrink), least
    a, b, c, d = np.float32(terms[0]), np.float32(terms[1]), np.float32(terms[2]), np.float32(terms[3])
    row_ends = row_starts[1:]
    for n in range(len(overlaps)):
        size = np.float32(np.int32(row_ends[n] - row_starts[n]))
        flags[n] = overlaps[n] * (overlaps[n] * a + b) > c + d * size


@compiled_inner
def _weight(neighbors: Neighbors, query: _Query, n: int) -> float:
    """How much the query's n-th column counts in an overlap."""
    weight = query.weights[n] if len(query.weights) else np.float32(1)
    if len(neighbors.column_weights):
        weight *= neighbors.column_weights[query.own[n]]
    return float(weight)


@compiled_inner
def _key(neighbors: Neighbors, query: _Query, other: int, overlap: np.float32) -> int:
    """Another row's key, or NO_KEY if it is no neighbour."""
    row_starts, shared = neighbors.rows[0], float(np.float64(overlap))
    other_size = row_starts[np.uint64(other + 1)] - row_starts[np.uint64(other)]
    if neighbors.similarity == COSINE:
        value = cosine(shared, query.size, other_size, query.shrink)
    elif neighbors.similarity == JACCARD:
        value = jaccard(shared, query.size, other_size, query.shrink)
    else:
        value = loglikelihood(int(shared), query.size, other_size, neighbors.x_log_x)
    key = (-int(value * (1 << (62 - neighbors.index_bits)) + 0.5) << neighbors.index_bits) | other
    return key if other != query.row and value > 0 else NO_KEY


@compiled_inner
def _select(keys: Keys, count: int) -> None:
    """Moves the `count` lowest keys to the front, with the highest of them last. It is quickselect."""
    low, high = 0, len(keys)
    while high - low > 1:
        part = keys[low:high]
        pivot, below = part[len(part) // 2], 0
        part[len(part) // 2] = part[-1]
        for n in range(len(part) - 1):  # There is no branch, which would be mispredicted half of the time.
            key = part[n]
            part[n], part[np.uint64(below)] = part[np.uint64(below)], key
            below += int(key < pivot)
        part[-1], part[below] = part[below], pivot
        if low + below == count - 1:
            return
        low, high = (low + below + 1, high) if low + below < count - 1 else (low, low + below)


# Each similarity is written so that mathematically equal values are bit for bit equal, in either direction.


@compiled_inner
def jaccard(shared: float, size: int, other_size: int, shrink: float) -> float:
    return shared / (size + other_size - shared + shrink)


@compiled_inner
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
