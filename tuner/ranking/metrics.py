"""Metrics from the ranks of held-out items. Nothing else about a ranking matters to them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled, compiled_inner
from factors.data import Floats, Indices
from factors.folds import Answers
from tuner.ranking.sums import UNRANKED
from tuner.spec.metric import Metric

Points = NDArray[np.int64]

# Requests' scores are summed as integers, so that a mean doesn't depend on how they were divided up.
POINTS = 1 << 40


class MetricTables(NamedTuple):
    """A metric in the form of tables, so that one loop computes them all.

    A request's score is a sum over its hits. Each hit adds the product of one entry from each table.
    """

    of_hit: Floats  # indexed by the number of hits so far
    of_place: Floats  # indexed by rank; the last is 0, for all ranks past the top k
    of_item: Floats  # (held-out items,): the gain where that counts, or 1
    scales: Floats  # (requests,): POINTS over the divisor

    @classmethod
    def of(cls, metric: Metric, answers: Answers, n_places: int) -> "MetricTables":
        """Builds the tables for ranks below `n_places`. Any later rank is no hit."""
        places, n_held = np.arange(1, min(metric.k, n_places) + 1), np.diff(answers.starts)
        reachable, one = np.minimum(n_held, metric.k), np.ones(len(n_held))
        each, gains = np.ones(reachable.max() + 1), np.ones(len(answers.items))
        nth = np.arange(len(each), dtype=np.float64)
        tables: tuple[NDArray[Any], ...]
        match metric.kind:
            case "map":
                tables = nth, 1 / places, reachable if metric.ap_divisor == "min" else n_held
            case "ndcg":
                gains = gains if answers.gains is None else answers.gains.astype(np.float64)
                tables = each, 1 / np.log2(places + 1), _ideal_dcg(gains, answers.starts, metric.k)
            case "recall":
                tables = each, places**0.0, n_held
            case "precision":
                tables = each, places**0.0, one * metric.k
            case "hit":
                tables = 1.0 * (nth == 1), places**0.0, one
            case _:
                tables = 1.0 * (nth == 1), 1 / places, one
        of_hit, of_place, divisors = tables
        return cls(of_hit, np.append(of_place, 0), gains, POINTS / divisors)

    def only(self, requests: NDArray[np.intp], items: NDArray[np.intp]) -> "MetricTables":
        """Keeps the requests, and the items of their answers, that have these numbers."""
        return self._replace(of_item=self.of_item[items], scales=self.scales[requests])


def _ideal_dcg(gains: Floats, starts: Indices, k: int) -> Floats:
    """Returns the best possible DCG of each request, with shape (requests,)."""
    users = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    places = np.arange(len(gains)) - starts[users]
    best_first = gains[np.lexsort((-gains, users))]
    return np.asarray(np.bincount(users, best_first * (places < k) / np.log2(places + 2)), np.float64)


def request_points(metric: Metric, ranks: Indices, answers: Answers) -> Points:
    """Returns each request's score times POINTS. `ranks` count from 0, one for each of `answers.items`."""
    tables = MetricTables.of(metric, answers, ranks.max(initial=0, where=ranks < UNRANKED) + 1)
    return _each_request(np.array(ranks, np.int32).reshape(-1, 1), answers.starts.astype(np.int64), tables)


@compiled
def _each_request(ranks: Indices, starts: Points, tables: MetricTables) -> Points:
    points, nth, totals = np.zeros((len(starts) - 1, 1), np.int64), np.empty(1, np.int32), np.empty(1)
    for user in range(len(points)):
        first = starts[user]
        add_points(points[user], ranks[first : starts[user + 1]], tables, user, first, nth, totals)
    return points.ravel()


@compiled_inner
def add_points(
    points: Points, ranks: Indices, tables: MetricTables, user: int, first: int, nth: Indices, totals: Floats
) -> None:
    """Adds one request's score under each weight vector to `points`, which has shape (vectors,).

    `ranks` has shape (held-out items, vectors), and its first row is item `first` of the tables. `nth` and
    `totals` are scratch arrays of shape (vectors,).
    """
    of_hit, of_place, of_item, scales = tables
    for vector in range(len(points)):
        totals[vector] = 0
    for item in range(len(ranks)):
        own, gain = ranks[item], of_item[first + item]
        for vector in range(len(points)):
            nth[vector] = 0
        for other in range(len(ranks)):
            theirs = ranks[other]
            for vector in range(len(points)):
                nth[vector] += theirs[vector] <= own[vector]
        for vector in range(len(points)):
            hit, place = min(nth[vector], len(of_hit) - 1), min(own[vector], len(of_place) - 1)
            totals[vector] += of_hit[np.uint64(hit)] * of_place[np.uint64(place)] * gain
    for vector in range(len(points)):
        points[vector] += np.int64(np.rint(totals[vector] * scales[user]))


def mean_score(total_points: int, n_requests: int) -> float:
    """Returns the mean, rounded so that scores which are equal on paper tie and the simpler blend wins."""
    return round(int(total_points) / POINTS / n_requests, 11)
