"""What a run will cost, from doing its work for a few of the tuning users."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import TypeVar

import numpy as np

from tuner.evaluation.indexing import depth_of
from tuner.execution.progress import in_bytes
from tuner.execution.workers import Workers
from tuner.ranking.kernel.counting import Part, total_points
from tuner.ranking.kernel.generation import LANES
from tuner.ranking.kernel.index import build_index
from tuner.ranking.metrics import MetricTables
from tuner.ranking.rows import Rows, as_rows
from tuner.search.plan import most_at_once, plan, shares_index
from tuner.search.standings import Standings
from tuner.spec.weights import WEIGHT_STEPS
from tuner.store.arrayfile import read_arrays
from tuner.store.building import missing_fits
from tuner.store.keyed import KeyedFactor
from tuner.store.store import Store

T = TypeVar("T")

SAMPLE_USERS = 32
SECONDS_A_TRIAL = 3e-4  # to propose and store it


@dataclass(frozen=True)
class Forecast:
    temporary_bytes: float  # at the peak
    core_seconds: float
    unknown_fits: list[str]  # factors that are too slow to try out

    def sentence(self, cores: int) -> str:
        """For a cluster, whose size may change, `cores` is 0."""
        seconds = self.core_seconds / max(cores, 1)
        amount, unit = (seconds, "s") if seconds < 90 else (seconds / 60, "min")
        where = f"on {cores} cores" if cores > 1 else "of one core's time"
        return (
            f"The run will take roughly {float(f'{max(amount, 1):.1g}'):,.0f} {unit} {where}"
            + (f", besides fitting {', '.join(self.unknown_fits)}" if self.unknown_fits else "")
            + f", and about {in_bytes(self.temporary_bytes)} of temporary files."
        )


def forecast(store: Store, standings: Standings, workers: Workers) -> Forecast:
    file, factors, tune = standings.file, standings.factors, store.split.tune
    sample = store.places("tune", 0)[:SAMPLE_USERS]  # tie order is as good as random
    n_tune, n_test = len(tune.users) / len(sample), len(store.split.test.users) / len(sample)

    to_fit = {name: missing_fits(store, factor, verify=False) for name, factor in factors.items()}
    missing = [name for name in factors if to_fit[name]]
    unknown_fits = [name for name in missing if file.factors[name].slow_to_fit]
    # The build needs these fits too. Under a split that trains twice, testing repeats them.
    tried = [fit for name in missing if name not in unknown_fits for fit in to_fit[name]]
    fitting = sum(workers.here.map(lambda factor: _timed(lambda: store.fitted(factor, "tune"))[1], tried))
    seconds, columns = fitting * store.split.trains_twice, []
    for name, factor in factors.items():
        rows, scoring = _sample_variants(store, factor, to_fit[name], len(sample))
        seconds += scoring * (n_test + n_tune * (name in missing))
        columns.append(store.scaled(factor, factor.all_choices(), rows, typical_span=0.0))

    depth = depth_of(store, file.tuned_metric)
    build_index(tune, [(sample[:2], columns)], depth)  # loads the compiled code
    index, indexing = _timed(lambda: build_index(tune, [(sample, columns)], depth))
    size = trial = 0.0
    if index:
        parts = [Part.of(index, MetricTables.of(file.tuned_metric, tune, depth))]
        lanes = np.tile(np.cumsum([0, *map(len, columns[:-1])]), (LANES, 1))
        weights = np.ceil(np.random.default_rng(0).dirichlet([9] * len(columns), LANES) * WEIGHT_STEPS)
        trial = min(_timed(lambda: total_points(parts, lanes, weights))[1] for _ in range(2)) / LANES
        size = index.words.nbytes * n_tune

    planned, finished = plan(file, {}), standings.finished(standings.own_bests())
    left = [c for c in planned.combinations if c not in finished]
    trials = sum(standings.budget(c) for c in left if len(c) > 1)
    trials += planned.to_come * standings.budget(planned.combinations[-1])
    n_indexes = 1 if shares_index(file) else sum(map(len, left)) / len(factors) + planned.to_come / 2
    # Measuring the winners costs each user about as much as indexing does.
    seconds += indexing * (n_tune * (n_indexes + 1) + n_test) + trials * (trial * n_tune + SECONDS_A_TRIAL)
    at_once = 1 if shares_index(file) else min(workers.cores or 1, most_at_once(file), max(n_indexes, 1))
    return Forecast(size * at_once, seconds, unknown_fits)


def _sample_variants(
    store: Store, factor: KeyedFactor, to_fit: list[KeyedFactor], n_users: int
) -> tuple[list[Rows], float]:
    """As `_sample_rows`, but fits only the variants that the build will fit, and reads the others."""
    if not to_fit:
        return _sample_rows(store, factor, n_users, is_missing=False)
    by_key: dict[str, Rows] = {}
    seconds = 0.0
    for fit in to_fit:
        rows, scoring = _sample_rows(store, fit, n_users, is_missing=True)
        by_key.update(zip(fit.keys, rows, strict=True))
        seconds += scoring
    for key, file in zip(factor.keys, store.shard_files(factor, "tune", 0), strict=True):
        if key not in by_key:
            by_key[key] = Rows(**read_arrays(*file)[0])
    return [by_key[key] for key in factor.keys], seconds


def _sample_rows(
    store: Store, factor: KeyedFactor, n_users: int, is_missing: bool
) -> tuple[list[Rows], float]:
    """The first users' raw scores, and how long they take to compute, where that is cheap to learn."""
    tune = store.split.tune
    if not is_missing and not store.fit_file(factor, "tune")[0].exists():
        return store.rows(factor, "tune", 0), 0.0
    if factor.factor and factor.factor.slow_to_fit:  # such a model scores every item
        noise = np.random.default_rng(0).random((n_users, len(tune.train.allowed)), np.float32)
        return [as_rows(noise)] * len(factor.keys), 0.0
    store.compute(factor, "tune", tune.users[:2].copy())  # loads the compiled code
    return _timed(lambda: store.compute(factor, "tune", tune.users[:n_users].copy()))


def _timed(action: Callable[[], T]) -> tuple[T, float]:
    began = perf_counter()
    return action(), perf_counter() - began
