"""Estimates a run's time and temporary files, by scaling up what its first tasks took."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tuner.adaptive.fitting import N_PARTS
from tuner.evaluation.adapting import MOST_ROWS, TOP
from tuner.execution.progress import in_bytes
from tuner.execution.workers import Workers
from tuner.search.plan import budget, most_at_once, plan, shares_index
from tuner.search.ranges.judging import MOST_PARTNERS, PILOT_TRIALS, TRIALS_A_VALUE, judged_shards
from tuner.search.ranges.proposals import batch_size
from tuner.search.ranges.standings import RangeSearch
from tuner.search.rehearsal import Rehearsal, rehearse
from tuner.spec.study_file import SHORTLIST, StudyFile
from tuner.spec.weights import Combination
from tuner.store.building import missing_scores
from tuner.store.keyed import KeyedFactors, space_of
from tuner.store.sampling import timing_of
from tuner.store.store import Store

TRIAL_OVERHEAD = 2  # Storing a trial takes about as long as proposing it.


@dataclass(frozen=True)
class Stage:
    """Some of a run's work."""

    core_seconds: float
    most_cores: float = math.inf  # that it can keep busy


@dataclass(frozen=True)
class Forecast:
    temporary_bytes: float  # at the peak
    stages: Sequence[Stage]  # those that are still to come
    has_tradeoff: bool = False

    def sentence(self, cores: int, seconds_so_far: float) -> str:
        """Says the whole run's estimate in words. For a cluster, whose size may change, `cores` is 0."""
        seconds = seconds_so_far + sum(s.core_seconds / min(max(cores, 1), s.most_cores) for s in self.stages)
        amount, unit = (seconds, "s") if seconds < 180 else (seconds / 60, "min")
        where = f"on {cores} cores" if cores > 1 else "of one core's time"
        besides = ", besides the trade-off" if self.has_tradeoff else ""
        return (
            f"The run will take roughly {float(f'{max(amount, 1):.2g}'):,.0f} {unit} {where}{besides}, "
            f"and about {in_bytes(self.temporary_bytes)} of temporary files."
        )


def forecast(
    store: Store,
    file: StudyFile,
    factors: KeyedFactors,
    finished: Collection[Combination],
    ranges: Sequence[RangeSearch],
    workers: Workers,
) -> Forecast:
    """Estimates what is left once the sample shard is built. `ranges` are the searches still to be made."""
    planned, folds = plan(file, {}), store.folds
    n_combinations = len(planned.combinations) + planned.to_come
    stored = {name: factor.from_store() for name, factor in factors.items()}
    task = (store, stored, file.tuned_metric, file.search.sampler, n_combinations, file.search.adaptive)
    timed = workers.anywhere.submit(rehearse, *task).result()

    n_tune, n_test = len(folds.answers("tune")), len(folds.answers("test"))
    n_stale = sum(len(fold.requests) for fold in folds.stale)
    left = [combination for combination in planned.combinations if combination not in finished]
    n_indexes = 1 if shares_index(file) else sum(map(len, left)) / len(factors) + planned.to_come / 2
    indexing = n_indexes * (timed.indexing * n_tune + timed.preparing * len(folds.tune))
    ranking = timed.ranking * (n_tune + n_test) + timed.preparing * len(folds.all)
    ranking += timed.pooling * (min(n_tune, MOST_ROWS // TOP) + n_tune / 2 + n_test + n_stale)
    stages = [
        Stage(_fitting_and_scoring(store, factors)),
        Stage(indexing, len(store.shards("tune"))),
        _searching(file, factors, left, planned.to_come, timed, n_tune),
        Stage(ranking, len(store.shards("test"))),
        Stage(timed.adapting, N_PARTS),
        *_searching_ranges(store, file, factors, ranges, timed),
    ]
    at_once = 1 if shares_index(file) else min(workers.cores or 1, most_at_once(file), max(n_indexes, 1))
    return Forecast(timed.index_bytes * n_tune * at_once, stages, file.tradeoff is not None)


def _fitting_and_scoring(store: Store, factors: KeyedFactors) -> float:
    """The seconds of the fits that are not in the store, of the missing scores, and of the test's."""
    fits, seconds = store.folds.fits, 0.0
    for factor in factors.values():
        needs = [(missing.factor, missing.shards) for missing in missing_scores(store, factor)]
        if not factor.is_costly:
            needs += [(group, store.shards("test") + store.shards("stale")) for group, _ in factor.fit_groups]
        unfitted = {}
        for group, shards in needs:
            timing = timing_of(store, group)
            seconds += timing.scoring * sum(len(shard.in_fold) for shard in shards)
            for fold in {fits[shard.fold] for shard in shards}:
                if not store.fit_file(group, fold)[0].exists():
                    unfitted[group.keys[fold]] = timing.fitting
        seconds += sum(unfitted.values())
    return seconds


def _searching(
    file: StudyFile,
    factors: KeyedFactors,
    left: Sequence[Combination],
    to_come: int,
    timed: Rehearsal,
    n_requests: int,
) -> Stage:
    """The greedy path's combinations that are `to_come` are taken to have half of the factors."""
    blends = [combination for combination in left if len(combination) > 1]
    blends += [tuple(factors)[: max(len(factors) // 2, 2)]] * to_come
    seconds = 0.0
    for blend in blends:
        trials = budget(file, space_of({name: factors[name] for name in blend}))
        seconds += trials * _trial_seconds(timed, n_requests, len(blend) / len(factors))
    # A combination waits for its subsets, so only those of one size run side by side.
    n_sizes = len(factors) - 1 if to_come else len(set(map(len, blends)))
    return Stage(seconds, max(len(blends) / max(n_sizes, 1), 1))


def _trial_seconds(timed: Rehearsal, n_requests: int, share: float) -> float:
    """`share` is how much of the full blend's index a trial reads."""
    return timed.counting * n_requests * share + TRIAL_OVERHEAD * timed.proposing


def _searching_ranges(
    store: Store, file: StudyFile, factors: KeyedFactors, searches: Sequence[RangeSearch], timed: Rehearsal
) -> list[Stage]:
    """The pilot, the values that are tried, and building the kept ones. Each costs what the first did."""
    if not searches:
        return []
    judged = judged_shards(store)
    n_judged = sum(len(shard.in_fold) for shards in judged for shard in shards)
    indexing = timed.indexing * n_judged + timed.preparing * len(judged)
    pilot = indexing + PILOT_TRIALS * _trial_seconds(timed, n_judged, 1)
    # A value is judged on an index with one column of each of a few factors.
    share = min(1 + MOST_PARTNERS, len(factors)) / sum(factor.n_columns for factor in factors.values())
    judging = share * indexing + TRIALS_A_VALUE * _trial_seconds(timed, n_judged, share)
    n_requests, trying, building = sum(len(fold.requests) for fold in store.folds.all), 0.0, 0.0
    for search in searches:
        timings = [timing_of(store, group) for group, _ in factors[search.factor].fit_groups]
        of_value = timings[0].fitting * len(judged) + timings[0].scoring * n_judged + judging
        trying += (search.budget - len(search.trials)) * of_value
        # Options that are not fitted separately share the fit and much of the scoring.
        is_refitted = search.ranges.keys() & set(file.factors[search.factor].fitted_separately)
        n_builds = SHORTLIST if is_refitted or len(search.ranges) > 1 else 1
        building += n_builds * sum(
            t.fitting * len(set(store.folds.fits)) + t.scoring * n_requests for t in timings
        )
    return [Stage(pilot, 1), Stage(trying, len(searches) * batch_size(file.search.fits)), Stage(building)]
