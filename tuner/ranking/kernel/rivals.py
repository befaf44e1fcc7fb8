"""Finds a request's rivals: the candidates that can rank above a held-out item under some weights.

A column's lowest log score is its bottom. Ties go to the earlier item, so an item at the bottom of every
column in a blend comes after all the earlier candidates. If k of those exist, the item is "late", and such a
blend can't put it in the top k. Under any other blend, it loses to each item that is above it in all the
columns where it is off the bottom.

Throughout, `log_scores` has shape (columns, items), `bottoms` (columns,) and `candidates` (items,).
"""

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled
from factors.data import Indices, Mask
from factors.folds import UNKNOWN_ITEM
from tuner.ranking.extremes import extremes
from tuner.ranking.scaling import ZERO, LogScores


@compiled
def extent(log_scores: LogScores) -> tuple[LogScores, LogScores, float]:
    """Returns each column's bottom and top, and the greatest magnitude of any log score but ZERO."""
    (bottoms, tops), magnitude = np.empty((2, len(log_scores)), np.float32), 0.0
    for column in range(len(log_scores)):
        bottoms[column], tops[column] = extremes(log_scores[column], -np.inf)
        lowest = bottoms[column] if bottoms[column] > ZERO else extremes(log_scores[column], ZERO)[0]
        magnitude = max(magnitude, float(tops[column]), -float(lowest))
    return bottoms, tops, magnitude


@compiled
def items_in(mask: Mask) -> NDArray[np.uint32]:
    """Does what `np.flatnonzero` does, without a branch for each entry."""
    items, count = np.empty(len(mask), np.uint32), np.uint64(0)
    for item in range(len(mask)):
        items[count] = item
        count += np.uint64(mask[item])
    return items[:count]


@compiled
def first_late(candidates: Mask, k: int) -> int:
    """Returns the first item that has k candidates before it."""
    item = earlier = 0
    while earlier < k and item < len(candidates):
        item, earlier = item + 1, earlier + int(candidates[item])
    return item


@compiled
def merge_variants(log_scores: LogScores, column_offsets: Indices) -> tuple[Indices, Indices]:
    """Moves the distinct columns to the front. Returns each column's new number, and the new offsets.

    Factor f owns the columns `column_offsets[f]:column_offsets[f + 1]`, one for each of its variants.
    Variants are often equal: a user with 300 neighbours has the same scores at every larger size.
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
    held: Indices, log_scores: LogScores, bottoms: LogScores, candidates: Mask, late: int, k: int
) -> tuple[Indices, Mask]:
    """Returns the places in `held` of the items that can reach the top k, and a mask of their rivals."""
    hopeful = [
        n
        for n, target in enumerate(held)
        if target != UNKNOWN_ITEM and _always_ahead(log_scores, bottoms, candidates, target, late) < k
    ]
    is_rival, least = np.zeros(len(candidates), np.bool_), np.full(len(log_scores), np.inf, np.float32)
    for n in hopeful:
        is_rival[: held[n] if held[n] < late else 0] = True
        is_rival[held[n]] = True  # it never beats itself, and no tree is empty
        for column in range(len(log_scores)):
            least[column] = min(least[column], log_scores[column, held[n]])
    for column in range(len(log_scores) if hopeful else 0):
        row, enough, bottom = log_scores[column], least[column], bottoms[column]
        for item in range(len(row)):
            is_rival[item] |= (row[item] >= enough) & (row[item] > bottom)
    for item in range(len(candidates)):
        is_rival[item] &= candidates[item]
    return np.array(hopeful, np.int32), is_rival


@compiled
def _always_ahead(log_scores: LogScores, bottoms: LogScores, candidates: Mask, target: int, late: int) -> int:
    """Counts the candidates that beat the target under any weights that could put it in the top k."""
    ahead = candidates.copy()
    for column in range(len(log_scores)):
        row = log_scores[column]
        own, later, others = row[target], row[target:], ahead[target:]
        if own > bottoms[column] or target < late:
            for item in range(target):
                ahead[item] &= row[item] >= own
            for item in range(len(later)):
                others[item] &= later[item] > own
    count = 0
    for item in range(len(ahead)):
        count += int(ahead[item])
    return count
