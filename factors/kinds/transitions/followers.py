"""The items that follow an item in users' histories."""

import numpy as np

from factors.compiled import compiled
from factors.data import Indices
from factors.factor import Fitted
from factors.fitting import read_only
from factors.histories import Histories
from factors.kinds.common.sparse_rows import (
    Pattern,
    SparseRow,
    add_noting,
    both_ways,
    fetch_rows_after,
    patterns_in,
)


def fit_followers(histories: Histories) -> Fitted:
    """Each user's items and each item's users, with how many time steps ago the user had the item."""
    ages = np.asarray(histories.age)
    by_item = histories.as_matrix(ages).T.tocsr().data
    return both_ways(histories.matrix) | {"ages": read_only(ages), "ages_by_item": read_only(by_item)}


class Followers:
    """Its searches share working memory, so each thread needs its own."""

    def __init__(self, fitted: Fitted) -> None:
        by_user, by_item = patterns_in(fitted)
        self._by_user, self._by_item = (by_user, fitted["ages"]), (by_item, fitted["ages_by_item"])
        self._scratch = (np.empty(len(by_item[0]), np.int32), np.zeros(len(by_item[0])))

    def of(self, item: int, window: int) -> SparseRow:
        """The items that follow this one, with shares that sum to 1. One that is g steps later counts 1/g."""
        followers, counts = _count(item, window, self._by_user, self._by_item, self._scratch)
        return followers, counts / counts.sum()


@compiled
def _count(
    item: int,
    window: int,
    by_user: tuple[Pattern, Indices],
    by_item: tuple[Pattern, Indices],
    scratch: SparseRow,
) -> SparseRow:
    """Returns the followers and their counts. The values in `scratch` are all zeros before and after."""
    (user_starts, items), ages = by_user
    (item_starts, users), item_ages = by_item
    followers, counts = scratch
    found = 0
    holders, their_ages = users[item_starts[item] : item_starts[item + 1]], item_ages[item_starts[item] :]
    for n, user in enumerate(holders):
        fetch_rows_after(n, holders, user_starts, ages)
        fetch_rows_after(n, holders, user_starts, items)
        for entry in range(np.uint64(user_starts[user]), np.uint64(user_starts[user + 1])):
            gap = their_ages[n] - ages[entry]
            if 0 < gap <= window:
                found = add_noting(counts, followers, found, items[entry], 1 / gap)
    row = followers[:found].copy(), counts[followers[:found]]
    counts[followers[:found]] = 0
    return row
