"""Metrics from the ranks of held-out items. Nothing else about a ranking matters to them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled, compiled_inner
from factors.data import Indices
from tuner.ranking.blend import Floats
from tuner.spec.metric import Metric

Points = NDArray[np.int64]

# Users' scores are summed as integers, so that a mean doesn't depend on how the users were divided up.
POINTS = 1 << 40


class MetricTables(NamedTuple):
    """A metric as a sum over a user's hits."""

    of_hit: Floats  # of the n-th one
    of_place: Floats  # the last is 0, for all ranks past the top k
    scales: Floats  # POINTS over each user's divisor

    @classmethod
    def of(cls, metric: Metric, n_held: Indices, n_places: int) -> "MetricTables":
        """For users with so many held-out items each, whose ranks stay below `n_places`."""
        places = np.arange(1, min(metric.k, n_places) + 1)
        reachable, one = np.minimum(n_held, metric.k), np.ones(len(n_held))
        each = np.ones(reachable.max() + 1)
        nth = np.arange(len(each), dtype=np.float64)
        tables: tuple[NDArray[Any], ...]
        match metric.kind:
            case "map":
                tables = nth, 1 / places, reachable if metric.ap_divisor == "min" else n_held
            case "ndcg":
                tables = each, 1 / np.log2(places + 1), np.cumsum(1 / np.log2(nth + 2))[reachable - 1]
            case "recall":
                tables = each, places**0.0, n_held
            case "hit":
                tables = 1.0 * (nth == 1), places**0.0, one
            case _:
                tables = 1.0 * (nth == 1), 1 / places, one
        of_hit, of_place, divisors = tables
        return cls(of_hit, np.append(of_place, 0), POINTS / divisors)


def user_points(metric: Metric, ranks: Indices, starts: Indices) -> Points:
    """Each user's score, times POINTS. Ranks are from 0, and user n has `starts[n]:starts[n + 1]`."""
    tables = MetricTables.of(metric, np.diff(starts), ranks.max() + 1)
    return _each_user(np.array(ranks, np.int32).reshape(-1, 1), starts.astype(np.int64), tables)


@compiled
def _each_user(ranks: Indices, starts: Points, tables: MetricTables) -> Points:
    points, nth, totals = np.zeros((len(starts) - 1, 1), np.int64), np.empty(1, np.int32), np.empty(1)
    for user in range(len(points)):
        add_points(points[user], ranks[starts[user] : starts[user + 1]], tables, user, nth, totals)
    return points.ravel()


@compiled_inner
def add_points(
    points: Points, ranks: Indices, tables: MetricTables, user: int, nth: Indices, totals: Floats
) -> None:
    """Adds one user's score under each weight vector. `nth` and `totals` are room to work.

    `ranks` is held-out items × vectors. Items that can't reach the top k may be left out of it.
    """
    of_hit, of_place, scales = tables
    for vector in range(len(points)):
        totals[vector] = 0
    for item in range(len(ranks)):
        own = ranks[item]
        for vector in range(len(points)):
            nth[vector] = 0
        for other in range(len(ranks)):
            theirs = ranks[other]
            for vector in range(len(points)):
                nth[vector] += theirs[vector] <= own[vector]
        for vector in range(len(points)):
            hit, place = min(nth[vector], len(of_hit) - 1), min(own[vector], len(of_place) - 1)
            totals[vector] += of_hit[np.uint64(hit)] * of_place[np.uint64(place)]
    for vector in range(len(points)):
        points[vector] += np.int64(np.rint(totals[vector] * scales[user]))


def mean_score(total_points: int, n_users: int) -> float:
    """Rounded, so that scores which are equal on paper are equal here, and the simpler blend wins."""
    return round(int(total_points) / POINTS / n_users, 11)
