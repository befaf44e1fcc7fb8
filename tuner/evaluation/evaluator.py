"""Scores weight sets on the tuning requests with the kernel, a generation at a time."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import accumulate
from typing import TypeVar

import numpy as np

from tuner.evaluation.indexing import SharedIndex, depth_of, index_part, parts_of
from tuner.execution.workers import raise_if_stopped, stop_signal, worker_scratch
from tuner.ranking.kernel.counting import IndexPart, total_points
from tuner.ranking.kernel.generation import LANES
from tuner.ranking.kernel.spool import spool
from tuner.ranking.metrics import MetricTables, mean_score
from tuner.spec.metric import Metric
from tuner.spec.weights import WEIGHT_STEPS, Combination, WeightSet
from tuner.store.keyed import KeyedFactors
from tuner.store.store import Shard, Store

T = TypeVar("T")
R = TypeVar("R")


class Evaluator:
    """Scores any weight set of its factors. Without a shared index, it builds its own on first use.

    That one covers all tuning requests, or only those of `shards`.
    """

    def __init__(
        self,
        store: Store,
        factors: KeyedFactors,
        metric: Metric,
        threads: int = 1,
        shared: SharedIndex | None = None,
        shards: list[Shard] | None = None,
    ) -> None:
        self.store, self.factors, self.metric, self.threads = store, factors, metric, threads
        self._shared, self._shards = shared, shards or store.shards("tune")
        self.n_requests = sum(len(shard.in_fold) for shard in self._shards)
        self._parts: list[IndexPart] | None = None
        n_columns = shared.n_columns if shared else {name: f.n_columns for name, f in factors.items()}
        self._column_offsets = dict(zip(n_columns, accumulate(n_columns.values(), initial=0), strict=False))

    def scores(self, weight_sets: Sequence[WeightSet]) -> list[float]:
        scores: dict[int, float] = {}
        for support in dict.fromkeys(weight_set.support for weight_set in weight_sets):
            indices = [n for n, weight_set in enumerate(weight_sets) if weight_set.support == support]
            for start in range(0, len(indices), LANES):
                chunk = indices[start : start + LANES]
                scores |= zip(chunk, self._generation(support, [weight_sets[n] for n in chunk]), strict=True)
        return [scores[n] for n in range(len(weight_sets))]

    def parts(self) -> list[IndexPart]:
        if self._parts is None:  # a cached_property would make all evaluators take turns
            self._parts = self._open_index()
        return self._parts

    def _open_index(self) -> list[IndexPart]:
        if self._shared:
            parts = self._shared.parts()
        else:
            built = self._map(
                partial(index_part, self.store, self.factors, self.metric), parts_of(self._shards)
            )
            parts = spool(filter(None, built), worker_scratch.get() or self.store.folder)
        tables = MetricTables.of(
            self.metric, self.store.folds.answers("tune"), depth_of(self.store, self.metric)
        )
        return [IndexPart.of(part, tables) for part in parts]

    def _generation(self, support: Combination, weight_sets: Sequence[WeightSet]) -> list[float]:
        raise_if_stopped()
        columns = np.array([[self._column(name, w) for name in support] for w in weight_sets])
        weights = np.array([[w.weights[name] for name in support] for w in weight_sets], float) * WEIGHT_STEPS
        parts = self.parts()
        shares = [parts[thread :: self.threads] for thread in range(min(self.threads, len(parts)))]
        points = self._map(lambda share: total_points(share, columns, weights), shares)
        totals = sum(points, np.zeros(len(weight_sets), np.int64))
        return [mean_score(total, self.n_requests) for total in totals]

    def _column(self, name: str, weight_set: WeightSet) -> int:
        return self._column_offsets[name] + self.factors[name].column_of(weight_set.options.get(name, {}))

    def _map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        if self.threads == 1:
            yield from map(function, items)
            return
        with ThreadPoolExecutor(
            self.threads, initializer=stop_signal.set, initargs=(stop_signal.get(),)
        ) as pool:
            yield from pool.map(function, items)
