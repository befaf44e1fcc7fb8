"""What user-kNN and item-kNN make of the neighbours that they find."""

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled, compiled_inner
from factors.data import Indices
from factors.kinds.common.sparse_rows import (
    Scratch,
    SparseRow,
    SparseRows,
    add_noting,
    fetch_rows_after,
    with_room,
)
from factors.kinds.knn.neighbors import ALL_ONES, Keys, Neighbors, nearest, unit_of, unpacked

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
    # Where the users have more entries than there are items, it is quicker to note those afterwards.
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
    if note_afterwards:
        count = 0
        for item in range(len(totals)):
            noted[np.uint64(count)], count = item, count + int(totals[item] > 0)
    return count


@compiled
def farthest_kept(neighbors: Neighbors, shrink: float, sizes: Keys) -> Keys:
    """The key of the farthest neighbour that each item keeps, as sizes × items."""
    starts, users = neighbors.rows
    limits = np.zeros((len(sizes), len(starts) - 1), np.int64)
    for item in range(limits.shape[1] if len(sizes) else 0):
        keys = nearest(neighbors, users[starts[item] : starts[item + 1]], ALL_ONES, item, shrink, sizes)
        for n in range(len(sizes) if len(keys) else 0):
            limits[n, item] = keys[min(sizes[n], len(keys)) - 1]
    return limits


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
