"""The `user-knn` factor."""

from itertools import pairwise
from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from factors.data import Training
from factors.factor import Fitted
from factors.histories import Histories
from factors.kinds.common.weighting import WEIGHTING, Decays, HalfLivesOrShares, require_order
from factors.kinds.knn.options import Knn
from factors.mapping import read_only


class UserKnn(Knn):
    """Scores an item by the summed similarities of the user's nearest users who have it.

    With `decay`, the user's newest item counts 1 in the overlap with another user, the one before it
    `decay`, and so on.
    """

    kind: Literal["user-knn"] = "user-knn"
    decay: Decays | None = None
    half_life: HalfLivesOrShares | None = None

    searched = ("damping", "decay", "shrink", "neighbors", *WEIGHTING)
    fitted_separately = ("damping", "decay")
    revision = 1

    def check(self, train: Training) -> None:
        super().check(train)
        if self._least_decay < 1:
            require_order(train, f"decay = {self._least_decay}")

    def fit(self, train: Training) -> Fitted:
        from factors.kinds.knn.neighbors import fit_neighbors

        # Votes are weightings × pairs: how much a neighbour's item counts. Without weights there are none,
        # and each counts 1. They are divided by their maximum, so that fixed-point sums can't overflow.
        votes = np.array(self.pair_weights(train.histories)) if self.sees_every_event() else np.empty((1, 0))
        most = votes.max(axis=1, initial=0)
        most[most == 0] = 1
        return fit_neighbors(train.matrix, *self.damping or ()) | {
            "votes": (votes / most[:, None]).astype(np.float32),
            "most": most,
        }

    def score_users(self, fitted: Fitted, histories: Histories) -> list[csr_array]:
        from factors.kinds.common.sparse_rows import scratch, stack
        from factors.kinds.knn.neighbors import ALL_ONES, Neighbors
        from factors.kinds.knn.sums import votes_of_nearest

        neighbors, width = Neighbors.of(fitted, self.similarity), histories.n_items
        everyone = len(neighbors.rows[0])
        sizes = np.array([everyone if size == "all" else min(size, everyone) for size in self.neighbors])
        items, decay = read_only(histories.pair_items.view(np.uint32)), self._least_decay  # A fit has one.
        recency = ALL_ONES if decay == 1 else read_only((decay ** np.asarray(histories.age)).astype("f4"))
        voting = sizes, fitted["votes"], fitted["most"], scratch(width, np.int64)
        users = list(zip(histories.users.tolist(), pairwise(histories.pair_starts.tolist()), strict=True))
        blocks, n_variants = [], len(sizes) * len(fitted["most"])
        for shrink in self.shrink:
            rows = [
                votes_of_nearest(
                    neighbors, items[start:end], recency[start:end], user, float(shrink), *voting
                )
                for user, (start, end) in users
            ]
            blocks += [stack([own[variant] for own in rows], width) for variant in range(n_variants)]
        return blocks

    @property
    def _least_decay(self) -> float:
        return min(self.decay or [1.0])

    def _options_that_change_counts(self) -> list[str]:
        options = super()._options_that_change_counts()
        return [*options, "decay"] if self._least_decay < 1 else options
