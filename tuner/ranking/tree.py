"""Packs each user's rivals into a tree of boxes, which lets the kernel settle hundreds at a time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled, compiled_without_nan
from factors.data import Indices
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
    kept = _leaves_in_reach(rivals, low, high, owned, k)
    n_columns, n_leaves = len(levels), len(kept)
    most_nodes = n_leaves + n_leaves // (FANOUT - 1) + 8
    nodes = np.zeros((most_nodes, 6), np.int32)
    columns = np.empty(most_nodes * n_columns, np.uint16)
    values = np.zeros((2 * most_nodes - n_leaves) * n_columns * FANOUT, np.float32)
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
            for entry in range(n_entries):
                if is_leaf:
                    values[n_values + entry] = levels[column, np.uint32(items[first + entry])]
                else:
                    values[n_values + entry] = lows[first + entry, column]
                    values[n_values + FANOUT + entry] = highs[first + entry, column]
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
def _leaves_in_reach(rivals: Indices, low: Levels, high: Levels, owned: Indices, k: int) -> Indices:
    """Drops the leaves that k rivals always beat: no rank below k depends on them."""
    n_leaves = low.shape[1]
    kept, n_kept = np.empty(n_leaves, np.int32), 0
    kept_low = np.empty_like(low)
    beats, clearly, throughout = np.empty((3, n_leaves), np.bool_)
    for leaf in range(n_leaves):
        beats[:n_kept] = True
        clearly[:n_kept] = False
        for factor in range(len(owned) - 1):
            throughout[:n_kept] = True
            for column in range(owned[factor], owned[factor + 1]):
                lowest, highest = kept_low[column], high[column, leaf]
                for other in range(n_kept):
                    beats[other] &= (lowest[other] >= highest) & (lowest[other] != ZERO)
                    throughout[other] &= lowest[other] > highest
            for other in range(n_kept):
                clearly[other] |= throughout[other]
        n_better = 0
        for other in range(n_kept):
            n_better += int(beats[other] & clearly[other])
        if n_better * FANOUT < k:
            kept[n_kept] = leaf
            for column in range(len(low)):
                kept_low[column, n_kept] = low[column, leaf]
            n_kept += 1
    return kept[:n_kept]
