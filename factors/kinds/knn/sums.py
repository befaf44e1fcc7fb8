"""What user-kNN and item-kNN make of the neighbours that they find."""

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled, compiled_inner
from factors.data import Indices, Mask
from factors.kinds.common.sparse_rows import (
    Scratch,
    SparseRow,
    SparseRows,
    add_noting,
    fetch_rows_after,
    note_all,
    with_room,
)
from factors.kinds.knn.neighbors import ALL_ONES, NO_KEY, Keys, Neighbors, nearest, unit_of, unpacked

Votes = NDArray[np.float32]


@compiled
def votes_of_nearest(
    neighbors: Neighbors,
    own: NDArray[np.uint32],
    weights: NDArray[np.float32],
    user: int,
    shrink: float,
    sizes: Keys,
    votes: Votes,
    most: NDArray[np.float64],
    memory: Scratch,
) -> list[SparseRow]:
    """One user's scores for each of the `sizes`, and within it for each weighting of `votes`.

    `votes` are weightings × pairs, as shares of that weighting's `most`. With no pairs, each is 1.
    """
    (totals, noted), n_items = memory, len(neighbors.columns[0]) - 1
    keys, rows = nearest(neighbors, own, weights, user, shrink, sizes), []
    users, similarities = np.empty(len(keys), np.uint32), np.empty(len(keys), np.int64)
    for n in range(len(keys)):
        users[n], similarities[n] = unpacked(keys[n], neighbors)
    for weighting in range(len(votes)):
        count = start = 0
        for size in sizes:  # Each size adds a ring of neighbours to the sum of the size before.
            ring = users[start:size], similarities[start:size]
            count, start = _add_ring(neighbors, ring, votes[weighting], totals[:n_items], noted, count), size
            items, scores = np.empty(count, np.int32), np.empty(count, np.float32)
            unit = unit_of(neighbors) * most[weighting]
            for n in range(count):
                items[n], scores[n] = noted[n], totals[np.uint64(noted[n])] * unit
            rows.append((items, scores))
        for item in noted[:count]:
            totals[np.uint64(item)] = 0
    return [rows[weighting * len(sizes) + n] for n in range(len(sizes)) for weighting in range(len(votes))]


@compiled_inner
def _add_ring(
    neighbors: Neighbors,
    ring: tuple[NDArray[np.uint32], Keys],
    votes: Votes,
    totals: Keys,
    noted: Keys,
    count: int,
) -> int:
    """Adds some users' items, each times the user's similarity, as `add_noting` does."""
    (starts, items), (users, similarities) = neighbors.rows, ring
    note_afterwards = len(users) * len(items) > len(totals) * len(starts)
    for n, user in enumerate(users):
        fetch_rows_after(n, users, starts, items)
        weight = similarities[n]
        for entry in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
            term = int(weight * votes[entry]) if len(votes) else weight
            if note_afterwards:
                totals[items[entry]] += term
            else:
                count = add_noting(totals, noted, count, items[entry], term)
    return note_all(totals, noted) if note_afterwards else count


@compiled
def kept_neighbors(
    neighbors: Neighbors, searched: Mask, shrink: float, sizes: Keys, room: int
) -> tuple[Keys, Keys, Keys]:
    """Finds the neighbours that each `searched` item keeps, for each of the ascending sizes.

    Returns the key of the farthest, as sizes × items, which is NO_KEY for an item that was not searched. If
    `room` is not 0, it must hold all the keys, and it also returns where each item's start, and those keys.
    """
    item_starts, users = neighbors.rows
    farthest = np.full((len(sizes), len(searched)), NO_KEY, np.int64)
    starts, kept = np.zeros(len(item_starts), np.int64), np.empty(room, np.int64)
    for item in range(len(searched)):
        starts[item + 1] = starts[item]
        if not searched[item]:
            continue
        own = users[item_starts[item] : item_starts[item + 1]]
        keys = nearest(neighbors, own, ALL_ONES, item, shrink, sizes)
        for n in range(len(sizes) if len(keys) else 0):
            farthest[n, item] = keys[min(sizes[n], len(keys)) - 1]
        if room:
            starts[item + 1] += len(keys)
            for n in range(len(keys)):
                kept[starts[item] + n] = keys[n]
    return farthest, starts, kept[: starts[-1]]


@compiled
def links_from_kept(neighbors: Neighbors, starts: Keys, kept: Keys, sizes: Keys) -> SparseRows:
    """Turns all items' kept neighbours into their links, with a row for each item and size."""
    row_starts = np.zeros((len(starts) - 1) * len(sizes) + 2, np.int64)
    linked, strengths = np.empty(0, np.int32), np.empty(0)
    for is_counting in (True, False):
        for item in range(len(starts) - 1):
            for n, size in enumerate(sizes):
                for key in kept[starts[item] : min(starts[item] + size, starts[item + 1])]:
                    other, similarity = unpacked(key, neighbors)
                    row = other * len(sizes) + n
                    if is_counting:
                        row_starts[row + 2] += 1
                    else:
                        place = row_starts[row + 1]
                        linked[place], strengths[place] = item, similarity * unit_of(neighbors)
                        row_starts[row + 1] += 1
        if is_counting:
            row_starts = np.cumsum(row_starts)
            linked, strengths = np.empty(row_starts[-1], np.int32), np.empty(row_starts[-1])
    return row_starts[:-1], linked, strengths


@compiled
def links_to_keepers(
    neighbors: Neighbors, items: Indices, shrinks: NDArray[np.float64], farthest: Keys, n_sizes: int
) -> SparseRows:
    """Links each item to those that keep it as a neighbour, with a row for each shrink and size.

    `farthest` is shrinks × sizes × items. A size that it lacks, which is the last, keeps all neighbours.
    """
    item_starts, users = neighbors.rows
    starts, row, size = np.zeros(len(items) * len(shrinks) * n_sizes + 1, np.int64), 0, 0
    linked, strengths, no_sizes = np.empty(0, np.int32), np.empty(0), np.empty(0, np.int64)
    for item in items:
        own = users[item_starts[item] : item_starts[item + 1]]
        for shrink, limits in zip(shrinks, farthest):  # noqa: B905 (Numba has no `strict`)
            keys = nearest(neighbors, own, ALL_ONES, int(np.int64(item)), shrink, no_sizes)
            for n in range(n_sizes):
                linked, strengths = (
                    with_room(linked, size + len(keys)),
                    with_room(strengths, size + len(keys)),
                )
                for key in keys:
                    other, similarity = unpacked(key, neighbors)
                    linked[size], strengths[size] = other, similarity * unit_of(neighbors)
                    # This is the item's own key among the other's neighbours.
                    size += int(n == len(limits) or key - other + item <= limits[n, other])
                row += 1
                starts[row] = size
    return starts, linked[:size], strengths[:size]
