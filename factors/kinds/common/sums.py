"""Adding up sparse rows, at a cost that follows their entries and not their width."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.sparse import csr_array

from factors.compiled import compiled
from factors.data import Indices

Pattern = tuple[NDArray[np.int64], NDArray[np.uint32]]  # where each row starts, and the entries' columns
SparseRow = tuple[Indices, NDArray[Any]]  # columns, and their values


def pattern(matrix: csr_array) -> Pattern:
    """Fixed types compile once. Unsigned indices spare Numba its test for negative ones."""
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32)


def stack(rows: Sequence[SparseRow], width: int) -> csr_array:
    if not rows:
        return csr_array(np.empty((0, width), np.float32))
    columns, values = zip(*rows, strict=True)
    starts = np.cumsum([0, *map(len, columns)], dtype=np.int32)
    return csr_array((np.concatenate(values), np.concatenate(columns), starts), shape=(len(rows), width))


class RowSum:
    """A running sum of rows whose values are never negative."""

    def __init__(self, width: int, dtype: DTypeLike = np.float64) -> None:
        self._totals = np.zeros(width, dtype)
        self._columns = np.empty(width, np.int32)
        self._count = 0

    def add(self, row: SparseRow, weight: float) -> None:
        self._count = _add(self._totals, self._columns, self._count, *row, weight)

    def add_patterns(self, matrix: Pattern, rows: Indices, weights: NDArray[np.int64]) -> None:
        """Adds rows of a 0/1 matrix, each times its weight."""
        self._count = _add_patterns(self._totals, self._columns, self._count, matrix, rows, weights)

    def read(self, unit: float = 1.0) -> SparseRow:
        columns = self._columns[: self._count].copy()
        return columns, (self._totals.take(columns) * unit).astype(np.float32)

    def clear(self) -> None:
        self._totals[self._columns[: self._count]] = 0
        self._count = 0


@compiled
def _add(
    totals: NDArray[Any], noted: Indices, count: int, columns: Indices, values: NDArray[Any], weight: float
) -> int:
    for entry in range(len(columns)):
        column, term = columns[entry], weight * values[entry]
        if totals[column] == 0 and term > 0:
            noted[count] = column
            count += 1
        totals[column] += term
    return count


@compiled
def _add_patterns(
    totals: NDArray[Any],
    noted: Indices,
    count: int,
    matrix: Pattern,
    rows: Indices,
    weights: NDArray[np.int64],
) -> int:
    starts, columns = matrix
    for n in range(len(rows)):
        weight = weights[n]
        for entry in range(starts[rows[n]], starts[rows[n] + 1]):
            column = columns[entry]
            if totals[column] == 0 and weight > 0:
                noted[count] = column
                count += 1
            totals[column] += weight
    return count
