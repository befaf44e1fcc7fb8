"""The blend of one user's log scores over all items, and the order that it gives."""

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled
from factors.data import UNKNOWN_ITEM, Indices, Mask
from tuner.ranking.scaling import LAST, LogScores

Floats = NDArray[np.float64]

UNRANKED = (1 << 31) - 1  # the rank of an item that no list can hold


@compiled
def blend(log_scores: LogScores, weights: Floats, candidates: Mask) -> Floats:
    """Each item's score in log space, from columns × items of log scores. Non-candidates get −∞."""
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
def ranks_of(held: Indices, log_scores: LogScores, weights: Floats, candidates: Mask) -> Indices:
    """For each held-out item and each row of weights, how many items come before it."""
    ranks = np.empty((len(held), len(weights)), np.int32)
    for vector in range(len(weights)):
        scores = blend(log_scores, weights[vector], candidates)
        for n, item in enumerate(held):
            if item == UNKNOWN_ITEM:
                ranks[n, vector] = UNRANKED
                continue
            # An earlier item wins a tie.
            own, earlier, later = scores[item], scores[:item], scores[item:]
            ahead = 0
            for other in range(len(earlier)):
                ahead += int(earlier[other] >= own)
            for other in range(len(later)):
                ahead += int(later[other] > own)
            ranks[n, vector] = ahead
    return ranks


def top_items(scores: Floats, k: int) -> NDArray[np.intp]:
    """The best k candidates, best first."""
    k = min(k, len(scores))
    kth = np.partition(scores, -k)[-k]
    better = np.flatnonzero(scores > kth)
    better = better[np.argsort(-scores[better], kind="stable")]
    if kth == -np.inf:
        return better
    return np.concatenate([better, np.flatnonzero(scores == kth)[: k - len(better)]])
