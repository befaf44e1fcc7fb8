"""Finds the items that can change the rank of a user's held-out items, whatever the (positive) weights.

`levels` has a column for each variant of each factor; factor f owns columns `owned[f]:owned[f + 1]`, and a
weight vector uses one of them.
"""

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled
from factors.data import Indices, Mask
from tuner.ranking.scaling import ZERO, Levels

ABOVE, BELOW = np.uint8(1), np.uint8(2)


@compiled
def mark_zeros(levels: Levels, owned: Indices) -> Mask:
    """Which items have d = 0 under some choice of variants. Those that always do are made alike."""
    n_items = levels.shape[1]
    sometimes, always = np.zeros(n_items, np.bool_), np.zeros(n_items, np.bool_)
    for factor in range(len(owned) - 1):
        in_every_variant = np.ones(n_items, np.bool_)
        for column in range(owned[factor], owned[factor + 1]):
            row = levels[column]
            for item in range(n_items):
                sometimes[item] |= row[item] == ZERO
                in_every_variant[item] &= row[item] == ZERO
        for item in range(n_items):
            always[item] |= in_every_variant[item]
    for column in range(len(levels)):
        row = levels[column]
        for item in range(n_items):
            row[item] = ZERO if always[item] else row[item]
    return sometimes


@compiled
def merge_variants(levels: Levels, owned: Indices) -> tuple[Indices, Indices]:
    """Moves the distinct columns to the front, and returns where each one went and who owns them now.

    A user with 300 neighbours has the same scores at every size from there on.
    """
    merged, now_owned, n_kept = np.empty(len(levels), np.int32), np.zeros(len(owned), np.int32), 0
    for factor in range(len(owned) - 1):
        for column in range(owned[factor], owned[factor + 1]):
            row, same = levels[column], now_owned[factor]
            while same < n_kept and not _equal(levels[same], row):
                same += 1
            merged[column] = same
            if same == n_kept:
                kept, n_kept = levels[n_kept], n_kept + 1
                for item in range(len(row) if same < column else 0):
                    kept[item] = row[item]
        now_owned[factor + 1] = n_kept
    return merged, now_owned


@compiled
def _equal(a: Levels, b: Levels) -> bool:
    for start in range(0, len(a), 512):
        differs = False
        for item in range(start, min(start + 512, len(a))):
            differs |= a[np.uint64(item)] != b[np.uint64(item)]
        if differs:
            return False
    return True


@compiled
def find_rivals(
    held: Indices, levels: Levels, owned: Indices, candidates: Mask, zeroed: Mask, k: int
) -> tuple[Indices, Mask]:
    """The held-out items that can reach the top k, and the candidates that can beat one of those."""
    n_items = levels.shape[1]
    hopeful, n_hopeful = np.empty(len(held), np.int32), 0
    is_rival = np.zeros(n_items, np.bool_)
    for target in held:
        somewhere, surely = _compare(levels, owned, target)
        winners = np.int32(0)
        for item in range(n_items):
            wins_ties = (item < target) | ((surely[item] & ABOVE != 0) & (not zeroed[item]))
            winners = np.int32(winners + (candidates[item] & (somewhere[item] & BELOW == 0) & wins_ties))
        if winners < k:
            hopeful[n_hopeful] = target
            n_hopeful += 1
            is_rival[target] = True  # it never beats itself, and no tree is empty
            decisive = np.uint8(0) if zeroed[target] else BELOW
            for item in range(n_items):
                may_win_tie = (item < target) & (surely[item] & decisive == 0)
                is_rival[item] |= candidates[item] & ((somewhere[item] & ABOVE != 0) | may_win_tie)
    return hopeful[:n_hopeful], is_rival


@compiled
def _compare(levels: Levels, owned: Indices, target: int) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Whether each item is ABOVE or BELOW the target in some column, and in all columns of some factor."""
    n_items = levels.shape[1]
    somewhere, surely = np.zeros(n_items, np.uint8), np.zeros(n_items, np.uint8)
    throughout = np.empty(n_items, np.uint8)
    for factor in range(len(owned) - 1):
        throughout[:] = ABOVE | BELOW
        for column in range(owned[factor], owned[factor + 1]):
            row, own = levels[column], levels[column, target]
            for item in range(n_items):
                side = ABOVE * (row[item] > own) | BELOW * (row[item] < own)
                somewhere[item] |= side
                throughout[item] &= side
        for item in range(n_items):
            surely[item] |= throughout[item]
    return somewhere, surely
