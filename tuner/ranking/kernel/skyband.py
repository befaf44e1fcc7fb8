"""Drops the late rivals that k others beat under any weights, which leaves about the k-skyband.

No rank below k depends on a dropped rival. The others must be above it in each column where it is off the
bottom. They are looked for among the leaders, which are each column's best items, with a set of bits for each
column and coarse level of score. The coarseness only keeps a few rivals too many.
"""

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled, compiled_inner, compiled_without_nan
from factors.data import Mask
from tuner.ranking.kernel.rivals import items_in
from tuner.ranking.kernel.vectors import WIDTH, both, count_all_bits, load, splat
from tuner.ranking.scaling import UNITS_PER_NAT, LogScores

Levels = NDArray[np.uint8]  # columns × items; 0 is the bottom
Sets = NDArray[np.int32]  # columns × levels × words: a bit for each leader that is above the level

LEVELS = 64
DEEPEST = np.float32(10 * UNITS_PER_NAT)  # further below a column's best, all log scores share level 1
LEADERS_A_PLACE, LEAST_LEADERS = 3, 200  # of a column
SAMPLED = 8
BITS, BLOCK = 32, 4 * WIDTH  # of a word; and the words that are counted at once


@compiled
def drop_outclassed(
    is_rival: Mask, log_scores: LogScores, bottoms: LogScores, tops: LogScores, late: int, k: int
) -> None:
    """Clears those rivals in `is_rival`, which has shape (items,). `log_scores` is (columns, items)."""
    if len(is_rival) - late < WIDTH * WIDTH:  # so few fit under one branch
        return
    levels = _levels(log_scores, bottoms, tops)
    higher = _higher(levels, _leaders(levels, is_rival, max(LEADERS_A_PLACE * k, LEAST_LEADERS)))
    n_words, starts = higher.shape[2], np.empty(len(levels), np.uint32)
    for item in _doubtful(is_rival, levels, higher, late, k):
        n_sets = 0
        for column in range(len(levels)):
            starts[np.uint64(n_sets)] = (column * LEVELS + levels[column, item]) * n_words
            n_sets += int(levels[column, item] > 0)
        is_rival[item] = n_sets > 1 and _count_common(higher, starts, n_sets, k) < k


@compiled
def _doubtful(is_rival: Mask, levels: Levels, higher: Sets, late: int, k: int) -> NDArray[np.uint32]:
    """Lists the late rivals that have k leaders above them in each column, taken one at a time."""
    doubtful, start = is_rival.copy(), np.empty(1, np.uint32)
    doubtful[:late] = False
    for column in range(len(levels)):
        row, safe = levels[column], 1
        for safe in range(1, LEVELS):
            start[0] = (column * LEVELS + safe) * higher.shape[2]
            if _count_common(higher, start, 1, k) < k:
                break
        for item in range(len(row)):
            doubtful[item] &= row[item] < np.uint8(safe)
    return items_in(doubtful)


@compiled_inner
def _count_common(higher: Sets, starts: NDArray[np.uint32], n_sets: int, enough: int) -> int:
    """Counts, up to about `enough`, the leaders that are in all the sets at the first `n_sets` starts."""
    count = first = 0
    while first < higher.shape[2] and count < enough:
        a = b = c = d = splat(np.int32(-1))
        for n in range(n_sets):
            at = starts[np.uint64(n)] + first
            a = both(a, load(higher, at, np.int32))
            b = both(b, load(higher, at + WIDTH, np.int32))
            c = both(c, load(higher, at + 2 * WIDTH, np.int32))
            d = both(d, load(higher, at + 3 * WIDTH, np.int32))
        count += count_all_bits(a) + count_all_bits(b) + count_all_bits(c) + count_all_bits(d)
        first += BLOCK
    return count


@compiled_without_nan
def _levels(log_scores: LogScores, bottoms: LogScores, tops: LogScores) -> Levels:
    levels = np.empty(log_scores.shape, np.uint8)
    for column in range(len(log_scores)):
        row, of_row, bottom, top = log_scores[column], levels[column], bottoms[column], tops[column]
        per_unit = np.float32(LEVELS - 2) / min(max(top - bottom, np.float32(1)), DEEPEST)
        for item in range(len(row)):
            level = np.maximum(np.float32(LEVELS - 1) + (row[item] - top) * per_unit, np.float32(1))
            of_row[item] = np.int32(level if row[item] > bottom else np.float32(0))
    return levels


@compiled
def _leaders(levels: Levels, is_rival: Mask, count: int) -> NDArray[np.uint32]:
    """Lists the rivals that are among about the best `count` of some column."""
    leads = np.zeros(len(is_rival), np.bool_)
    for column in range(len(levels)):
        row, sizes = levels[column], np.zeros(LEVELS, np.int32)
        for item in range(0, len(row), SAMPLED):
            sizes[row[item]] += SAMPLED
        least, found = LEVELS, 0
        while least > 1 and found < count:
            least, found = least - 1, found + sizes[least - 1]
        for item in range(len(row)):
            leads[item] |= (row[item] >= np.uint8(least)) & is_rival[item]
    return items_in(leads)[: 2 * count * len(levels)]  # a tie may be huge


@compiled
def _higher(levels: Levels, leaders: NDArray[np.uint32]) -> Sets:
    n_words = -(-len(leaders) // (BITS * BLOCK)) * BLOCK
    higher = np.zeros((len(levels), LEVELS, n_words), np.int32)
    for column in range(len(levels)):
        row, sets = levels[column], higher[column]
        for bit in range(BITS):  # successive leaders go to different words, so no write waits for another
            some = leaders[bit * n_words : (bit + 1) * n_words]
            for word in range(len(some)):
                level = row[some[word]]
                sets[np.uint32(level - (level > 0)), word] |= 1 << bit
        for below in range(LEVELS - 2, 0, -1):  # the bottom's set is never read
            bits, above = sets[below], sets[below + 1]
            for word in range(n_words):
                bits[word] |= above[word]
    return higher
