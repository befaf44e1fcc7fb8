"""The `als` factor."""

from importlib.util import find_spec
from itertools import product
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.sparse import csr_matrix

from factors.data import Training
from factors.errors import InputError, missing_extra
from factors.factor import Factor, Scorer
from factors.kinds.common.alike import first_alike
from factors.kinds.common.blas import one_blas_thread
from factors.kinds.common.embeddings import for_exact_products
from factors.options import OneOrMore


class Als(Factor):
    """One-class matrix factorisation by alternating least squares, through the `implicit` library."""

    kind: Literal["als"] = "als"
    dimensions: OneOrMore[Annotated[int, Field(ge=1, le=4096)]] = (64,)
    l2: OneOrMore[Annotated[float, Field(gt=0)]] = (0.01,)
    confidence: OneOrMore[Annotated[float, Field(gt=0)]] = (1.0,)
    iterations: Annotated[int, Field(ge=1)] = 15
    seed: Annotated[int, Field(ge=0, lt=1 << 32)] = 0

    searched = ("dimensions", "l2", "confidence")
    slow_to_fit = True

    def check(self, train: Training) -> None:
        if find_spec("implicit") is None:
            raise missing_extra("an als factor", "implicit", "implicit")

    def fit(self, train: Training) -> Scorer:
        models = [
            self._embed(train, *choice) for choice in product(self.dimensions, self.l2, self.confidence)
        ]
        return lambda users: [(of_user[users] @ of_item.T).astype(np.float32) for of_user, of_item in models]

    def _embed(
        self, train: Training, dimensions: int, l2: float, confidence: float
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        from implicit.cpu.als import AlternatingLeastSquares
        from implicit.recommender_base import ModelFitError

        # Empty rows and columns stay out, or they would shift the random start of the others.
        users, items = (np.unique(side) for side in train.matrix.nonzero())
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
                model.fit(csr_matrix(train.matrix[users][:, items]), show_progress=False)
            except ModelFitError:
                raise InputError(
                    f"als overflows with confidence = {confidence:g} and l2 = {l2:g}. Use milder values."
                ) from None
        of_user, of_item = (np.zeros((count, dimensions)) for count in train.matrix.shape)
        of_user[users], of_item[items] = model.user_factors, model.item_factors
        # Items with the same users differ only by their random start.
        return for_exact_products(of_user), for_exact_products(of_item[first_alike(train.matrix)])
