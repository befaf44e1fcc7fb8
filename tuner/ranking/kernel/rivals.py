"""Finds the items that can change the rank of a user's held-out items, whatever the (positive) weights.

`log_scores` has a column for each variant of each factor; factor f owns columns
`column_offsets[f]:column_offsets[f + 1]`, and a weight vector uses one of them.
"""

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled
from factors.data import UNKNOWN_ITEM, Indices, Mask
from tuner.ranking.scaling import ZERO, LogScores

ABOVE, BELOW = np.uint8(1), np.uint8(2)


@compiled
def mark_zeros(log_scores: LogScores, column_offsets: Indices) -> Mask:
    """Which items have d = 0 under some choice of variants. Those that always do are made alike."""
    n_items = log_scores.shape[1]
    sometimes, always = np.zeros(n_items, np.bool_), np.zeros(n_items, np.bool_)
    for factor in range(len(column_offsets) - 1):
        in_every_variant = np.ones(n_items, np.bool_)
        for column in range(column_offsets[factor], column_offsets[factor + 1]):
            row = log_scores[column]
            for item in range(n_items):
                sometimes[item] |= row[item] == ZERO
                in_every_variant[item] &= row[item] == ZERO
        for item in range(n_items):
            always[item] |= in_every_variant[item]
    for column in range(len(log_scores)):
        row = log_scores[column]
        for item in range(n_items):
            row[item] = ZERO if always[item] else row[item]
    return sometimes


@compiled
def merge_variants(log_scores: LogScores, column_offsets: Indices) -> tuple[Indices, Indices]:
    """Moves the distinct columns to the front, and returns where each one went and who owns them now.

    A user with 300 neighbours has the same scores at every size from there on.
    """
    merged, new_offsets, n_kept = (
        np.empty(len(log_scores), np.int32),
        np.zeros(len(column_offsets), np.int32),
        0,
    )
    for factor in range(len(column_offsets) - 1):
        for column in range(column_offsets[factor], column_offsets[factor + 1]):
            row, same = log_scores[column], new_offsets[factor]
            while same < n_kept and not _equal(log_scores[same], row):
                same += 1
            merged[column] = same
            if same == n_kept:
                kept, n_kept = log_scores[n_kept], n_kept + 1
                for item in range(len(row) if same < column else 0):
                    kept[item] = row[item]
        new_offsets[factor + 1] = n_kept
    return merged, new_offsets


@compiled
def _equal(a: LogScores, b: LogScores) -> bool:
    for start in range(0, len(a), 512):
        differs = False
        for item in range(start, min(start + 512, len(a))):
            differs |= a[np.uint64(item)] != b[np.uint64(item)]
        if differs:
            return False
    return True


@compiled
def find_rivals(
    held: Indices, log_scores: LogScores, column_offsets: Indices, candidates: Mask, zeroed: Mask, k: int
) -> tuple[Indices, Mask]:
    """Which of the held-out items can reach the top k, and the candidates that can beat one of those."""
    n_items = log_scores.shape[1]
    hopeful, n_hopeful = np.empty(len(held), np.int32), 0
    is_rival = np.zeros(n_items, np.bool_)
    for n, target in enumerate(held):
        if target == UNKNOWN_ITEM:
            continue
        somewhere, surely = _compare(log_scores, column_offsets, target)
        winners = np.int32(0)
        for item in range(n_items):
            wins_ties = (item < target) | ((surely[item] & ABOVE != 0) & (not zeroed[item]))
            winners = np.int32(winners + (candidates[item] & (somewhere[item] & BELOW == 0) & wins_ties))
        if winners < k:
            hopeful[n_hopeful] = n
            n_hopeful += 1
            is_rival[target] = True  # it never beats itself, and no tree is empty
            decisive = np.uint8(0) if zeroed[target] else BELOW
            for item in range(n_items):
                may_win_tie = (item < target) & (surely[item] & decisive == 0)
                is_rival[item] |= candidates[item] & ((somewhere[item] & ABOVE != 0) | may_win_tie)
    return hopeful[:n_hopeful], is_rival


@compiled
def _compare(
    log_scores: LogScores, column_offsets: Indices, target: int
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Whether each item is ABOVE or BELOW the target in some column, and in all columns of some factor."""
    n_items = log_scores.shape[1]
    somewhere, surely = np.zeros(n_items, np.uint8), np.zeros(n_items, np.uint8)
    throughout = np.empty(n_items, np.uint8)
    for factor in range(len(column_offsets) - 1):
        throughout[:] = ABOVE | BELOW
        for column in range(column_offsets[factor], column_offsets[factor + 1]):
            row, own = log_scores[column], log_scores[column, target]
            for item in range(n_items):
                side = ABOVE * (row[item] > own) | BELOW * (row[item] < own)
                somewhere[item] |= side
                throughout[item] &= side
        for item in range(n_items):
            surely[item] |= throughout[item]
    return somewhere, surely
