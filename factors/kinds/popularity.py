"""The `popularity` factor."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from factors.data import Indices, Training
from factors.factor import Factor, Scorer, SharedRows
from factors.kinds.common.attributes import find_attribute

PRIOR_USERS = 20  # every group is joined by this many average users, who outweigh it only if it is small


class Popularity(Factor):
    """Scores an item by how many training users have it: all of them, or those of the user's group."""

    kind: Literal["popularity"] = "popularity"
    by: str | None = None

    def check(self, train: Training) -> None:
        self._groups(train)

    def inputs(self, train: Training) -> Sequence[object]:
        return () if self.by is None else (self._groups(train),)

    def fit(self, train: Training) -> Scorer:
        users, items = train.matrix.nonzero()
        group_of = self._groups(train) + 1  # 0 is unknown
        overall = np.bincount(items, minlength=len(train.item_ids))
        prior = PRIOR_USERS * overall / max(int(np.count_nonzero(np.diff(train.matrix.indptr))), 1)
        shape = (int(group_of.max()) + 1, len(overall))
        counts = csr_array((np.ones(len(items)), (group_of[users], items)), shape=shape)

        def score(block: Indices) -> list[SharedRows]:
            groups, row_of = np.unique(group_of[block], return_inverse=True)
            rows = counts[groups].toarray() + prior
            rows[groups == 0] = overall
            return [SharedRows(rows.astype(np.float32), row_of.astype(np.int32))]

        return score

    def _groups(self, train: Training) -> Indices:
        if self.by is None:
            return np.full(len(train.user_ids), -1, np.int32)
        return find_attribute(train, "users", self.by).codes
