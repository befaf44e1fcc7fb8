"""Linear algebra whose results depend neither on threads, nor on block sizes, nor on rounding noise."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

_blas_lock = Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limits BLAS to one thread, since more would change the order of its sums.

    Callers take turns, because the limit holds for the whole process and the first to finish would lift it.
    """
    from threadpoolctl import threadpool_limits

    with _blas_lock, threadpool_limits(1):
        yield


def for_exact_products(vectors: NDArray[Any]) -> NDArray[np.float64]:
    """Rounds each row so that the dot product of two rows is exact in float64, in any order of summing.

    With 64 dimensions a row keeps 23 bits of its largest entry, about what float32 holds.
    """
    bits = (53 - (vectors.shape[1] - 1).bit_length()) // 2
    wide = np.asarray(vectors, np.float64)
    _, exponents = np.frexp(np.abs(wide).max(axis=1, keepdims=True))
    return np.asarray(np.ldexp(np.rint(np.ldexp(wide, bits - exponents)), exponents - bits))


def first_alike(matrix: csr_array) -> NDArray[np.intp]:
    """For each column of users × items, the first column that is exactly the same.

    A model can't tell such items apart. Giving them all the first one's score makes them tie, as they should.
    """
    by_item = matrix.T.tocsr()
    first: dict[bytes, int] = {}
    ends = by_item.indptr[1:-1]
    columns = zip(np.split(by_item.indices, ends), np.split(by_item.data, ends), strict=True)
    contents = (users.tobytes() + weights.tobytes() for users, weights in columns)
    return np.array([first.setdefault(content, item) for item, content in enumerate(contents)])
