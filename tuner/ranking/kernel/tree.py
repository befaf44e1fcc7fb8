"""Packs each user's rivals into a tree of boxes, which lets the kernel settle hundreds at a time.

A tree is one array of 32-bit words, a layer at a time from the leaves to the root. A node is one stretch of
it, so that it can be fetched from memory in one go:

    a leaf                                  a branch
    FANOUT items                            FANOUT × (a child's address, its number of rivals)
    the number of entries                   the number of entries                    <- the node's address
    columns × (column, FANOUT log scores)   columns × (column, FANOUT × (a child's lowest, its highest))
    END                                     END

Log scores and numbers of rivals are float32. A column that is all 0 is left out, and a node with fewer
entries repeats its last one.
"""

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled, compiled_without_nan
from factors.data import Indices
from tuner.ranking.kernel.lanes import LANES, above, count_lanes, load, splat
from tuner.ranking.scaling import ZERO, LogScores

Words = NDArray[np.uint32]

FANOUT = 16
END = 0xFFFFFFFF
LEAF_COLUMN, BRANCH_COLUMN = 1 + FANOUT, 1 + 2 * FANOUT  # in words


@compiled
def pack(rivals: Indices, log_scores: LogScores, column_offsets: Indices, k: int) -> tuple[Words, int, int]:
    """A tree, and where its branches and its root start. Rivals come strongest first, near ones together."""
    low, high = _leaf_boxes(rivals, log_scores)
    kept = _leaves_in_reach(low, high, column_offsets, k)
    n_columns, n_leaves = len(log_scores), len(kept)
    most_nodes = n_leaves + n_leaves // (FANOUT - 1) + 8
    words = np.empty((2 * most_nodes - n_leaves) * ((n_columns + 1) * LEAF_COLUMN + 1), np.uint32)
    floats, at = words.view(np.float32), 0
    addresses, sizes = np.empty(most_nodes, np.uint32), np.zeros(most_nodes, np.float32)
    lows = np.empty((most_nodes, n_columns), np.float32)
    highs = np.empty((most_nodes, n_columns), np.float32)

    for node in range(n_leaves):
        leaf, items = kept[node], words[at : at + FANOUT]
        n_entries = min(FANOUT, len(rivals) - leaf * FANOUT)
        for entry in range(FANOUT):
            items[entry] = rivals[np.uint32(leaf * FANOUT + min(entry, n_entries - 1))]
        addresses[node], words[at + FANOUT], sizes[node] = at + FANOUT, n_entries, n_entries
        at += FANOUT + 1
        for column in range(n_columns):
            lows[node, column], highs[node, column] = low[column, leaf], high[column, leaf]
            if low[column, leaf] != 0 or high[column, leaf] != 0:
                words[at] = column
                for entry in range(FANOUT):
                    floats[np.uint64(at + 1 + entry)] = log_scores[column, items[entry]]
                at += LEAF_COLUMN
        words[at] = END
        at += 1

    node, first, layer_end, branches = n_leaves, 0, n_leaves, at
    while first < node - 1:
        if first == layer_end:
            layer_end = node
        n_entries = min(FANOUT, layer_end - first)
        for entry in range(FANOUT):
            child = first + min(entry, n_entries - 1)
            words[at + 2 * entry], floats[at + 2 * entry + 1] = addresses[child], sizes[child]
            sizes[node] += sizes[child] if entry < n_entries else 0
        addresses[node], words[at + 2 * FANOUT] = at + 2 * FANOUT, n_entries
        at += 2 * FANOUT + 1
        for column in range(n_columns):
            words[at], lowest, highest = column, np.float32(np.inf), np.float32(-np.inf)
            for entry in range(FANOUT):
                child = first + min(entry, n_entries - 1)
                low_there, high_there = lows[child, column], highs[child, column]
                floats[at + 1 + 2 * entry], floats[at + 2 + 2 * entry] = low_there, high_there
                lowest, highest = min(lowest, low_there), max(highest, high_there)
            lows[node, column], highs[node, column] = lowest, highest
            at += BRANCH_COLUMN if lowest != 0 or highest != 0 else 0
        words[at] = END
        node, first, at = node + 1, first + n_entries, at + 1
    return words[:at], branches, addresses[node - 1]


@compiled_without_nan
def _leaf_boxes(rivals: Indices, log_scores: LogScores) -> tuple[LogScores, LogScores]:
    """The lowest and highest log score in each column, for each stretch of FANOUT rivals."""
    n_leaves = -(-len(rivals) // FANOUT)
    low = np.full((len(log_scores), n_leaves), np.inf, np.float32)
    high = np.full((len(log_scores), n_leaves), -np.inf, np.float32)
    entries = np.empty(n_leaves, np.uint32)
    for entry in range(FANOUT):
        for leaf in range(n_leaves):
            entries[leaf] = rivals[min(leaf * FANOUT + entry, len(rivals) - 1)]
        for column in range(len(log_scores)):
            row, lowest, highest = log_scores[column], low[column], high[column]
            for leaf in range(n_leaves):
                log_score = row[entries[leaf]]
                lowest[leaf] = log_score if log_score < lowest[leaf] else lowest[leaf]
                highest[leaf] = log_score if log_score > highest[leaf] else highest[leaf]
    return low, high


@compiled
def _leaves_in_reach(low: LogScores, high: LogScores, column_offsets: Indices, k: int) -> Indices:
    """Drops the leaves that k rivals always beat: no rank below k depends on them."""
    n_columns, n_leaves = low.shape
    kept, n_kept = np.empty(n_leaves, np.int32), 0
    # The lowest corners of the kept leaves, LANES leaves to a set of rows.
    corners = np.full(((n_leaves // LANES + 1) * n_columns, LANES), -np.inf, np.float32)
    for leaf in range(n_leaves):
        n_better = first_row = 0
        while first_row * LANES < n_kept * n_columns and n_better * FANOUT < k:
            worse = better = np.uint32(0)
            for factor in range(len(column_offsets) - 1):
                throughout = np.uint32((1 << LANES) - 1)
                for column in range(column_offsets[factor], column_offsets[factor + 1]):
                    lowest, highest = load(corners, first_row + column), splat(high[np.uint32(column), leaf])
                    worse |= above(highest, lowest)
                    throughout &= above(lowest, highest)
                better |= throughout
            n_better += count_lanes(better & ~worse)
            first_row += n_columns
        if n_better * FANOUT < k:
            kept[n_kept] = leaf
            for column in range(n_columns):
                if low[column, leaf] > ZERO:  # a rival that may have a zero beats nobody for sure
                    corners[n_kept // LANES * n_columns + column, n_kept % LANES] = low[column, leaf]
            n_kept += 1
    return kept[:n_kept]
