"""Weighted sums of one request's log scores over all items, and the order that they give."""

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled, compiled_inner
from factors.data import Indices, Mask
from factors.folds import UNKNOWN_ITEM
from tuner.ranking.scaling import LAST, SAMPLE_STRIDE, LogScores

Floats = NDArray[np.float64]

UNRANKED = (1 << 31) - 1  # the rank of an item that no list can hold
BLOCK = 1024  # items whose scores stay in the fastest cache


@compiled
def weighted_sum(log_scores: LogScores, weights: Floats, candidates: Mask) -> Floats:
    """Returns each item's score in log space, with shape (items,). An item that is no candidate gets −∞.

    `log_scores` has shape (columns, items), `weights` (columns,) and `candidates` (items,).
    """
    scores = np.zeros(log_scores.shape[1])
    for column in range(len(weights)):
        weight, row = weights[column], log_scores[column]
        if weight:
            for item in range(len(scores)):
                scores[item] += weight * row[item]
    for item in range(len(scores)):
        score = max(scores[item], LAST)
        scores[item] = score if candidates[item] else -np.inf
    return scores


@compiled
def count_ahead(held: Indices, log_scores: LogScores, weights: Floats, candidates: Mask) -> Indices:
    """Counts the candidates that rank above each held-out item, with shape (held-out items, vectors).

    `log_scores` has shape (columns, items), and `weights` (vectors, columns). UNKNOWN_ITEM gets UNRANKED.
    """
    # An earlier item wins a tie, so it has a lower sum to exceed than a later one. Sums are whole numbers.
    earlier, later = np.empty((2, len(weights), len(held)))
    ranks = np.zeros((len(held), len(weights)), np.int32)
    for vector, n in np.ndindex(earlier.shape):
        own = 0.0
        for column in range(len(log_scores)):
            own += weights[vector, column] * log_scores[column, held[n]]
        earlier[vector, n], later[vector, n] = own - 1 if own > LAST else -np.inf, max(own, LAST)

    barred, scores = np.empty(BLOCK), np.empty(BLOCK)
    for start in range(0, len(candidates), BLOCK):
        size = min(BLOCK, len(candidates) - start)
        for n, is_candidate in enumerate(candidates[start : start + size]):
            barred[n] = 0 if is_candidate else -np.inf
        for vector in range(len(weights)):
            _sum_block(log_scores, start, weights[vector], barred[:size], scores)
            for n, item in enumerate(held):
                cut = min(max(item - start, 0), size)
                ranks[n, vector] += _count_above(scores[:cut], earlier[vector, n])
                ranks[n, vector] += _count_above(scores[cut:size], later[vector, n])
    for n, item in enumerate(held):
        if item == UNKNOWN_ITEM:
            for vector in range(len(weights)):
                ranks[n, vector] = UNRANKED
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


def top_items(scores: Floats, k: int) -> NDArray[np.intp]:
    """Returns the k items with the highest scores, best first. Ties go to the lower item; −∞ is left out."""
    k = min(k, len(scores))
    # The k-th best of a sample is a bound that spares most of the work.
    kth = np.partition(scores[::SAMPLE_STRIDE], -k)[-k] if len(scores) > SAMPLE_STRIDE * k else -np.inf
    if len(contenders := scores[scores > kth]) >= k:
        kth = np.partition(contenders, -k)[-k]
    better = np.flatnonzero(scores > kth)
    better = better[np.argsort(-scores[better], kind="stable")]
    if kth == -np.inf:
        return better
    return np.concatenate([better, np.flatnonzero(scores == kth)[: k - len(better)]])
