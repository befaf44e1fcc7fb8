"""A product of three sparse matrices whose result is dense."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from factors.compiled import compiled
from factors.fitting import read_only

Csr = tuple[NDArray[Any], NDArray[Any], NDArray[Any]]  # indptr, indices and data


def dense_product(
    rows: Csr, first: csr_array, second: csr_array, columns: NDArray[np.intp]
) -> NDArray[np.float32]:
    """Returns `(rows @ first @ second)[:, columns]`. It sums in SciPy's order, without its costly set-up."""
    parts = [rows, *((matrix.indptr, matrix.indices, matrix.data) for matrix in (first, second))]
    a, b, c = ((read_only(starts), read_only(at), read_only(data)) for starts, at, data in parts)
    return _product(a, b, c, second.shape[1], read_only(columns))


@compiled
def _product(
    rows: Csr, first: Csr, second: Csr, width: int, columns: NDArray[np.intp]
) -> NDArray[np.float32]:
    result, middle = np.empty((len(rows[0]) - 1, len(columns)), np.float32), len(second[0]) - 1
    sums, is_noted, noted = np.zeros(middle), np.zeros(middle, np.bool_), np.empty(middle, np.intp)
    for row in range(len(result)):
        # `sums` becomes this row of rows @ first, and `noted` lists the entries that it has.
        count, totals = 0, np.zeros(width)
        for entry in range(rows[0][row], rows[0][row + 1]):
            inner = rows[1][entry]
            for n in range(first[0][inner], first[0][inner + 1]):
                at = first[1][n]
                sums[at] += rows[2][entry] * first[2][n]
                if not is_noted[at]:
                    is_noted[at], noted[count] = True, at
                    count += 1
        for at in noted[:count][::-1]:
            for n in range(second[0][at], second[0][at + 1]):
                totals[second[1][n]] += sums[at] * second[2][n]
            sums[at], is_noted[at] = 0, False
        for n in range(len(columns)):
            result[row, n] = totals[columns[n]]
    return result
