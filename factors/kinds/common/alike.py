"""Items that a model can't tell apart, and so must tie."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array


def first_alike(matrix: csr_array) -> NDArray[np.intp]:
    """For each item, the first item that has exactly the same users."""
    by_item = matrix.T.tocsr()
    first: dict[bytes, int] = {}
    users = np.split(by_item.indices, by_item.indptr[1:-1])
    return np.array([first.setdefault(own.tobytes(), item) for item, own in enumerate(users)])
