"""The `ease` factor (Steck, "Embarrassingly Shallow Autoencoders for Sparse Data", 2019)."""

from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.sparse import csr_array

from factors.data import Training
from factors.errors import InputError
from factors.factor import Factor, Scorer
from factors.kinds.common.alike import first_alike
from factors.kinds.common.blas import one_blas_thread
from factors.options import OneOrMore

STRIP = 256  # rows handled at a time, so that the items × items matrix is never copied
SPARE_BYTES = 500_000_000  # for strips, blocks of scores and the rest of the process


class Ease(Factor):
    """A ridge regression of each item on all the others. It holds a dense items × items matrix."""

    kind: Literal["ease"] = "ease"
    l2: OneOrMore[Annotated[float, Field(gt=0, le=3e38)]] = (500.0,)  # it must fit float32

    searched = ("l2",)
    slow_to_fit = True

    def check(self, train: Training) -> None:
        import psutil

        items = len(train.item_ids)
        needed, free = 4 * items**2 * len(self.l2) + SPARE_BYTES, psutil.virtual_memory().available
        if needed > free:
            fewer = "List fewer values of l2, keep" if len(self.l2) > 1 else "Keep"
            raise InputError(
                f"ease needs {needed / 1e9:.1f} GB of memory for {items:,} items, and {free / 1e9:.1f} GB is "
                f"free. {fewer} fewer items with events.where, or use item-knn."
            )

    def fit(self, train: Training) -> Scorer:
        models = [_weights(train.matrix, l2) for l2 in self.l2]
        alike = first_alike(train.matrix)  # their scores differ only by the inverse's rounding
        return lambda users: [(train.matrix[users] @ weights).take(alike, axis=1) for weights in models]


def _weights(matrix: csr_array, l2: float) -> NDArray[np.float32]:
    """Steck's equation 8: with P = (XᵀX + l2 · I)⁻¹, B[j, i] = −P[j, i] / P[i, i], and 0 on the diagonal."""
    from scipy.linalg.lapack import spotrf, spotri

    by_item = matrix.T.tocsr()
    size = matrix.shape[1]
    strips = [slice(first, first + STRIP) for first in range(0, size, STRIP)]
    square = np.empty((size, size), np.float32)
    for strip in strips:
        square[strip] = (by_item[strip] @ matrix).toarray()
    square[np.diag_indices(size)] += l2

    # LAPACK inverts the transpose, which is in its memory order, in place. It fills our lower triangle.
    with one_blas_thread():
        cholesky, failed = spotrf(square.T, overwrite_a=True)
        if failed:
            raise InputError(f"ease can't be fitted with l2 = {l2:g}: items are too alike. Raise l2.")
        square = np.asarray(spotri(cholesky, overwrite_c=True)[0].T, np.float32)
    for strip in strips:
        square[: strip.start, strip] = square[strip, : strip.start].T
        square[strip, strip] += np.tril(square[strip, strip], -1).T

    square /= -square.diagonal()
    np.fill_diagonal(square, 0)
    return square
