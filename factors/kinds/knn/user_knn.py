"""The `user-knn` factor."""

from itertools import pairwise, product
from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from factors.data import Training
from factors.factor import Fitted
from factors.fitting import read_only
from factors.histories import Histories
from factors.kinds.common.weighting import WEIGHTING, Decays, HalfLivesOrShares, require_order
from factors.kinds.knn.options import Knn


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
        from factors.kinds.common.sparse_rows import RowSum, SparseRow, stack
        from factors.kinds.knn.neighbors import ALL_ONES, Neighbors

        neighbors, width = Neighbors(fitted, self.similarity), histories.n_items
        n_sorted = max((size for size in self.neighbors if size != "all"), default=0)
        # Each size adds a ring of neighbours to the sum of the size before.
        rings = list(pairwise([0, *(neighbors.count if size == "all" else size for size in self.neighbors)]))
        starts, items = histories.pair_starts, read_only(histories.pair_items.view(np.uint32))
        total = RowSum(width, np.int64)
        decay = self._least_decay  # A fit has only one.
        recency = ALL_ONES if decay == 1 else (decay ** np.asarray(histories.age)).astype(np.float32)

        blocks: dict[tuple[int, int, int], list[SparseRow]] = {
            variant: [] for variant in np.ndindex(len(self.shrink), len(rings), len(fitted["votes"]))
        }
        # The indices s, r and w are those of the shrink, the ring and the weighting.
        for (n, user), (s, shrink) in product(enumerate(histories.users.tolist()), enumerate(self.shrink)):
            pairs = slice(starts[n], starts[n + 1])
            keys = neighbors.near(items[pairs], user, shrink, n_sorted, recency[pairs])
            for w, votes in enumerate(fitted["votes"]):
                for r, (start, end) in enumerate(rings):
                    if start <= len(keys):
                        ring = keys[start:end]
                        total.add_rows(
                            neighbors.rows, votes, neighbors.indices(ring), neighbors.similarities(ring)
                        )
                        row = total.read(neighbors.unit * fitted["most"][w])
                    blocks[s, r, w].append(row)
                total.clear()
        return [stack(block, width) for block in blocks.values()]

    @property
    def _least_decay(self) -> float:
        return min(self.decay or [1.0])

    def _options_that_change_counts(self) -> list[str]:
        options = super()._options_that_change_counts()
        return [*options, "decay"] if self._least_decay < 1 else options
