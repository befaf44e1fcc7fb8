"""Estimates a run's time and temporary files by doing its work for a few of the tuning requests."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import TypeVar

import numpy as np

from tuner.evaluation.indexing import depth_of
from tuner.execution.progress import in_bytes
from tuner.execution.workers import Workers
from tuner.ranking.kernel.counting import IndexPart, total_points
from tuner.ranking.kernel.generation import LANES
from tuner.ranking.kernel.index import RequestBlock, build_index
from tuner.ranking.metrics import MetricTables
from tuner.ranking.rows import Rows
from tuner.ranking.scaling import Column
from tuner.search.plan import most_at_once, plan, shares_index
from tuner.search.standings import Standings
from tuner.spec.weights import WEIGHT_STEPS
from tuner.store.arrayfile import read_arrays
from tuner.store.building import Missing, Samples
from tuner.store.keyed import KeyedFactor
from tuner.store.sampling import Sample, recall_timing
from tuner.store.store import Shard, Store, scaling_of

T = TypeVar("T")

SAMPLE_REQUESTS = 32
SECONDS_A_TRIAL = 3e-4  # to propose and store it


@dataclass(frozen=True)
class Forecast:
    temporary_bytes: float  # at the peak
    core_seconds: float
    unknown_fits: list[str]  # factors that are too slow to try out

    def sentence(self, cores: int) -> str:
        """Says the estimate in words. For a cluster, whose size may change, `cores` is 0."""
        seconds = self.core_seconds / max(cores, 1)
        amount, unit = (seconds, "s") if seconds < 90 else (seconds / 60, "min")
        where = f"on {cores} cores" if cores > 1 else "of one core's time"
        return (
            f"The run will take roughly {float(f'{max(amount, 1):.1g}'):,.0f} {unit} {where}"
            + (f", besides fitting {', '.join(self.unknown_fits)}" if self.unknown_fits else "")
            + f", and about {in_bytes(self.temporary_bytes)} of temporary files."
        )


def forecast(store: Store, standings: Standings, samples: Samples, workers: Workers) -> Forecast:
    """Times fitting, scoring, indexing and one generation of trials on a sample, and scales them up."""
    file, factors, folds = standings.file, standings.factors, store.folds
    shard = next(shard for shard in store.shards("tune") if shard.fold == len(folds.tune) - 1)
    sample = store.requests(shard)[:SAMPLE_REQUESTS]  # Tie order is as good as random.
    answers = folds.answers("tune")
    n_tune, n_test = len(answers) / len(sample), len(folds.answers("test")) / len(sample)

    seconds, columns = 0.0, []
    for name, factor in factors.items():
        variants = _sample_variants(store, factor, samples.get(name, []), shard)
        for group, _ in factor.fit_groups:
            if timing := recall_timing(store, group):
                seconds += timing.fitting * len(set(folds.fits))
                seconds += timing.scoring * len(sample) * (n_test + n_tune * (name in samples))
        choices = factor.all_choices()
        columns.append([Column(variants[factor.variant_of(c)], scaling_of(factor, c)) for c in choices])

    depth, numbers = depth_of(store, file.tuned_metric), shard.in_phase[:SAMPLE_REQUESTS]
    build_index(answers, [RequestBlock(sample, numbers[:2], columns)], depth)  # loads the compiled code
    index, indexing = _timed(lambda: build_index(answers, [RequestBlock(sample, numbers, columns)], depth))
    size = trial = 0.0
    if index:
        parts = [IndexPart.of(index, MetricTables.of(file.tuned_metric, answers, depth))]
        lanes = np.tile(np.cumsum([0, *map(len, columns[:-1])]), (LANES, 1))
        weights = np.ceil(np.random.default_rng(0).dirichlet([9] * len(columns), LANES) * WEIGHT_STEPS)
        trial = min(_timed(lambda: total_points(parts, lanes, weights))[1] for _ in range(2)) / LANES
        size = index.words.nbytes * n_tune

    planned, finished = plan(file, {}), standings.finished(standings.own_bests())
    left = [c for c in planned.combinations if c not in finished]
    trials = sum(standings.budget(c) for c in left if len(c) > 1)
    trials += planned.to_come * standings.budget(planned.combinations[-1])
    n_indexes = 1 if shares_index(file) else sum(map(len, left)) / len(factors) + planned.to_come / 2
    # Measuring the winners costs each request about as much as indexing does.
    seconds += indexing * (n_tune * (n_indexes + 1) + n_test) + trials * (trial * n_tune + SECONDS_A_TRIAL)
    at_once = 1 if shares_index(file) else min(workers.cores or 1, most_at_once(file), max(n_indexes, 1))
    return Forecast(size * at_once, seconds, [])


def _sample_variants(
    store: Store, factor: KeyedFactor, samples: list[tuple[Missing, Sample]], shard: Shard
) -> list[Rows]:
    """Each variant's raw scores for the shard's first requests: from the store, or else from its sample."""
    sampled = {
        key: rows
        for missing, sample in samples
        for key, rows in zip(missing.factor.keys[shard.fold], sample.variants, strict=True)
    }
    files = zip(factor.keys[shard.fold], store.shard_files(factor, shard), strict=True)
    return [Rows(**read_arrays(*file)[0]) if file[0].exists() else sampled[key] for key, file in files]


def _timed(action: Callable[[], T]) -> tuple[T, float]:
    """Returns the action's result, and the seconds that it took."""
    began = perf_counter()
    return action(), perf_counter() - began
