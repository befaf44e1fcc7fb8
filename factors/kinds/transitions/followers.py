"""The items that follow an item in users' histories.

All users' items lie end to end in one *sequence*, each user's oldest first. So an item's followers are the
entries just after its own. An entry holds the item, and in its two lowest bits how it follows the one before.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled, compiled_inner
from factors.data import Indices
from factors.factor import Fitted
from factors.kinds.common.sparse_rows import ROWS_AHEAD, Scratch, SparseRows, add_noting, scratch, with_room
from factors.mapping import read_only
from factors.prefetch import prefetch

Entries = NDArray[np.uint32]
Graph = tuple[Entries, NDArray[np.int64], Entries]

SAME_TIME, NEXT_TIME, NEXT_USER = range(3)
_ARRAYS = ("sequence", "place_starts", "places")  # The last two list each item's places in the sequence.


def fit_followers(starts: NDArray[Any], items: NDArray[Any], ages: NDArray[Any], n_items: int) -> Fitted:
    """The n-th user has `items[starts[n]:starts[n + 1]]`, each so many time steps ago as `ages` says."""
    starts, items, ages = (read_only(array.astype(np.int32, copy=False)) for array in (starts, items, ages))
    arrays: tuple[NDArray[Any], ...] = _graph(starts, items, ages, n_items)
    return dict(zip(_ARRAYS, map(read_only, arrays), strict=True))


def followers_of(fitted: Fitted, items: Indices, windows: Sequence[int]) -> SparseRows:
    """For each item and window, the items that follow it, with shares that sum to 1.

    One that is g steps later counts 1/g.
    """
    sequence, starts, places = map(fitted.__getitem__, _ARRAYS)
    return _followers(items, np.array(windows), (sequence, starts, places), scratch(len(starts), np.float64))


@compiled
def _graph(starts: Indices, items: Indices, ages: Indices, n_items: int) -> Graph:
    sequence, places = np.empty(len(items) + 1, np.uint32), np.empty(len(items), np.uint32)
    place_starts = np.zeros(n_items + 2, np.int64)
    for item in items:
        place_starts[item + 2] += 1
    place_starts = np.cumsum(place_starts)
    free = np.zeros(len(items) + 1, np.int32)  # Ages have no gaps, so each user's are sorted by counting.
    for user in range(len(starts) - 1):
        first, end = starts[user], starts[user + 1]
        for pair in range(first, end):
            free[ages[pair]] += 1
        for age in range(end - first - 1, -1, -1):
            free[age] += free[age + 1]
        for pair in range(first, end):
            item, age = items[pair], ages[pair]
            free[age] -= 1
            places[place_starts[item + 1]] = place = first + free[age]
            place_starts[item + 1] += 1
            sequence[place] = item << 2
        for age in range(end - first):  # Each age's entries now begin at `free[age]`.
            sequence[first + free[age]] |= NEXT_TIME if free[age] else NEXT_USER
            free[age] = 0
    sequence[-1] = NEXT_USER
    return sequence, place_starts[:-1], places


@compiled
def _followers(items: Indices, windows: NDArray[np.int64], graph: Graph, memory: Scratch) -> SparseRows:
    counts, noted = memory
    starts = np.zeros(len(items) * len(windows) + 1, np.int64)
    followers, shares = np.empty(0, np.int32), np.empty(0)
    for row in range(len(starts) - 1):
        found = _count(items[row // len(windows)], windows[row % len(windows)], graph, memory)
        starts[row + 1] = end = starts[row] + found
        followers, shares, total = with_room(followers, end), with_room(shares, end), 0.0
        own_followers, own_shares = followers[starts[row] : end], shares[starts[row] : end]
        for n in range(found):
            follower = np.uint32(noted[n])
            own_followers[n], own_shares[n], counts[follower] = follower, counts[follower], 0
            total += own_shares[n]
        for n in range(found):
            own_shares[n] /= total
    return starts, followers[: starts[-1]], shares[: starts[-1]]


@compiled_inner
def _count(item: int, window: int, graph: Graph, memory: Scratch) -> int:
    """Counts the item's followers in the scratch memory, and returns how many there are."""
    (sequence, starts, all_places), (counts, followers) = graph, memory
    places, found = all_places[starts[item] : starts[item + 1]], 0
    for n in range(len(places)):
        soon = np.int64(places[min(n + 2 * ROWS_AHEAD, len(places) - 1)])
        prefetch(sequence, soon + 1)
        prefetch(sequence, soon + 8)
        place, gap = np.uint64(places[n]), 0
        while True:
            place += np.uint64(1)
            entry = int(np.int64(sequence[place]))
            gap += entry & NEXT_TIME
            if entry & NEXT_USER or gap > window:
                break
            if gap:
                found = add_noting(counts, followers, found, entry >> 2, 1 / gap)
    return found
