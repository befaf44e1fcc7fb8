"""Weighted sums of one request's log scores over all items, and the order that they give."""

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled, compiled_inner
from factors.data import Floats, Indices, Mask
from factors.folds import UNKNOWN_ITEM
from tuner.ranking.scaling import LAST, LogScores

UNRANKED = (1 << 31) - 1  # the rank of an item that no list can hold
BLOCK = 1024  # items whose scores stay in the fastest cache
SKIPPED = 64  # items that are passed over at once if none of them can enter a list
MOST_FOR_GROUPS = 256  # Comparing the groups takes time in the square of a list's length.
GROUPS_A_PLACE = 2  # in the list, for `_below_best`


@compiled
def weighted_sum(log_scores: LogScores, weights: Floats, candidates: Mask) -> Floats:
    """Returns each item's score in log space, with shape (items,). An item that is no candidate gets −∞.

    `log_scores` has shape (columns, items), `weights` (columns,) and `candidates` (items,).
    """
    scores, barred = np.empty(len(candidates)), np.zeros(BLOCK)
    for start in range(0, len(scores), BLOCK):
        block, is_candidate = scores[start : start + BLOCK], candidates[start : start + BLOCK]
        _sum_block(log_scores, start, weights, barred[: len(block)], block)
        for n in range(len(block)):
            score = max(block[n], LAST)
            block[n] = score if is_candidate[n] else -np.inf
    return scores


@compiled
def count_ahead(
    held: Indices, log_scores: LogScores, weights: Floats, candidates: Mask, depth: int
) -> Indices:
    """Counts the candidates that rank above each held-out item, with shape (held-out items, vectors).

    `log_scores` has shape (columns, items), and `weights` (vectors, columns). An item that is not among the
    best `depth` gets UNRANKED, as UNKNOWN_ITEM does.
    """
    # An earlier item wins a tie, so it has a lower sum to exceed than a later one. Sums are whole numbers.
    earlier, later = np.empty((2, len(weights), len(held)))
    ranks = np.zeros((len(held), len(weights)), np.int32)
    for vector, n in np.ndindex(earlier.shape):
        own, ranks[n, vector] = 0.0, UNRANKED if held[n] == UNKNOWN_ITEM else 0
        for column in range(len(log_scores)):
            own += weights[vector, column] * log_scores[column, held[n]]
        earlier[vector, n], later[vector, n] = own - 1 if own > LAST else -np.inf, max(own, LAST)

    barred, scores = np.empty(BLOCK), np.empty(BLOCK)
    for start in range(0, len(candidates), BLOCK):
        size = min(BLOCK, len(candidates) - start)
        for n, is_candidate in enumerate(candidates[start : start + size]):
            barred[n] = 0 if is_candidate else -np.inf
        for vector in range(len(weights)):
            is_summed = False
            for n, item in enumerate(held):
                if ranks[n, vector] == UNRANKED:
                    continue
                if not is_summed:
                    _sum_block(log_scores, start, weights[vector], barred[:size], scores)
                    is_summed = True
                cut = min(max(item - start, 0), size)
                rank = ranks[n, vector] + _count_above(scores[:cut], earlier[vector, n])
                rank += _count_above(scores[cut:size], later[vector, n])
                ranks[n, vector] = rank if rank < depth else UNRANKED
    return ranks


@compiled_inner
def _sum_block(log_scores: LogScores, start: int, weights: Floats, barred: Floats, scores: Floats) -> None:
    """Writes the weighted sums of the items from `start` on into `scores`. `barred` is 0 or −∞ for each."""
    first = True
    for column in range(len(weights)):
        weight, row = weights[column], log_scores[column][start:]
        if weight and first:
            for n in range(len(barred)):
                scores[n] = barred[n] + weight * row[n]
            first = False
        elif weight:
            for n in range(len(barred)):
                scores[n] += weight * row[n]


@compiled_inner
def _count_above(scores: Floats, least: float) -> int:
    count = 0
    for n in range(len(scores)):
        count += int(scores[n] > least)
    return count


@compiled
def all_tie(sums: Floats) -> bool:
    """Whether there are several candidates, and all have one sum. Others have −∞."""
    first, count = -np.inf, 0
    for value in sums:
        if value > -np.inf:
            if count and value != first:
                return False
            first, count = value, count + 1
    return count > 1


def top_items(scores: Floats, k: int) -> NDArray[np.intp]:
    """Returns the k items with the highest scores, best first. Ties go to the lower item; −∞ is left out."""
    return _top_items(scores, min(k, len(scores)))


@compiled
def _top_items(scores: Floats, k: int) -> NDArray[np.intp]:
    """Keeps the best so far in a heap, whose root is the worst of them."""
    heap, size, least = np.empty(k, np.intp), 0, _below_best(scores, k)
    for start in range(0, len(scores) if k else 0, SKIPPED):
        if _count_above(scores[start : start + SKIPPED], least) == 0:
            continue
        for item in range(start, min(start + SKIPPED, len(scores))):
            if scores[item] <= least:
                continue
            if size == k:
                _sink(heap, 0, size, item, scores)
            else:
                heap[size], size = item, size + 1
                for node in range(size // 2 if size == k else -1, -1, -1):
                    _sink(heap, node, size, heap[node], scores)
            least = scores[heap[0]] if size == k else least
    for node in range(size // 2 - 1 if size < k else -1, -1, -1):
        _sink(heap, node, size, heap[node], scores)
    for last in range(size - 1, 0, -1):
        worst = heap[0]
        _sink(heap, 0, last, heap[last], scores)
        heap[last] = worst
    return heap[:size]


@compiled
def _below_best(scores: Floats, k: int) -> float:
    """A bound that the best k scores exceed, and usually few others. It spares the heap most of its work.

    The scores are dealt into groups, and at least k of them reach the k-th highest of the groups' best.
    """
    n_groups = GROUPS_A_PLACE * k
    if not 0 < k <= MOST_FOR_GROUPS or len(scores) < 4 * n_groups:
        return -np.inf
    best = scores[:n_groups].copy()
    for start in range(n_groups, len(scores) - n_groups + 1, n_groups):
        dealt = scores[start : start + n_groups]
        for group in range(n_groups):
            best[group] = dealt[group] if dealt[group] > best[group] else best[group]
    kth = -np.inf
    for group in range(n_groups):
        if best[group] > kth and _count_above(best, np.nextafter(best[group], -np.inf)) >= k:
            kth = best[group]
    return float(np.nextafter(kth, -np.inf))


@compiled_inner
def _sink(heap: NDArray[np.intp], node: int, size: int, item: int, scores: Floats) -> None:
    """Puts the item at a node of the heap, and moves it down until no child ranks below it."""
    while 2 * node + 1 < size:
        child = 2 * node + 1
        if child + 1 < size and _ranks_below(heap[child + 1], heap[child], scores):
            child += 1
        if not _ranks_below(heap[child], item, scores):
            break
        heap[node], node = heap[child], child
    heap[node] = item


@compiled_inner
def _ranks_below(item: int, other: int, scores: Floats) -> bool:
    return bool(scores[item] < scores[other] or (scores[item] == scores[other] and item > other))
