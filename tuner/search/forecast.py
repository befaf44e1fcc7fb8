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
from tuner.ranking.rows import Rows, as_rows
from tuner.ranking.scaling import Column
from tuner.search.plan import most_at_once, plan, shares_index
from tuner.search.standings import Standings
from tuner.spec.weights import WEIGHT_STEPS
from tuner.store.arrayfile import read_arrays
from tuner.store.building import missing_scores
from tuner.store.keyed import KeyedFactor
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


def forecast(store: Store, standings: Standings, workers: Workers) -> Forecast:
    """Times fitting, scoring, indexing and one generation of trials on a sample, and scales them up."""
    file, factors, folds = standings.file, standings.factors, store.folds
    shard = next(shard for shard in store.shards("tune") if shard.fold == len(folds.tune) - 1)
    sample = store.requests(shard)[:SAMPLE_REQUESTS]  # Tie order is as good as random.
    answers = folds.answers("tune")
    n_tune, n_test = len(answers) / len(sample), len(folds.answers("test")) / len(sample)

    to_fit = {name: [fit.factor for fit in missing_scores(store, f)] for name, f in factors.items()}
    missing = [name for name in factors if to_fit[name]]
    unknown_fits = [name for name in missing if file.factors[name].slow_to_fit]
    # The build needs these fits too. Every fold that has other training events repeats them.
    tried = [fit for name in missing if name not in unknown_fits for fit in to_fit[name]]
    fitting = sum(workers.here.map(lambda fit: _timed(lambda: store.fitted(fit, shard.fold))[1], tried))
    seconds, columns = fitting * (len(set(folds.fits)) - 1), []
    for name, factor in factors.items():
        variants, scoring = _sample_variants(store, factor, to_fit[name], shard)
        seconds += scoring * (n_test + n_tune * (name in missing))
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
    return Forecast(size * at_once, seconds, unknown_fits)


def _sample_variants(
    store: Store, factor: KeyedFactor, to_fit: list[KeyedFactor], shard: Shard
) -> tuple[list[Rows], float]:
    """Each variant's raw scores for the shard's first requests, and how long they take to compute.

    It fits only what the build will fit, and reads the other variants from the store.
    """
    if not to_fit and store.fit_file(factor, shard.fold)[0].exists():
        to_fit = [factor]
    by_key: dict[str, Rows] = {}
    seconds = 0.0
    for fit in to_fit:
        variants, scoring = _score_sample(store, fit, shard)
        by_key.update(zip(fit.keys[shard.fold], variants, strict=True))
        seconds += scoring
    for key, file in zip(factor.keys[shard.fold], store.shard_files(factor, shard), strict=True):
        if key not in by_key:
            by_key[key] = Rows(**read_arrays(*file)[0])
    return [by_key[key] for key in factor.keys[shard.fold]], seconds


def _score_sample(store: Store, factor: KeyedFactor, shard: Shard) -> tuple[list[Rows], float]:
    sample = store.requests(shard)[:SAMPLE_REQUESTS]
    if factor.factor and factor.factor.slow_to_fit:  # Such a model scores every item, so noise stands in.
        noise = np.random.default_rng(0).random((len(sample), len(sample.allowed)), np.float32)
        return [as_rows(noise)] * factor.n_variants, 0.0
    store.compute(factor, shard.fold, sample[:2])  # loads the compiled code
    return _timed(lambda: store.compute(factor, shard.fold, sample))


def _timed(action: Callable[[], T]) -> tuple[T, float]:
    """Returns the action's result, and the seconds that it took."""
    began = perf_counter()
    return action(), perf_counter() - began
