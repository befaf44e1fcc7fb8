"""The items that follow an item in users' histories."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled, compiled_inner
from factors.data import Indices
from factors.factor import Fitted
from factors.histories import Histories
from factors.kinds.common.sparse_rows import (
    Pattern,
    Scratch,
    SparseRows,
    add_noting,
    both_ways,
    fetch_rows_after,
    patterns_in,
    scratch,
    with_room,
)
from factors.mapping import read_only

Aged = tuple[Pattern, Indices]  # a matrix's structure, and the age of each entry


def fit_followers(histories: Histories) -> Fitted:
    """Each user's items and each item's users, with how many time steps ago the user had the item."""
    ages = np.asarray(histories.age)
    by_item = histories.as_matrix(ages).T.tocsr().data
    return both_ways(histories.matrix) | {"ages": read_only(ages), "ages_by_item": read_only(by_item)}


def followers_of(fitted: Fitted, items: Indices, windows: Sequence[int]) -> SparseRows:
    """For each item and window, the items that follow it, with shares that sum to 1.

    One that is g steps later counts 1/g.
    """
    by_user, by_item = patterns_in(fitted)
    graph = (by_user, fitted["ages"]), (by_item, fitted["ages_by_item"])
    return _followers(items, np.array(windows), *graph, scratch(len(by_item[0]), np.float64))


@compiled
def _followers(
    items: Indices, windows: NDArray[np.int64], by_user: Aged, by_item: Aged, memory: Scratch
) -> SparseRows:
    counts, noted = memory
    starts = np.zeros(len(items) * len(windows) + 1, np.int64)
    followers, shares = np.empty(0, np.int32), np.empty(0)
    for row in range(len(starts) - 1):
        found = _count(items[row // len(windows)], windows[row % len(windows)], by_user, by_item, memory)
        starts[row + 1] = end = starts[row] + found
        followers, shares, total = with_room(followers, end), with_room(shares, end), 0.0
        for follower in noted[:found]:
            total += counts[follower]
        for n, follower in enumerate(noted[:found]):
            followers[starts[row] + n], shares[starts[row] + n] = follower, counts[follower] / total
            counts[follower] = 0
    return starts, followers[: starts[-1]], shares[: starts[-1]]


@compiled_inner
def _count(item: int, window: int, by_user: Aged, by_item: Aged, memory: Scratch) -> int:
    """Counts the item's followers in the scratch memory, and returns how many there are."""
    (user_starts, items), ages = by_user
    (item_starts, users), item_ages = by_item
    counts, followers = memory
    found = 0
    holders, their_ages = users[item_starts[item] : item_starts[item + 1]], item_ages[item_starts[item] :]
    for n, user in enumerate(holders):
        fetch_rows_after(n, holders, user_starts, ages)
        fetch_rows_after(n, holders, user_starts, items)
        for entry in range(np.uint64(user_starts[user]), np.uint64(user_starts[user + 1])):
            gap = their_ages[n] - ages[entry]
            if 0 < gap <= window:
                found = add_noting(counts, followers, found, items[entry], 1 / gap)
    return found
