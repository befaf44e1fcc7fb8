"""The items that follow an item in users' histories."""

import numpy as np
from scipy.sparse import csr_array

from factors.compiled import compiled
from factors.data import Indices
from factors.kinds.common.sums import Pattern, SparseRow, pattern


class Followers:
    def __init__(self, matrix: csr_array, age: Indices) -> None:
        by_item = csr_array((age, matrix.indices, matrix.indptr), shape=matrix.shape).T.tocsr()
        self._by_user = (pattern(matrix), age.astype(np.int32))
        self._by_item = (pattern(by_item), by_item.data.astype(np.int32))

    def of(self, item: int, window: int) -> SparseRow:
        """Each follower's share. One that comes g time steps later counts 1/g."""
        followers, counts = _count(item, window, self._by_user, self._by_item)
        return followers.copy(), counts[followers] / counts[followers].sum()


@compiled
def _count(
    item: int, window: int, by_user: tuple[Pattern, Indices], by_item: tuple[Pattern, Indices]
) -> SparseRow:
    (user_starts, items), ages = by_user
    (item_starts, users), item_ages = by_item
    counts = np.zeros(len(item_starts))
    followers = np.empty(len(item_starts), np.int32)
    found = 0
    for holder in range(item_starts[item], item_starts[item + 1]):
        user = users[holder]
        for entry in range(user_starts[user], user_starts[user + 1]):
            gap = item_ages[holder] - ages[entry]
            if 0 < gap <= window:
                if counts[items[entry]] == 0:
                    followers[found] = items[entry]
                    found += 1
                counts[items[entry]] += 1 / gap
    return followers[:found], counts
