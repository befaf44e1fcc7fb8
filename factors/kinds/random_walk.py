"""The `random-walk` factor."""

import math
from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.sparse import csr_array

from factors.data import Training
from factors.factor import Fitted
from factors.histories import Histories
from factors.kinds.common.weighting import WEIGHTING, Weighted
from factors.options import OneOrMore

Walkers = NDArray[np.float32]  # items × the users who are walked together

TOLERANCE = 1e-5
WALKED_TOGETHER = 32  # a step holds this many numbers for every training user


class RandomWalk(Weighted):
    """Personalised PageRank from the user's items. A step goes through a user to one of that user's items."""

    kind: Literal["random-walk"] = "random-walk"
    restart: OneOrMore[Annotated[float, Field(ge=0.001, lt=1)]] = (0.15,)

    searched = ("restart", *WEIGHTING)
    revision = 1
    compares_users = False

    def fit(self, train: Training) -> Fitted:
        """The two halves of a step: `onto_users` is users × items, and `onto_items` items × users."""
        return {
            "onto_items": _rows_summing_to_one(train.matrix).T.tocsr(),
            "onto_users": _rows_summing_to_one(train.matrix.T.tocsr()).T.tocsr(),
        }

    def score_users(self, fitted: Fitted, histories: Histories) -> list[NDArray[np.float32]]:
        def step(walkers: Walkers) -> Walkers:
            return np.asarray(fitted["onto_items"] @ (fitted["onto_users"] @ walkers))

        def walk(restart: float, starts: csr_array) -> NDArray[np.float32]:
            scores = np.empty(starts.shape, np.float32)
            for first in range(0, len(scores), WALKED_TOGETHER):
                some = slice(first, first + WALKED_TOGETHER)
                scores[some] = _page_rank(step, starts[some].T.toarray(order="C"), restart).T
            return scores

        weighted = [_rows_summing_to_one(histories.as_matrix(w)) for w in self.pair_weights(histories)]
        return [walk(restart, starts) for restart in self.restart for starts in weighted]


def _rows_summing_to_one(matrix: csr_array) -> csr_array:
    totals = np.repeat(matrix.sum(axis=1, dtype=np.float64), np.diff(matrix.indptr))
    shares = (matrix.data / np.where(totals > 0, totals, 1)).astype(np.float32)
    return csr_array((shares, matrix.indices, matrix.indptr), shape=matrix.shape)


def _page_rank(step: Callable[[Walkers], Walkers], start: Walkers, restart: float) -> Walkers:
    """Solves x = restart · start + (1 − restart) · step(x) by Chebyshev iteration.

    A step's eigenvalues lie in [0, 1], so 15 rounds do the work of 70 plain ones at the default restart.
    The rounds are counted in advance, so that one user's scores never depend on another's convergence.
    """
    centre, radius = (1 + restart) / 2, (1 - restart) / 2
    rounds = math.ceil(math.acosh(1 / TOLERANCE) / math.acosh(centre / radius))
    residual = restart * start
    change = residual / centre
    ranks = change.copy()
    ratio = radius / centre
    for _ in range(rounds - 1):
        residual += (1 - restart) * step(change) - change
        previous, ratio = ratio, 1 / (2 * centre / radius - ratio)
        change *= ratio * previous
        change += 2 * ratio / radius * residual
        ranks += change
    return np.maximum(ranks, 0, out=ranks)
