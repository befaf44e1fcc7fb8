"""The `random-walk` factor."""

import math
from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.sparse import csr_array

from factors.data import Indices, Training
from factors.factor import Factor, Scorer
from factors.options import OneOrMore

Walkers = NDArray[np.float32]  # items × the users who are walked together

TOLERANCE = 1e-5
WALKED_TOGETHER = 32  # a step holds this many numbers for every training user


class RandomWalk(Factor):
    """Personalised PageRank from the user's items. A step goes through a user to one of that user's items."""

    kind: Literal["random-walk"] = "random-walk"
    restart: OneOrMore[Annotated[float, Field(ge=0.001, lt=1)]] = (0.15,)

    searched = ("restart",)

    def fit(self, train: Training) -> Scorer:
        user_to_item = _rows_summing_to_one(train.matrix)
        onto_items = user_to_item.T.tocsr()
        onto_users = _rows_summing_to_one(train.matrix.T.tocsr()).T.tocsr()

        def step(walkers: Walkers) -> Walkers:
            return np.asarray(onto_items @ (onto_users @ walkers))

        def score(users: Indices, restart: float) -> NDArray[np.float32]:
            scores = np.empty((len(users), len(train.item_ids)), np.float32)
            for first in range(0, len(users), WALKED_TOGETHER):
                some = slice(first, first + WALKED_TOGETHER)
                scores[some] = _page_rank(step, user_to_item[users[some]].T.toarray(order="C"), restart).T
            return scores

        return lambda users: [score(users, restart) for restart in self.restart]


def _rows_summing_to_one(matrix: csr_array) -> csr_array:
    lengths = np.diff(matrix.indptr)
    shares = (1 / np.repeat(lengths, lengths)).astype(np.float32)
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
