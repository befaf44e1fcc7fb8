"""The `history` factor."""

from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from factors.data import Training
from factors.factor import Fitted
from factors.histories import Histories
from factors.kinds.common.weighting import WEIGHTING, Decaying


class History(Decaying):
    """Scores an item by the user's own events with it, summed."""

    kind: Literal["history"] = "history"

    searched = ("decay", *WEIGHTING)
    revision = 1
    compares_users = False

    def sees_every_event(self) -> bool:
        return True

    def fit(self, train: Training) -> Fitted:
        return {}

    def score_users(self, fitted: Fitted, histories: Histories) -> list[csr_array]:
        return [histories.as_matrix(weights.astype(np.float32)) for weights in self.summed_events(histories)]
