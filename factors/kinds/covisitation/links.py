"""Counts the items that are near one another in users' histories.

Shares and scores are rounded to a few binary digits. The sums of a second hop are then exact in any order,
so items that are alike tie.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from factors.compiled import compiled
from factors.data import Indices
from factors.histories import Histories
from factors.kinds.common.sparse_rows import add_noting, with_room

Values = NDArray[np.float64]
Offsets = NDArray[np.int64]

SHARE_BITS, SCORE_BITS = 24, 20
ONE_VISIT = 720_720.0 * 2**10  # Most gaps divide it, so that equal counts are equal in any order of summing.


def nearby_items(histories: Histories, window: int, n_kept: int) -> csr_array:
    """Items × items: each item's `n_kept` strongest links, as shares of all its links.

    Two events of one user that are g time steps apart, up to `window`, count 1/g. At one time they count 1.
    """
    ages = np.asarray(histories.event_age)
    users = np.arange(len(histories.users)).repeat(np.diff(histories.starts))
    # All users' time steps lie on one line, with more than a window between any two users.
    positions = users * (int(ages.max(initial=0)) + window + 1) + ages
    in_order = np.argsort(positions, kind="stable")
    items = histories.items[in_order]
    item_starts = np.append(0, np.bincount(items, minlength=histories.n_items).cumsum())
    by_item = np.argsort(items, kind="stable")
    starts, linked, shares = _links(items, positions[in_order], item_starts, by_item, window, n_kept)
    return csr_array((shares, linked, starts), shape=(histories.n_items, histories.n_items))


@compiled
def _links(
    items: Indices, positions: Offsets, item_starts: Offsets, by_item: Offsets, window: int, n_kept: int
) -> tuple[Indices, Indices, Values]:
    """`items` and `positions` describe the events. An item's events are a slice of `by_item`."""
    n_items = len(item_starts) - 1
    counts, nearby = np.zeros(n_items), np.empty(n_items + 1, np.int32)
    starts, size = np.zeros(n_items + 1, np.int32), 0
    linked, shares = np.empty(n_items, np.int32), np.empty(n_items)
    for item in range(n_items):
        found = 0
        for event in by_item[item_starts[item] : item_starts[item + 1]]:
            for direction in (-1, 1):
                other = event + direction
                while 0 <= other < len(items):
                    gap = abs(positions[other] - positions[event])
                    if gap > window:
                        break
                    if items[other] != item:
                        found = add_noting(counts, nearby, found, items[other], ONE_VISIT // max(gap, 1))
                    other += direction
        row = counts[nearby[:found]]
        total, limit = row.sum(), _highest_left_out(row, n_kept)
        linked, shares = with_room(linked, size + found), with_room(shares, size + found)
        for n in range(found):
            counts[nearby[n]] = 0
            if row[n] > limit:
                linked[size] = nearby[n]
                shares[size] = np.ceil(row[n] / total * 2.0**SHARE_BITS) / 2.0**SHARE_BITS
                size += 1
        starts[item + 1] = size
    return starts, linked[:size].copy(), shares[:size].copy()


@compiled
def best_of_rows(starts: Indices, scores: Values, n_kept: int) -> Values:
    """Keeps each row's `n_kept` highest scores, rounded, and gives the others 0."""
    kept = np.zeros(len(scores))
    for row in range(len(starts) - 1):
        own = scores[starts[row] : starts[row + 1]]
        if len(own):
            limit = _highest_left_out(own, n_kept)
            unit = 2.0 ** (np.floor(np.log2(max(own.max(), 1e-200))) - SCORE_BITS)
            for n in range(len(own)):
                if own[n] > limit:
                    kept[starts[row] + n] = np.rint(own[n] / unit) * unit
    return kept


@compiled
def _highest_left_out(values: Values, n_kept: int) -> float:
    """The value that the best `n_kept` exceed. Values that tie across that limit are all left out."""
    if len(values) <= n_kept:
        return 0.0
    return float(np.sort(values)[len(values) - n_kept - 1])
