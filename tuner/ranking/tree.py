"""Packs each user's rivals into a tree of boxes, which lets the kernel settle hundreds at a time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled, compiled_without_nan
from factors.data import Indices
from tuner.ranking.lanes import LANES, above, count_lanes, load, splat
from tuner.ranking.scaling import ZERO, Levels

FANOUT = 16

# The fields of a node. A leaf's entries are rivals; a branch's are the boxes around its children.
VALUES, COLUMNS, N_COLUMNS, FIRST, N_ENTRIES, N_RIVALS = range(6)


class Tree(NamedTuple):
    """Leaves come first in `nodes`, and the root last.

    A node lists only its columns that are not all 0, from `columns[COLUMNS]`. For each, `values` has
    FANOUT levels (a leaf), or FANOUT lowest and then FANOUT highest levels (a branch). Its entries start
    at `FIRST`, in `items` or in `nodes`.
    """

    nodes: Indices
    columns: NDArray[np.uint16]
    values: Levels
    items: Indices


@compiled
def pack(
    rivals: Indices, levels: Levels, owned: Indices, k: int
) -> tuple[Indices, NDArray[np.uint16], Levels, Indices]:
    """The arrays of a Tree, for rivals ordered strongest first and with near ones together."""
    low, high = _leaf_boxes(rivals, levels)
    kept = _leaves_in_reach(low, high, owned, k)
    n_columns, n_leaves = len(levels), len(kept)
    most_nodes = n_leaves + n_leaves // (FANOUT - 1) + 8
    nodes = np.zeros((most_nodes, 6), np.int32)
    columns = np.empty(most_nodes * n_columns, np.uint16)
    values = np.empty((2 * most_nodes - n_leaves) * n_columns * FANOUT, np.float32)
    items = np.zeros(n_leaves * FANOUT, np.int32)
    lows = np.empty((most_nodes, n_columns), np.float32)
    highs = np.empty((most_nodes, n_columns), np.float32)

    node = n_values = n_listed = child = 0
    while node < n_leaves or child < node - 1 or node == n_leaves:
        is_leaf = node < n_leaves
        if is_leaf:
            start, first = kept[node] * FANOUT, node * FANOUT
            n_entries = n_rivals = min(FANOUT, len(rivals) - start)
            for entry in range(n_entries):
                items[first + entry] = rivals[start + entry]
        else:
            first, n_entries = child, min(FANOUT, (n_leaves if child < n_leaves else node) - child)
            child += n_entries
            n_rivals = 0
            for entry in range(n_entries):
                n_rivals += nodes[first + entry, N_RIVALS]
        nodes[node, VALUES], nodes[node, COLUMNS], nodes[node, FIRST] = n_values, n_listed, first
        nodes[node, N_ENTRIES], nodes[node, N_RIVALS] = n_entries, n_rivals
        for column in range(n_columns):
            if is_leaf:
                lowest, highest = low[column, kept[node]], high[column, kept[node]]
            else:
                lowest, highest = np.float32(np.inf), np.float32(-np.inf)
                for entry in range(n_entries):
                    lowest = min(lowest, lows[first + entry, column])
                    highest = max(highest, highs[first + entry, column])
            lows[node, column], highs[node, column] = lowest, highest
            if lowest == highest == 0:
                continue
            for entry in range(FANOUT):
                at, source = np.uint32(n_values + entry), np.uint32(first + min(entry, n_entries - 1))
                if is_leaf:
                    values[at] = levels[column, np.uint32(items[source])]
                else:
                    values[at], values[at + FANOUT] = lows[source, column], highs[source, column]
            n_values += FANOUT if is_leaf else 2 * FANOUT
            columns[n_listed] = column
            n_listed += 1
        nodes[node, N_COLUMNS] = n_listed - nodes[node, COLUMNS]
        node += 1
    return nodes[:node], columns[:n_listed], values[:n_values], items


@compiled_without_nan
def _leaf_boxes(rivals: Indices, levels: Levels) -> tuple[Levels, Levels]:
    """The lowest and highest level in each column, for each stretch of FANOUT rivals."""
    n_leaves = -(-len(rivals) // FANOUT)
    low = np.full((len(levels), n_leaves), np.inf, np.float32)
    high = np.full((len(levels), n_leaves), -np.inf, np.float32)
    entries = np.empty(n_leaves, np.uint32)
    for entry in range(FANOUT):
        for leaf in range(n_leaves):
            entries[leaf] = rivals[min(leaf * FANOUT + entry, len(rivals) - 1)]
        for column in range(len(levels)):
            row, lowest, highest = levels[column], low[column], high[column]
            for leaf in range(n_leaves):
                level = row[entries[leaf]]
                lowest[leaf] = level if level < lowest[leaf] else lowest[leaf]
                highest[leaf] = level if level > highest[leaf] else highest[leaf]
    return low, high


@compiled
def _leaves_in_reach(low: Levels, high: Levels, owned: Indices, k: int) -> Indices:
    """Drops the leaves that k rivals always beat: no rank below k depends on them."""
    n_columns, n_leaves = low.shape
    kept, n_kept = np.empty(n_leaves, np.int32), 0
    # The lowest corners of the kept leaves, LANES leaves to a set of rows.
    corners = np.full(((n_leaves // LANES + 1) * n_columns, LANES), -np.inf, np.float32)
    for leaf in range(n_leaves):
        n_better = first_row = 0
        while first_row * LANES < n_kept * n_columns and n_better * FANOUT < k:
            worse = better = np.uint32(0)
            for factor in range(len(owned) - 1):
                throughout = np.uint32((1 << LANES) - 1)
                for column in range(owned[factor], owned[factor + 1]):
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
