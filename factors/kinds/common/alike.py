"""Items that a model can't tell apart, and so must tie."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array


def first_alike(matrix: csr_array) -> NDArray[np.intp]:
    """For each item, the first item that has exactly the same users, with the same weights."""
    by_item = matrix.T.tocsr()
    first: dict[bytes, int] = {}
    ends = by_item.indptr[1:-1]
    columns = zip(np.split(by_item.indices, ends), np.split(by_item.data, ends), strict=True)
    return np.array(
        [first.setdefault(u.tobytes() + w.tobytes(), item) for item, (u, w) in enumerate(columns)]
    )
