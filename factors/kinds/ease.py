"""The `ease` factor (Steck, "Embarrassingly Shallow Autoencoders for Sparse Data", 2019)."""

from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.sparse import csr_array

from factors.data import Indices, Training
from factors.errors import InputError
from factors.factor import Fitted, Scores
from factors.histories import Histories
from factors.kinds.common.reproducible import first_alike, one_blas_thread
from factors.kinds.common.weighting import WEIGHTING, Weighted
from factors.memory import free_memory
from factors.options import OneOrMore

WEIGHTS, FIRST_ALIKE, LEADING = "weights0", "alike0", "leading"  # the arrays' names in a saved model
STRIP = 256  # rows handled at a time, so that the items × items matrix is never copied
SPARE_BYTES = 500_000_000  # for strips, blocks of scores and the rest of the process


class Ease(Weighted):
    """A ridge regression of each item on all the others. It holds a dense items × items matrix.

    With `max_items`, it covers only the items that most users have, and gives the others no score.
    """

    kind: Literal["ease"] = "ease"
    l2: OneOrMore[Annotated[float, Field(gt=0, le=3e38)]] = (500.0,)  # it must fit float32
    max_items: Annotated[int, Field(ge=1)] | None = None

    searched = ("l2", *WEIGHTING)
    fitted_separately = searched
    revision = 1
    slow_to_fit = True

    def fit_bytes(self, train: Training) -> int:
        n_items = len(train.item_ids)
        return 4 * min(n_items, self.max_items or n_items) ** 2 + SPARE_BYTES

    def fit(self, train: Training) -> Fitted:
        matrix, fitted = self.weighted_matrix(train.histories), {}
        if self.max_items is not None and self.max_items < matrix.shape[1]:
            fitted[LEADING] = _leading_items(train.histories, self.max_items)
            matrix = matrix[:, fitted[LEADING]]
        items = matrix.shape[1]
        needed, free = self.fit_bytes(train), free_memory()
        if needed > free:
            raise InputError(
                f"ease needs {needed / 1e9:.1f} GB of memory for {items:,} items, and {free / 1e9:.1f} GB is "
                "free. Set max_items, such as 4000, or use item-knn."
            )
        return fitted | {WEIGHTS: _weights(matrix, self.l2[0]), FIRST_ALIKE: first_alike(matrix)}

    def score_users(self, fitted: Fitted, histories: Histories) -> list[Scores]:
        matrix, leading = self.weighted_matrix(histories), fitted.get(LEADING)
        scores = (matrix if leading is None else matrix[:, leading]) @ fitted[WEIGHTS]
        # Items with the same users must tie, but the inverse's rounding sets them slightly apart.
        scores = scores.take(fitted[FIRST_ALIKE], axis=1)
        if leading is None:
            return [scores]
        scored = csr_array(scores)
        return [csr_array((scored.data, leading[scored.indices], scored.indptr), shape=matrix.shape)]


def _leading_items(histories: Histories, count: int) -> Indices:
    """The `count` items with the most users, in the order of their numbers. Ties follow the tie order."""
    n_users = np.bincount(histories.pair_items, minlength=histories.n_items)
    return np.sort(np.argsort(-n_users, kind="stable")[:count]).astype(np.int32)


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
