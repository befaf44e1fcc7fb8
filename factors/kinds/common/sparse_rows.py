"""Adding up sparse rows, at a cost that follows their entries and not their width."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from factors.compiled import compiled, compiled_inner
from factors.data import Indices
from factors.factor import Fitted
from factors.mapping import read_only
from factors.prefetch import prefetch

Pattern = tuple[NDArray[np.int64], NDArray[np.uint32]]  # where each row starts, and the entries' columns
SparseRow = tuple[Indices, NDArray[Any]]  # columns, and their values
SparseRows = tuple[NDArray[Any], Indices, NDArray[Any]]  # where each row starts, columns and values
Scratch = tuple[NDArray[Any], NDArray[np.int64]]  # a total for each column, and room to list the columns

NOT_NOTING = -1  # in place of a count of noted columns
ROWS_AHEAD = 10  # how far ahead memory is prefetched
_PATTERNS = ("row_starts", "row_columns", "column_starts", "column_rows")


class _ThreadMemory(threading.local):
    def __init__(self) -> None:
        self.by_type: dict[type[np.generic], Scratch] = {}


_of_thread = _ThreadMemory()


def pattern(matrix: csr_array) -> Pattern:
    """A matrix's structure, in fixed types so that Numba compiles once and needn't test for negatives."""
    return read_only(matrix.indptr.astype(np.int64)), read_only(matrix.indices.astype(np.uint32))


def both_ways(matrix: csr_array) -> Fitted:
    """A 0/1 matrix by row and by column, as `patterns_in` reads it."""
    return dict(zip(_PATTERNS, (*pattern(matrix), *pattern(matrix.T.tocsr())), strict=True))


def patterns_in(fitted: Fitted) -> tuple[Pattern, Pattern]:
    """The matrix that `both_ways` stored: by row, and by column."""
    row_starts, row_columns, column_starts, column_rows = map(fitted.__getitem__, _PATTERNS)
    return (row_starts, row_columns), (column_starts, column_rows)


def rows_of(matrix: csr_array) -> SparseRows:
    return matrix.indptr, matrix.indices, matrix.data


def stack(rows: Sequence[SparseRow], width: int) -> csr_array:
    """Joins rows into a block of scores, rows × `width`."""
    if not rows:
        return csr_array(np.empty((0, width), np.float32))
    if len(rows) == 1:
        return as_block((np.array([0, len(rows[0][0])], np.int32), *rows[0]), width)
    columns, values = zip(*rows, strict=True)
    starts = np.array([0, *accumulate(map(len, columns))], np.int32)
    return as_block((starts, np.concatenate(columns, dtype=np.int32), np.concatenate(values)), width)


def as_block(rows: SparseRows, width: int) -> csr_array:
    """Makes a block of float32 scores, without SciPy's checks, which cost more than one user's sums."""
    starts, columns, values = rows
    block = object.__new__(csr_array)
    data = values.astype(np.float32, copy=False)
    block.__dict__ = vars(_empty(len(starts) - 1, width)) | {
        "indptr": starts,
        "indices": columns,
        "data": data,
    }
    return block


@lru_cache(maxsize=16)
def _empty(n_rows: int, width: int) -> csr_array:
    return csr_array(([], [], np.zeros(n_rows + 1, np.int32)), shape=(n_rows, width), dtype=np.float32)


def scratch(width: int, dtype: type[np.generic]) -> Scratch:
    """This thread's working memory for sums, which is too large to allocate for each request.

    Whoever uses it must do so within one compiled call, and leave the totals at zero.
    """
    found = _of_thread.by_type.get(dtype)
    if found is None or len(found[0]) <= width:
        found = _of_thread.by_type[dtype] = np.zeros(width + 1, dtype), np.empty(width + 1, np.int64)
    return found


def product(left: SparseRows, right: SparseRows, width: int, more: SparseRows | None = None) -> SparseRows:
    """Multiplies two matrices with no negative value. The result has `width` columns, in no order.

    A negative column of `left`, such as ~n, stands for the n-th row of `more`.
    """
    return _product(left, right, right if more is None else more, width, scratch(width, np.float64))


@compiled_inner
def add_noting(totals: NDArray[Any], noted: NDArray[Any], count: int, column: int, term: float) -> int:
    """Adds a term to `totals[column]`. `noted[:count]` lists the nonzero columns; returns the new count.

    It always writes to `noted[count]`, which must exist, because a branch would be mispredicted too often.
    """
    total = totals[np.uint32(column)]
    noted[np.uint64(count)], totals[np.uint32(column)] = column, total + term
    return count + int((total == 0) & (term > 0))


@compiled_inner
def note_all(totals: NDArray[Any], noted: NDArray[Any]) -> int:
    """Notes the nonzero columns afterwards, which is quicker where a sum has more terms than columns."""
    count = 0
    for column in range(len(totals)):
        noted[np.uint64(count)], count = column, count + int(totals[column] > 0)
    return count


@compiled_inner
def fetch_rows_after(n: int, rows: NDArray[Any], starts: NDArray[np.int64], entries: NDArray[Any]) -> None:
    """Prefetches what a loop over `rows` of a large matrix will soon read, when it is at `rows[n]`."""
    prefetch(starts, rows[min(n + 2 * ROWS_AHEAD, len(rows) - 1)])
    first = starts[rows[min(n + ROWS_AHEAD, len(rows) - 1)]]
    for line in range(3):
        prefetch(entries, first + 16 * line)


@compiled
def with_room(array: NDArray[Any], size: int) -> NDArray[Any]:
    """The array if it has at least this size, and otherwise a longer copy."""
    if len(array) >= size:
        return array
    longer = np.empty(2 * size, array.dtype)
    for n in range(len(array)):
        longer[n] = array[n]
    return longer


@compiled
def _product(
    left: SparseRows, right: SparseRows, more: SparseRows, width: int, memory: Scratch
) -> SparseRows:
    (starts, rows, weights), (totals, noted) = left, memory
    n_entries = np.zeros(len(starts) - 1, np.int64)
    for n in range(len(n_entries)):
        for row in rows[starts[n] : starts[n + 1]]:
            n_entries[n] += (
                right[0][row + 1] - right[0][row] if row >= 0 else more[0][~row + 1] - more[0][~row]
            )
    room = np.minimum(n_entries, width).sum()
    ends, columns, values = np.zeros(len(starts), np.int32), np.empty(room, np.int32), np.empty(room)
    for n in range(len(n_entries)):
        count = NOT_NOTING if n_entries[n] > width else 0
        for entry in range(starts[n], starts[n + 1]):
            if rows[entry] >= 0:
                count = _add_row(totals, noted, count, right, rows[entry], weights[entry])
            else:
                count = _add_row(totals, noted, count, more, ~rows[entry], weights[entry])
        count = note_all(totals[:width], noted) if count == NOT_NOTING else count
        own_columns, own_values = columns[ends[n] :], values[ends[n] :]
        for place in range(count):
            column = np.uint32(noted[place])
            own_columns[place], own_values[place], totals[column] = column, totals[column], 0
        ends[n + 1] = ends[n] + count
    return ends, columns[: ends[-1]], values[: ends[-1]]


@compiled_inner
def _add_row(
    totals: NDArray[Any], noted: NDArray[Any], count: int, matrix: SparseRows, row: int, weight: float
) -> int:
    starts, columns, values = matrix
    for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1] if weight else starts[row])):
        if count == NOT_NOTING:
            totals[np.uint32(columns[entry])] += weight * values[entry]
        else:
            count = add_noting(totals, noted, count, columns[entry], weight * values[entry])
    return count
