"""Metrics from the ranks of held-out items. Nothing else about a ranking matters to them."""

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled
from factors.data import Indices
from tuner.metric import Metric
from tuner.ranking.blend import Floats

Points = NDArray[np.int64]

# Users' scores are summed as integers, so that a mean doesn't depend on how the users were divided up.
POINTS = 1 << 40


def user_points(metric: Metric, ranks: Indices, starts: NDArray[np.integer], n_held: Indices) -> Points:
    """Each user's score (times POINTS) under each weight vector.

    `ranks` is held-out items × vectors, from 0, and user n has rows `starts[n]:starts[n + 1]`. Items that
    can't reach the top k may be left out of it; `n_held` counts them too.
    """
    places = np.arange(1, min(metric.k, ranks.max() + 1) + 1)
    reachable, one = np.minimum(n_held, metric.k), np.ones(len(n_held))
    # What the user's n-th hit is worth, what its place is worth, and the divisor.
    each = np.ones(reachable.max() + 1)
    nth = np.arange(len(each), dtype=np.float64)
    match metric.kind:
        case "map":
            worth = nth, 1 / places, reachable if metric.ap_divisor == "min" else n_held
        case "ndcg":
            worth = each, 1 / np.log2(places + 1), np.cumsum(1 / np.log2(nth + 2))[reachable - 1]
        case "recall":
            worth = each, places**0.0, n_held
        case "hit":
            worth = 1.0 * (nth == 1), places**0.0, one
        case _:
            worth = 1.0 * (nth == 1), 1 / places, one
    of_hit, of_place, divisors = worth
    ranks, starts = np.array(ranks, np.int32, order="C"), starts.astype(np.int64)
    return _sum_hits(ranks, starts, of_hit, np.append(of_place, 0), POINTS / divisors)


@compiled
def _sum_hits(ranks: Indices, starts: Points, of_hit: Floats, of_place: Floats, scales: Floats) -> Points:
    """The last of `of_place` is 0, for all ranks past the top k."""
    n_vectors = ranks.shape[1]
    points = np.empty((len(scales), n_vectors), np.int64)
    nth, totals = np.empty(n_vectors, np.int32), np.zeros(n_vectors)
    for user in range(len(scales)):
        for item in range(starts[user], starts[user + 1]):
            own = ranks[item]
            for vector in range(n_vectors):
                nth[vector] = 0
            for other in range(starts[user], starts[user + 1]):
                theirs = ranks[other]
                for vector in range(n_vectors):
                    nth[vector] += theirs[vector] <= own[vector]
            for vector in range(n_vectors):
                hit, place = min(nth[vector], len(of_hit) - 1), min(own[vector], len(of_place) - 1)
                totals[vector] += of_hit[np.uint64(hit)] * of_place[np.uint64(place)]
        for vector in range(n_vectors):
            points[user, vector], totals[vector] = np.rint(totals[vector] * scales[user]), 0
    return points


def mean_score(total_points: int, n_users: int) -> float:
    """Rounded, so that scores which are equal on paper are equal here, and the simpler blend wins."""
    return round(int(total_points) / POINTS / n_users, 11)
