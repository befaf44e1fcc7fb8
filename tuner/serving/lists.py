"""Each user's best items under one blend, with their scores and each factor's share."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from factors.data import Indices, Training
from factors.fitting import FittedFactor
from tuner.ranking.blend import Floats, blend, top_items
from tuner.ranking.log_scores import Column, UserLogScores, walk_log_scores
from tuner.ranking.rows import score_block
from tuner.ranking.scaling import LAST, UNITS_PER_NAT, Scaling
from tuner.spec.blend import Blend
from tuner.spec.weights import WEIGHT_STEPS


class UserList(NamedTuple):
    items: NDArray[np.intp]
    numbers: Floats  # a row of scores, then any rows of shares
    no_opinion: bool  # the blend scores all the user's candidates alike


class Lister:
    """The blend's factors, fitted. Users who get no opinion get popular items, but for the `evaluated`."""

    def __init__(
        self, train: Training, chosen: Blend, scalings: Sequence[Scaling], evaluated: set[int]
    ) -> None:
        self.train, self.scalings, self.evaluated = train, scalings, evaluated
        self.steps = np.array(list(chosen.weights.values())) * WEIGHT_STEPS
        self.popularity = np.bincount(train.matrix.indices, minlength=len(train.item_ids))
        self.fitted = [FittedFactor.fit(factor, train) for factor in chosen.factors.values()]

    def lists(self, users: Indices, k: int, with_shares: bool) -> Iterator[UserList]:
        rows = [score_block(fitted, self.train.histories.of(users))[0] for fitted in self.fitted]
        columns = list(map(Column, rows, self.scalings))
        for index, user in zip(users.tolist(), walk_log_scores(self.train, users, columns), strict=True):
            blended = blend(user.log_scores, self.steps, user.candidates)
            of_candidates = blended[user.candidates]
            no_opinion = len(of_candidates) > 1 and of_candidates.min() == of_candidates.max()
            if no_opinion and index not in self.evaluated:
                items = top_items(np.where(user.candidates, self.popularity, -np.inf), k)
            else:
                items = top_items(blended, k)
            scores = np.exp((blended[items] - self.steps @ user.tops) / (UNITS_PER_NAT * WEIGHT_STEPS))
            shares = _shares(user, self.steps, items) * (scores > 0) if with_shares else ()
            yield UserList(items, np.array([scores, *shares]), no_opinion)


def _shares(user: UserLogScores, steps: Floats, items: NDArray[np.intp]) -> Floats:
    """Each factor's part in lifting an item's log score above that factor's weakest candidate."""
    counted = user.candidates & (user.log_scores > LAST)  # a d of 0 has no logarithm
    weakest = user.log_scores.min(axis=1, where=counted, initial=np.inf, keepdims=True)
    lifts = steps[:, None] * np.maximum(user.log_scores[:, items].astype(np.float64) - weakest, 0)
    shares: Floats = lifts / np.maximum(lifts.sum(axis=0), 1)  # lifts are whole numbers, so only 0 is below 1
    return shares
