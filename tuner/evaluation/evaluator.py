"""Scores weight sets on the tuning users, a generation at a time."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import TypeVar

import numpy as np

from tuner.execution.scratch import worker_scratch
from tuner.execution.stopping import give_way, stop_signal
from tuner.ranking.blend import Floats
from tuner.ranking.kernel.counting import total_points
from tuner.ranking.kernel.index import RankIndex, ShardColumns, build_index
from tuner.ranking.kernel.lanes import LANES
from tuner.ranking.metrics import MetricTables, Points, mean_score
from tuner.spec.metric import Metric
from tuner.spec.weights import WEIGHT_STEPS, Combination, WeightSet
from tuner.store.keyed import KeyedFactors
from tuner.store.store import Store

T = TypeVar("T")
R = TypeVar("R")


class Evaluator:
    """Keeps the indexes of the last combination that it met: give it weight sets grouped by support."""

    def __init__(self, store: Store, factors: KeyedFactors, metric: Metric, threads: int = 1) -> None:
        self.store, self.factors, self.metric, self.threads = store, factors, metric, threads
        self._k = min(metric.k, len(store.split.tune.train.allowed))
        self._all_tables = MetricTables.of(metric, store.split.tune, self._k)
        self._support: Combination = ()
        self.indexes: list[RankIndex] = []
        self._tables: list[MetricTables] = []

    def scores(self, weight_sets: Sequence[WeightSet]) -> list[float]:
        scores: dict[int, float] = {}
        for support in dict.fromkeys(weight_set.support for weight_set in weight_sets):
            self.prepare(support)
            indices = [n for n, weight_set in enumerate(weight_sets) if weight_set.support == support]
            for start in range(0, len(indices), LANES):
                chunk = indices[start : start + LANES]
                scores |= zip(chunk, self._generation([weight_sets[n] for n in chunk]), strict=True)
        return [scores[n] for n in range(len(weight_sets))]

    def prepare(self, support: Combination) -> None:
        if support == self._support:
            return
        self._support, self.indexes = (), []
        store, stop, factors = self.store, stop_signal.get(), [self.factors[name] for name in support]
        every = store.shards("tune")
        shared = iter(every[self.threads :])  # whoever is free takes the next, so the threads end together

        def shards(thread: int) -> Iterator[ShardColumns]:
            for shard in chain(every[thread : thread + 1], shared):
                give_way(stop)
                columns = [store.columns(factor, factor.all_choices(), "tune", shard) for factor in factors]
                yield store.places("tune", shard), columns

        scratch = worker_scratch.get() or store.folder
        indexes = self._map(
            lambda thread: build_index(store.split.tune, shards(thread), self._k, scratch),
            range(self.threads),
        )
        self.indexes = [index for index in indexes if index]
        self._tables = [self._all_tables.only(index.user_places, index.held_places) for index in self.indexes]
        self._support = support

    def _generation(self, weight_sets: Sequence[WeightSet]) -> list[float]:
        give_way(stop_signal.get())
        weights = self._lanes(weight_sets)

        def points(part: int) -> Points:
            return total_points(self.indexes[part], weights, self._tables[part])

        totals = sum(self._map(points, range(len(self.indexes))), np.zeros(LANES, np.int64))
        return [mean_score(total, len(self.store.split.tune.users)) for total in totals[: len(weight_sets)]]

    def _lanes(self, weight_sets: Sequence[WeightSet]) -> Floats:
        """Columns × lanes. Spare lanes repeat the last weight set, so they open no further boxes."""
        lanes, blocks = np.arange(LANES), []
        source = np.minimum(lanes, len(weight_sets) - 1)
        for name in self._support:
            factor = self.factors[name]
            columns = np.array([factor.column_of(w.options.get(name, {})) for w in weight_sets])
            block = np.zeros((factor.n_columns, LANES))
            block[columns[source], lanes] = np.array([w.weights[name] for w in weight_sets])[source]
            blocks.append(block)
        return np.concatenate(blocks) * WEIGHT_STEPS

    def _map(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """The first item is this thread's."""
        with ThreadPoolExecutor(self.threads) as pool:
            others = pool.map(function, items[1:])
            return [*map(function, items[:1]), *others]
