"""Packs each user's rivals into a tree of boxes, which lets the kernel settle hundreds at a time.

A tree is one array of 32-bit words, in lines of FANOUT. Two lines of zeros come first, then a table with a
row for each node, from the root down to the leaves, and then the lines that the table points to:

    row         a leaf                      a branch
    FIRST       a line of items             its first child; the others follow it
    SIZE        0                           how many rivals are under each child
    COLUMNS...  a line of log scores        a line of its children's lowest, then one of their highest

Log scores are float32. A column that is all 0 points to the zeros. Spare entries score −∞, so a box that
holds one never wins whole.
"""

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled, compiled_inner, compiled_without_nan
from factors.data import Indices
from tuner.ranking.kernel.vectors import WIDTH
from tuner.ranking.scaling import LogScores
from tuner.ranking.sums import UNRANKED

Words = NDArray[np.uint32]

FANOUT = WIDTH
TABLE = 2 * FANOUT  # where it starts
FIRST, SIZE, COLUMNS = range(3)


@compiled
def pack(rivals: Indices, log_scores: LogScores, merged: Indices) -> Words:
    """Builds one request's tree from its rivals, which come strongest first and with similar ones together.

    `log_scores` has shape (distinct columns, items). The table's n-th column is its row `merged[n]`.
    """
    low, high = _leaf_boxes(rivals, log_scores)
    n_columns, n_leaves = low.shape
    layers = [n_leaves, -(-n_leaves // FANOUT)]
    while layers[-1] > 1:
        layers.append(-(-layers[-1] // FANOUT))
    n_nodes, stride = sum(layers), COLUMNS + len(merged)
    first_leaf, at = n_nodes - n_leaves, TABLE + -(-n_nodes * stride // FANOUT) * FANOUT
    words = np.empty(at + FANOUT * (n_leaves + n_columns * (n_nodes + first_leaf)), np.uint32)
    words[:at] = 0
    floats, lines = words.view(np.float32), np.empty(n_columns, np.uint32)
    table = words[TABLE : TABLE + n_nodes * stride].reshape(n_nodes, stride)

    lows, highs = np.empty((n_columns, n_nodes), np.float32), np.empty((n_columns, n_nodes), np.float32)
    for column, leaf in np.ndindex(low.shape):
        lows[column, first_leaf + leaf], highs[column, first_leaf + leaf] = (
            low[column, leaf],
            high[column, leaf],
        )
    end, size = n_nodes, FANOUT
    for layer in range(1, len(layers)):
        start = end - layers[layer - 1]
        for n in range(layers[layer]):
            node, first = start - layers[layer] + n, start + n * FANOUT
            for column in range(n_columns):
                lowest, highest = np.float32(np.inf), np.float32(-np.inf)
                for entry in range(FANOUT):
                    is_spare = first + entry >= end
                    low_there = np.float32(-np.inf) if is_spare else lows[column, first + entry]
                    high_there = np.float32(-np.inf) if is_spare else highs[column, first + entry]
                    floats[at + entry], floats[at + FANOUT + entry] = low_there, high_there
                    lowest, highest = min(lowest, low_there), max(highest, high_there)
                lows[column, node], highs[column, node] = lowest, highest
                lines[column] = at if lowest != 0 or highest != 0 else 0
                at += 2 * FANOUT if lines[column] else 0
            _fill_row(table[node], first, size, lines, merged)
        end, size = start, size * FANOUT

    for leaf in range(n_leaves):
        items, first = rivals[leaf * FANOUT : (leaf + 1) * FANOUT], at
        for entry in range(FANOUT):
            words[at + entry] = items[entry] if entry < len(items) else UNRANKED
        at += FANOUT
        for column in range(n_columns):
            lines[column] = at if low[column, leaf] != 0 or high[column, leaf] != 0 else 0
            if lines[column]:
                for entry in range(len(items)):
                    floats[np.uint64(at + entry)] = log_scores[column, np.uint32(items[entry])]
                for entry in range(len(items), FANOUT):
                    floats[at + entry] = -np.inf
                at += FANOUT
        _fill_row(table[first_leaf + leaf], first, 0, lines, merged)
    return words[:at]


@compiled_inner
def _fill_row(row: Words, first: int, size: int, lines: Words, merged: Indices) -> None:
    row[FIRST], row[SIZE] = first, size
    for column in range(len(merged)):
        row[COLUMNS + column] = lines[merged[column]]


@compiled_without_nan
def _leaf_boxes(rivals: Indices, log_scores: LogScores) -> tuple[LogScores, LogScores]:
    """Returns the lowest and the highest log scores in each leaf, both with shape (columns, leaves)."""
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
    if len(rivals) % FANOUT:
        for column in range(len(low)):
            low[column, n_leaves - 1] = -np.inf
    return low, high
