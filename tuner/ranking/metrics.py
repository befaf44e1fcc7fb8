"""Metrics from the ranks of held-out items. Nothing else about a ranking matters to them."""

import numpy as np
from numpy.typing import NDArray

from factors.data import Indices
from tuner.metric import Metric

Points = NDArray[np.int64]

# Users' scores are summed as integers, so that a mean doesn't depend on how the users were divided up.
POINTS = 1 << 40


def user_points(metric: Metric, ranks: Indices, starts: NDArray[np.integer], n_held: Indices) -> Points:
    """Each user's score (times POINTS) under each weight vector.

    `ranks` is held-out items × vectors, from 0, and user n has rows `starts[n]:starts[n + 1]`. Items that
    can't reach the top k may be left out of it; `n_held` counts them too.
    """
    n_users, n_vectors = len(n_held), ranks.shape[1]
    rows, vectors = np.nonzero(ranks < metric.k)
    owners = np.repeat(np.arange(n_users), np.diff(starts))
    # One sort puts each user's hits under each vector together, best first.
    keys = np.sort((owners[rows] * n_vectors + vectors) << 32 | ranks[rows, vectors])
    cells, places = keys >> 32, (keys & 0xFFFFFFFF) + 1
    hits = np.bincount(cells, minlength=n_users * n_vectors)
    nth = np.arange(1, len(keys) + 1) - (np.cumsum(hits) - hits)[cells]

    reachable = np.minimum(n_held, metric.k)
    divisors: NDArray[np.number] = np.ones(n_users)
    match metric.kind:
        case "map":
            gains, divisors = nth / places, reachable if metric.ap_divisor == "min" else n_held
        case "ndcg":
            ideal = np.cumsum(1 / np.log2(np.arange(reachable.max(initial=0)) + 2))
            gains, divisors = 1 / np.log2(places + 1), ideal[reachable - 1]
        case "recall":
            gains, divisors = np.ones(len(keys)), n_held
        case "hit":
            gains = (nth == 1) * 1.0
        case _:
            gains = (nth == 1) / places
    totals = np.bincount(cells, gains, n_users * n_vectors).reshape(n_users, n_vectors)
    points: Points = np.rint(totals * (POINTS / divisors[:, None])).astype(np.int64)
    return points


def mean_score(total_points: int, n_users: int) -> float:
    """Rounded, so that scores which are equal on paper are equal here, and the simpler blend wins."""
    return round(int(total_points) / POINTS / n_users, 11)
