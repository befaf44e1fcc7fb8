"""Measures a few weight sets on a holdout, a shard at a time and with no index."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from factors.data import Holdout, HoldoutName, Indices, Mask
from factors.fingerprint import fingerprint
from tuner.evaluation.pools import ShardRows, reorder_ranks, users_with_hits, walk_pools
from tuner.execution.progress import Progress
from tuner.execution.workers import Workers, gather
from tuner.ranking.adaptive import Reorderer
from tuner.ranking.blend import Floats, ranks_of
from tuner.ranking.log_scores import Column, walk_log_scores
from tuner.ranking.metrics import POINTS, Points, mean_score, user_points
from tuner.spec.metric import Metric
from tuner.spec.weights import WEIGHT_STEPS, WeightSet
from tuner.store.building import for_workers
from tuner.store.keyed import KeyedFactors
from tuner.store.store import Store

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    """Where one weight set puts each held-out item of a holdout, from 0. Every metric follows from this."""

    holdout: Holdout
    ranks: Indices

    def points(self, metric: Metric) -> Points:
        return user_points(metric, self.ranks, self.holdout)

    def user_scores(self, metric: Metric) -> Floats:
        return self.points(metric) / POINTS

    def mean(self, metric: Metric) -> float:
        return mean_score(self.points(metric).sum(), len(self.holdout.users))

    def only(self, kept: Mask) -> "Ranks":
        """The same lists, judged by some of the held-out items, for the users who have any of them."""
        return Ranks(self.holdout.only(kept), self.ranks[kept])


def measure(
    store: Store,
    factors: KeyedFactors,
    weight_sets: Sequence[WeightSet],
    holdout: HoldoutName,
    workers: Workers,
    progress: Progress,
) -> list[Ranks]:
    keys = [key_of(factors, weight_set, holdout) for weight_set in weight_sets]
    ranks = {key: kept for key in keys if (kept := store.recall(key)) is not None}
    missing = {key: weight_set for key, weight_set in zip(keys, weight_sets, strict=True) if key not in ranks}
    if missing:
        wanted = list(missing.values())
        used = {name: factors[name] for weight_set in wanted for name in weight_set.used}
        tasks = [(shard, wanted) for shard in store.shards(holdout)]
        with progress.bar("Testing" if holdout == "test" else "Comparing") as show:
            found = np.concatenate(on_shards(_rank_shard, tasks, store, used, holdout, workers, show))
        for key, column in zip(missing, found.T, strict=True):
            ranks[key] = column
            store.remember(key, column)
    return [Ranks(store.split.holdout(holdout), ranks[key]) for key in keys]


def on_shards(
    work: Callable[..., T],
    tasks: Sequence[tuple[Any, ...]],
    store: Store,
    factors: KeyedFactors,
    holdout: HoldoutName,
    workers: Workers,
    show: Callable[[int, int], None],
) -> list[T]:
    """A task is a shard and further arguments. `work` gets the shard's rows and those arguments."""
    used = for_workers(store, factors, holdout)
    if holdout == "test" and workers.anywhere is not workers.here:
        gather([workers.anywhere.submit(store.share_fit, f, holdout) for f in used.values()], lambda *_: None)
    return gather(
        [workers.anywhere.submit(work, ShardRows(store, used, holdout, n), *more) for n, *more in tasks], show
    )


def shard_columns(rows: ShardRows, weight_sets: Sequence[WeightSet]) -> tuple[list[Column], Floats]:
    """The columns that the plain weights use, and the weight sets × those columns, in whole steps."""
    columns, weights = [], []
    for name, factor in rows.factors.items():
        chosen = [(n, w.options.get(name, {})) for n, w in enumerate(weight_sets) if name in w.support]
        distinct = {factor.column_of(choices): choices for _, choices in chosen}
        block = np.zeros((len(weight_sets), len(distinct)))
        for n, choices in chosen:
            block[n, list(distinct).index(factor.column_of(choices))] = weight_sets[n].weights[name]
        columns += [rows.column(name, choices) for choices in distinct.values()]
        weights.append(block * WEIGHT_STEPS)
    return columns, np.hstack(weights)


def _rank_shard(rows: ShardRows, weight_sets: Sequence[WeightSet]) -> Indices:
    part, (columns, weights) = rows.part, shard_columns(rows, weight_sets)
    users = enumerate(walk_log_scores(part.train, part.users, columns))
    ranks = np.concatenate(
        [ranks_of(part.held(n), user.log_scores, weights, user.candidates) for n, user in users]
    )
    for weight_set, column in zip(weight_sets, ranks.T, strict=True):
        if adaptive := weight_set.adaptive:
            reorderer, found = Reorderer(adaptive), users_with_hits(part, column, adaptive.top)
            for n, (pool, _) in zip(found, walk_pools(rows, weight_set, found), strict=True):
                reorder_ranks(column[part.starts[n] : part.starts[n + 1]], reorderer.scores(pool))
    return ranks


def key_of(factors: KeyedFactors, weight_set: WeightSet, holdout: HoldoutName) -> str:
    blend = weight_set.reduced()
    used = [
        (factors[name].fingerprint, factors[name].test_keys, factors[name].typical_span)
        for name in blend.used
    ]
    return f"ranks-{fingerprint(holdout, blend.as_json(), used)}"
