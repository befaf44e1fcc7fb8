"""Finds the items that can change the rank of a user's held-out items, whatever the (positive) weights.

`levels` has a column for each variant of each factor; factor f owns columns `owned[f]:owned[f + 1]`, and a
weight vector uses one of them.
"""

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled
from factors.data import Indices
from tuner.ranking.scaling import ZERO, Levels, Mask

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
def find_rivals(
    held: Indices, levels: Levels, owned: Indices, candidates: Mask, zeroed: Mask, k: int
) -> tuple[Indices, Indices]:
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
    rivals, n_rivals = np.empty(n_items, np.int32), 0
    for item in range(n_items if n_hopeful else 0):
        rivals[n_rivals] = item
        n_rivals += int(is_rival[item])
    return hopeful[:n_hopeful], rivals[:n_rivals]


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


def neighbours_together(rivals: Indices, levels: Levels, owned: Indices) -> Indices:
    """Orders rivals along a Z-curve, strongest first, so that each stretch of them spans a small box."""
    item_bits = levels.shape[1].bit_length()
    keys = _z_keys(rivals, levels, owned, item_bits)
    keys.sort()
    return (keys & ((1 << item_bits) - 1)).astype(np.int32)


@compiled
def _z_keys(rivals: Indices, levels: Levels, owned: Indices, item_bits: int) -> NDArray[np.int64]:
    n_factors = min(len(owned) - 1, (63 - item_bits) // 2)
    bits = min(8, (63 - item_bits) // n_factors - 1)
    spread = np.zeros(1 << bits, np.int64)
    for cell in range(1, 1 << bits):
        spread[cell] = spread[cell >> 1] << n_factors | cell & 1
    # The highest bits group the rivals by which factors score them at all.
    spread[1:] |= 1 << bits * n_factors

    keys = rivals.astype(np.int64)
    strength = np.empty(len(rivals), np.float32)
    for factor in range(n_factors):
        strength[:] = 0
        for column in range(owned[factor], owned[factor + 1]):
            row = levels[column]
            for n in range(len(rivals)):
                level = row[np.uint32(rivals[n])]
                strength[n] += min(abs(level), _REACH) if level > 0 else _depth(level)
        cells = np.float32(((1 << bits) - 1) / (_REACH * (owned[factor + 1] - owned[factor])))
        for n in range(len(rivals)):
            cell = min(np.uint32(np.ceil(strength[n] * cells)), np.uint32((1 << bits) - 1))
            keys[n] -= spread[cell] << (item_bits + factor)
    return keys


_REACH = np.float32(5 * 2.0**27)


@compiled
def _depth(level: np.float32) -> np.float32:
    return max(np.float32(0), _REACH + level) if level < 0 else np.float32(0)
