"""The `user-knn` factor."""

from itertools import pairwise
from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from factors.data import Indices, Training
from factors.factor import Scorer
from factors.kinds.common.knn import Knn

# From this share of all users on, one sweep over all events is faster than a visit to each neighbour.
CROWD = 0.125


class UserKnn(Knn):
    """Scores an item by the summed similarities of the user's nearest users who have it."""

    kind: Literal["user-knn"] = "user-knn"

    searched = ("shrink", "neighbors")

    def fit(self, train: Training) -> Scorer:
        from factors.kinds.common.neighbors import Keys, Neighbors
        from factors.kinds.common.sums import RowSum, SparseRow, stack

        neighbors = Neighbors(train.matrix, self.similarity)
        width = len(train.item_ids)
        in_order = max((size for size in self.neighbors if size != "all"), default=0)
        # Each size adds a ring of neighbours to the sum of the size before.
        ends = [neighbors.count if size == "all" else size for size in self.neighbors]
        rings = list(pairwise([0, *ends]))

        by_item = train.matrix.T.tocsr().astype(np.int64)

        def add_neighbors(total: RowSum, keys: Keys) -> None:
            others, similarities = neighbors.indices(keys), neighbors.similarities(keys)
            if len(keys) < neighbors.count * CROWD:
                total.add_patterns(neighbors.rows, others, similarities)
            else:
                weights = np.zeros(neighbors.count, np.int64)
                weights[others] = similarities
                total.add((np.arange(width, dtype=np.int32), by_item @ weights), 1)

        def score_sizes(users: Indices, shrink: float) -> list[csr_array]:
            total = RowSum(width, np.int64)
            blocks: list[list[SparseRow]] = [[] for _ in rings]
            for user in users.tolist():
                keys = neighbors.of(user, shrink, in_order)
                for (start, end), block in zip(rings, blocks, strict=True):
                    if start <= len(keys):
                        add_neighbors(total, keys[start:end])
                        row = total.read(neighbors.unit)
                    block.append(row)
                total.clear()
            return [stack(block, width) for block in blocks]

        return lambda users: [block for shrink in self.shrink for block in score_sizes(users, shrink)]
