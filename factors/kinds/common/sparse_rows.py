"""Adding up sparse rows, at a cost that follows their entries and not their width."""

from collections.abc import Sequence
from copy import copy
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.sparse import csr_array

from factors.compiled import compiled, compiled_inner
from factors.data import Indices
from factors.factor import Fitted
from factors.fitting import read_only
from factors.prefetch import prefetch

Pattern = tuple[NDArray[np.int64], NDArray[np.uint32]]  # where each row starts, and the entries' columns
SparseRow = tuple[Indices, NDArray[Any]]  # columns, and their values
StoredRows = tuple[NDArray[np.int64], Indices, NDArray[Any]]  # where each row starts, columns and values

ROWS_AHEAD = 10  # how far ahead memory is prefetched
_PATTERNS = ("row_starts", "row_columns", "column_starts", "column_rows")


def pattern(matrix: csr_array) -> Pattern:
    """A matrix's structure, in fixed types so that Numba compiles once and needn't test for negatives."""
    return read_only(matrix.indptr.astype(np.int64)), read_only(matrix.indices.astype(np.uint32))


def both_ways(matrix: csr_array) -> Fitted:
    """A 0/1 matrix by row and by column, as `patterns_in` reads it."""
    return dict(zip(_PATTERNS, (*pattern(matrix), *pattern(matrix.T.tocsr())), strict=True))


def patterns_in(fitted: Fitted) -> tuple[Pattern, Pattern]:
    """The matrix that `both_ways` stored: by row, and by column."""
    row_starts, row_columns, column_starts, column_rows = (fitted[name] for name in _PATTERNS)
    return (row_starts, row_columns), (column_starts, column_rows)


def stack(rows: Sequence[SparseRow], width: int) -> csr_array:
    """Joins rows into a block of scores, rows × `width`."""
    if not rows:
        return csr_array(np.empty((0, width), np.float32))
    columns, values = zip(*rows, strict=True)
    block = copy(_empty(len(rows), width))  # SciPy's checks of new arrays cost more than one user's sums
    block.data, block.indices = np.concatenate(values), np.concatenate(columns, dtype=np.int32)
    block.indptr = np.array([0, *accumulate(map(len, columns))], np.int32)
    return block


@lru_cache(maxsize=16)
def _empty(n_rows: int, width: int) -> csr_array:
    return csr_array(([], [], np.zeros(n_rows + 1, np.int32)), shape=(n_rows, width), dtype=np.float32)


class RowSum:
    """A running sum of rows whose values are never negative."""

    def __init__(self, width: int, dtype: DTypeLike = np.float64) -> None:
        self._totals = np.zeros(width, dtype)
        self._columns = np.empty(width + 1, np.int32)
        self._count = 0

    def add(self, row: SparseRow, weight: float) -> None:
        self._count = _add(self._totals, self._columns, self._count, *row, weight)

    def add_stored(self, matrix: StoredRows, rows: NDArray[np.int64], weights: NDArray[np.float64]) -> None:
        """Adds rows of a matrix in their order, each times its weight."""
        self._count = _add_stored(self._totals, self._columns, self._count, matrix, rows, weights)

    def add_rows(
        self, matrix: Pattern, shares: NDArray[np.float32], rows: Indices, weights: NDArray[np.int64]
    ) -> None:
        """Adds rows of a matrix, each times its weight. Its entries are `shares`, or 1 if that is empty."""
        self._count = _add_rows(self._totals, self._columns, self._count, matrix, shares, rows, weights)

    def read(self, unit: float = 1.0) -> SparseRow:
        """The sum so far, times `unit`, in float32."""
        columns = self._columns[: self._count].copy()
        return columns, (self._totals.take(columns) * unit).astype(np.float32)

    def clear(self) -> None:
        self._totals[self._columns[: self._count]] = 0
        self._count = 0


@compiled_inner
def add_noting(totals: NDArray[Any], noted: NDArray[Any], count: int, column: int, term: float) -> int:
    """Adds a term to `totals[column]`. `noted[:count]` lists the nonzero columns; returns the new count.

    It always writes to `noted[count]`, which must exist, because a branch would be mispredicted too often.
    """
    total = totals[np.uint32(column)]
    noted[np.uint64(count)], totals[np.uint32(column)] = column, total + term
    return count + int((total == 0) & (term > 0))


@compiled_inner
def fetch_rows_after(n: int, rows: NDArray[Any], starts: NDArray[np.int64], entries: NDArray[Any]) -> None:
    """Prefetches what a loop over `rows` of a large matrix will soon read, when it is at `rows[n]`."""
    prefetch(starts, rows[min(n + 2 * ROWS_AHEAD, len(rows) - 1)])
    first = starts[rows[min(n + ROWS_AHEAD, len(rows) - 1)]]
    for line in range(3):
        prefetch(entries, first + 16 * line)


@compiled
def _add(
    totals: NDArray[Any], noted: Indices, count: int, columns: Indices, values: NDArray[Any], weight: float
) -> int:
    for entry in range(len(columns)):
        count = add_noting(totals, noted, count, columns[entry], weight * values[entry])
    return count


@compiled
def _add_stored(
    totals: NDArray[Any],
    noted: Indices,
    count: int,
    matrix: StoredRows,
    rows: NDArray[np.int64],
    weights: NDArray[np.float64],
) -> int:
    starts, columns, values = matrix
    for n, row in enumerate(rows):
        entries = slice(starts[row], starts[row + 1])
        count = _add(totals, noted, count, columns[entries], values[entries], weights[n])
    return count


@compiled
def _add_rows(
    totals: NDArray[Any],
    noted: Indices,
    count: int,
    matrix: Pattern,
    shares: NDArray[np.float32],
    rows: Indices,
    weights: NDArray[np.int64],
) -> int:
    starts, columns = matrix
    # Where the rows hold more entries than there are columns, it is quicker to note those afterwards.
    note_afterwards = len(rows) * len(columns) > len(totals) * len(starts)
    for n in range(len(rows)):
        fetch_rows_after(n, rows, starts, columns)
        weight, row = weights[n], np.uint32(rows[n])
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            term = int(weight * shares[entry]) if len(shares) else weight
            if note_afterwards:
                totals[columns[entry]] += term
            else:
                count = add_noting(totals, noted, count, columns[entry], term)
    if note_afterwards:
        count = 0
        for column in range(len(totals)):
            noted[np.uint64(count)], count = column, count + int(totals[column] > 0)
    return count
