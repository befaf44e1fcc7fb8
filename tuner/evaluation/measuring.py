"""Measures a few weight sets on the tuning or the test requests, a shard at a time and with no index."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from factors.data import Indices, Mask
from factors.fingerprint import fingerprint
from factors.folds import Answers, Phase
from tuner.evaluation.intervals import Sample
from tuner.execution.progress import Progress
from tuner.execution.workers import Workers
from tuner.ranking.blending import Blender, RankedList, Ranking
from tuner.ranking.metrics import POINTS, Points, mean_score, request_points
from tuner.ranking.sums import UNRANKED
from tuner.rules.keeping import keeper_for
from tuner.spec.metric import Metric
from tuner.spec.weights import WeightSet
from tuner.store.building import for_workers
from tuner.store.keyed import KeyedFactor, KeyedFactors
from tuner.store.store import Shard, ShardScores, Store
from tuner.store.tasks import Fit, Task, run_tasks

T = TypeVar("T")

LEAST_DEPTH = 100  # Ranks are exact at least this far down a list, which is what an adaptive blend reorders.


@dataclass(frozen=True)
class Ranks:
    """Where one weight set puts each item of some answers, from 0. Every metric follows from this."""

    answers: Answers
    ranks: Indices  # one for each of `answers.items`

    def points(self, metric: Metric) -> Points:
        """Each request's score as a whole number of 1 / POINTS, so that sums are exact."""
        return request_points(metric, self.ranks, self.answers)

    def sample(self, metric: Metric) -> Sample:
        """Each request's score, with the user and window that its interval is worked out from."""
        return Sample(self.points(metric) / POINTS, self.answers.users, self.answers.windows)

    def mean(self, metric: Metric) -> float:
        return mean_score(self.points(metric).sum(), len(self.answers))

    def only(self, kept: Mask) -> "Ranks":
        """The same lists, judged by some of the items, for the requests that have any of them."""
        return Ranks(self.answers.only(kept), self.ranks[kept])


@dataclass(frozen=True)
class Measurer:
    """Ranks the answers of a store's folds under weight sets of the given factors."""

    store: Store
    factors: KeyedFactors
    workers: Workers
    progress: Progress
    k: int = UNRANKED  # the length of the lists that are judged; an answer below them may get UNRANKED

    @property
    def depth(self) -> int:
        """How many of a request's best items get a rank."""
        return max(self.k, LEAST_DEPTH)

    def ranks(self, weight_sets: Sequence[WeightSet], phase: Phase) -> list[Ranks]:
        """Ranks the phase's answers under each weight set. The store keeps them, so none is ranked twice."""
        keys = [self.ranks_key(weight_set, phase) for weight_set in weight_sets]
        ranks = {key: kept for key in keys if (kept := self.store.recall(key)) is not None}
        missing = {key: w for key, w in zip(keys, weight_sets, strict=True) if key not in ranks}
        if missing:
            title = {"tune": "Comparing", "test": "Testing", "stale": "Testing older fits"}[phase]
            work = partial(_rank_answers, depth=self.depth)
            of_shards = self.on_shards(work, list(missing.values()), self.store.shards(phase), title)
            for key, column in zip(missing, np.concatenate(of_shards).T, strict=True):
                ranks[key] = column
                self.store.remember(key, column)
        return [Ranks(self.store.folds.answers(phase), ranks[key]) for key in keys]

    def ranks_key(self, weight_set: WeightSet, phase: Phase) -> str:
        """The name under which the store keeps the ranks that the weight set gives, without any rules."""
        return f"ranks-{self.depth}-{self.fingerprint(weight_set, phase)}"

    def coverage(self, weight_sets: Sequence[WeightSet], k: int) -> list[float]:
        """For each weight set, the share of the allowed items that are among some test request's best k.

        With several test folds, it is the mean of their shares.
        """
        shards, folds = self.store.shards("test"), self.store.folds
        allowed = {n: folds.all[n].train.allowed for n in folds.numbers("test")}
        listed = {n: np.zeros((len(weight_sets), len(allowed[n])), bool) for n in allowed}
        of_shards = self.on_shards(partial(_listed_items, k=k), weight_sets, shards, "Listing")
        for shard, of_weight_sets in zip(shards, of_shards, strict=True):
            for is_listed, items in zip(listed[shard.fold], of_weight_sets, strict=True):
                is_listed[items] = True
        shares = [listed[n].sum(axis=1) / allowed[n].sum() for n in listed]
        return list(map(float, np.mean(shares, axis=0)))

    def on_shards(
        self,
        work: Callable[[ShardScores, Blender], T],
        weight_sets: Sequence[WeightSet],
        shards: Sequence[Shard],
        title: str,
    ) -> list[T]:
        """Has the workers call `work` for each shard, and returns the results in the shards' order.

        The shards must be of one phase. `title` labels the progress bar.
        """
        store, phase = self.store, self.store.folds.phase_of(shards[0].fold)
        used = for_workers(store, {name: self.factors[name] for w in weight_sets for name in w.used}, phase)
        groups = groups_to_fit(used, weight_sets)
        tasks = [
            Task(
                partial(_work_on, work, store, used, shard, weight_sets),
                [Fit(group, shard.fold) for group in groups],
            )
            for shard in shards
        ]
        with self.progress.bar(title) as show:
            return run_tasks(store, tasks, self.workers, show)

    def fingerprint(self, weight_set: WeightSet, phase: Phase) -> str:
        """Covers all that the weight set's ranks depend on, besides the folds."""
        reduced = weight_set.reduced()
        factors = [self.factors[name] for name in reduced.used]
        return fingerprint(
            phase,
            reduced.as_json(),
            [(f.fingerprint, f.keys, f.live_values, f.typical_span) for f in factors],
        )


