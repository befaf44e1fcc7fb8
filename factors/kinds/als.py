"""The `als` factor."""

from importlib.util import find_spec
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.sparse import csr_array, csr_matrix

from factors.data import Training
from factors.errors import InputError, missing_extra
from factors.factor import Fitted
from factors.histories import Histories
from factors.kinds.common.reproducible import first_alike, for_exact_products, one_blas_thread
from factors.kinds.common.weighting import WEIGHTING, Weighted, Weights
from factors.options import OneOrMore

USERS, ITEMS, GRAM = "users0", "items0", "gram0"  # the arrays' names in a saved model


class Als(Weighted):
    """One-class matrix factorisation by alternating least squares, through the `implicit` library."""

    kind: Literal["als"] = "als"
    dimensions: OneOrMore[Annotated[int, Field(ge=1, le=4096)]] = (64,)
    l2: OneOrMore[Annotated[float, Field(gt=0)]] = (0.01,)
    confidence: OneOrMore[Annotated[float, Field(gt=0)]] = (1.0,)
    iterations: Annotated[int, Field(ge=1)] = 15
    seed: Annotated[int, Field(ge=0, lt=1 << 32)] = 0

    searched = ("dimensions", "l2", "confidence", *WEIGHTING)
    fitted_separately = searched
    revision = 1
    slow_to_fit = True

    def check(self, train: Training) -> None:
        super().check(train)
        if find_spec("implicit") is None:
            raise missing_extra("an als factor", "implicit", "implicit")

    def fit_bytes(self, train: Training) -> int:
        return 24 * max(self.dimensions) * (len(train.user_ids) + len(train.item_ids))

    def fit(self, train: Training) -> Fitted:
        (dimensions,), (l2,), (confidence,) = self.dimensions, self.l2, self.confidence
        of_user, of_item = self._embed(self.weighted_matrix(train.histories), dimensions, l2, confidence)
        return {USERS: of_user, ITEMS: of_item, GRAM: of_item.T @ of_item + l2 * np.eye(dimensions)}

    def score_users(self, fitted: Fitted, histories: Histories) -> list[NDArray[np.float32]]:
        (confidence,), (weights,) = self.confidence, self.pair_weights(histories)
        of_user, of_item = fitted[USERS][histories.users], fitted[ITEMS]
        # An outlier has events but no embedding, since the fit left it out.
        was_left_out = ~of_user.any(axis=1) & (np.diff(histories.starts) > 0)
        for row in np.flatnonzero((histories.users < 0) | histories.extended | was_left_out):
            pairs = slice(*histories.pair_starts[row : row + 2])
            own = of_item[histories.pair_items[pairs]]
            of_user[row] = _folded_in(own, confidence * weights[pairs], fitted[GRAM])
        return [(of_user @ of_item.T).astype(np.float32)]

    def _embed(
        self, matrix: csr_array, dimensions: int, l2: float, confidence: float
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Factorises users × items into users × dimensions and items × dimensions."""
        from implicit.cpu.als import AlternatingLeastSquares
        from implicit.recommender_base import ModelFitError

        # Empty rows and columns stay out, or they would shift the random start of the others.
        matrix = matrix.copy()
        matrix.eliminate_zeros()
        users, items = (np.unique(side) for side in matrix.nonzero())
        with one_blas_thread():
            model = AlternatingLeastSquares(
                factors=dimensions,
                regularization=l2,
                alpha=confidence,
                iterations=self.iterations,
                num_threads=1,
                random_state=self.seed,
            )
            try:
                model.fit(csr_matrix(matrix[users][:, items]), show_progress=False)
            except ModelFitError:
                raise InputError(
                    f"als overflows with confidence = {confidence:g} and l2 = {l2:g}. Use milder values."
                ) from None
        of_user, of_item = (np.zeros((count, dimensions)) for count in matrix.shape)
        of_user[users], of_item[items] = model.user_factors, model.item_factors
        # Items with the same users differ only by their random start.
        return for_exact_products(of_user), for_exact_products(of_item[first_alike(matrix)])


def _folded_in(
    own: NDArray[np.float64], confidences: Weights, gram: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The embedding of a history that the model hasn't seen: one least-squares step, with the items fixed."""
    own, confidences = own[confidences > 0], confidences[confidences > 0]
    embedding = np.linalg.solve(gram + own.T * (confidences - 1) @ own, confidences @ own)
    return np.asarray(for_exact_products(embedding[None])[0])