def groups_to_fit(factors: KeyedFactors, weight_sets: Sequence[WeightSet]) -> list[KeyedFactor]:
    """The variant groups that the weight sets read, but for those whose scores are stored."""
    groups = {}
    for weight_set in weight_sets:
        inputs = weight_set.adaptive.inputs if weight_set.adaptive else []
        for name, options in [*((name, {}) for name in weight_set.support), *inputs]:
            group, _ = factors[name].group_of(weight_set.options.get(name, {}) | options)
            if group.factor is not None:
                groups[group.keys] = group
    return list(groups.values())


def _work_on(
    work: Callable[[ShardScores, Blender], T],
    store: Store,
    factors: KeyedFactors,
    shard: Shard,
    weight_sets: Sequence[WeightSet],
) -> T:
    return work(ShardScores(store, factors, shard), Blender(weight_sets))


def _rank_answers(scores: ShardScores, blender: Blender, depth: int) -> Indices:
    """The ranks of the shard's answers, as items × weight sets."""
    rankings = enumerate(blender.apply(scores.requests, scores))
    return np.concatenate([ranking.ranks(scores.answers(n), depth) for n, ranking in rankings])


def shard_lists(scores: ShardScores, blender: Blender, k: int) -> Iterator[tuple[Ranking, list[RankedList]]]:
    """Each of the shard's rankings, with every weight set's best k, within the study's rules if any."""
    train, blends = scores.store.folds.all[scores.shard.fold].train, range(len(blender.weight_sets))
    for n, ranking in enumerate(blender.apply(scores.requests, scores)):
        if train.rules:
            keeper = keeper_for(train).for_request(scores.requests, n)
            yield ranking, [keeper.best(ranking, k, blend) for blend in blends]
        else:
            yield ranking, [ranking.best(k, blend) for blend in blends]


def _listed_items(scores: ShardScores, blender: Blender, k: int) -> list[Indices]:
    """For each weight set, the items among the best k of any of the shard's requests."""
    listed: list[list[NDArray[np.integer]]] = [[] for _ in blender.weight_sets]
    for n, (_, lists) in enumerate(shard_lists(scores, blender, k)):
        for items, found in zip(listed, lists, strict=True):
            items.append(scores.requests.items_at(n, found.items))
    return [np.unique(np.concatenate(items)).astype(np.int32) for items in listed]
