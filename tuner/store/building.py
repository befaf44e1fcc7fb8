"""Fills the store. A shard is published by a rename, so no reader ever sees a part of one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

from factors.errors import InputError, TunerError
from factors.folds import Phase
from tuner.execution.progress import Progress
from tuner.execution.workers import Workers
from tuner.store.arrayfile import is_sound
from tuner.store.keyed import KeyedFactor, KeyedFactors
from tuner.store.room import Cost, Room
from tuner.store.sampling import build_sample, sample_shard, timing_of, write_scores
from tuner.store.store import Shard, Store
from tuner.store.tasks import MOST_KEPT_BYTES, Fit, Task, run_tasks

PlanRun = Callable[[KeyedFactors], float]  # It returns the bytes of a run's temporary files.


class Missing(NamedTuple):
    """Scores that the store lacks."""

    factor: KeyedFactor  # narrowed to variants that share a fit
    shards: list[Shard]


@dataclass(frozen=True)
class Built:
    built: list[str]  # the factors that had to be computed
    size: int  # of all the study's scores and fits, in bytes


def needed_shards(store: Store, factor: KeyedFactor) -> list[Shard]:
    """Lists the shards whose scores are stored for a factor.

    Only the winners are tested, so test scores are computed on demand unless the factor is costly. If
    all requests get the same row, a fold's first shard stands for the others.
    """
    if not factor.is_costly:
        shards = store.shards("tune")
        return [shard for shard in shards if not (factor.is_same_for_everyone and shard.in_fold.start)]
    shards = store.shards("tune") + store.shards("test") + store.shards("stale")
    return sorted(shards, key=lambda shard: store.folds.fits[shard.fold])


def needed_files(store: Store, factors: KeyedFactors) -> set[Path]:
    shards = [(factor, shard) for factor in factors.values() for shard in needed_shards(store, factor)]
    return {path for factor, shard in shards for path, _ in store.shard_files(factor, shard)}


def fit_files(store: Store, factors: KeyedFactors) -> set[Path]:
    groups = [group for factor in factors.values() if factor.factor for group, _ in factor.fit_groups]
    return {store.fit_file(group, fold)[0] for group in groups for fold in set(store.folds.fits)}


def missing_scores(store: Store, factor: KeyedFactor, *, verify: bool = False) -> list[Missing]:
    """What the store lacks of a factor, with an entry for each fit that would give it."""
    lacking = {
        shard: {
            variant
            for variant, file in enumerate(store.shard_files(factor, shard))
            if not (is_sound(*file) if verify else file[0].exists())
        }
        for shard in needed_shards(store, factor)
    }
    shards = [shard for shard, variants in lacking.items() if variants]
    if not shards:
        return []
    return [Missing(fit, shards) for fit in factor.by_fit(set().union(*lacking.values()))]


def for_workers(store: Store, factors: KeyedFactors, phase: Phase) -> KeyedFactors:
    """Removes the definition of each factor whose scores are stored, so that no worker fits it again."""

    def is_stored(factor: KeyedFactor) -> bool:
        if factor.factor is None:
            return True
        return (phase == "tune" or factor.is_costly) and not missing_scores(store, factor)

    return {name: factor.from_store() if is_stored(factor) else factor for name, factor in factors.items()}


def by_fit(store: Store, shards: Sequence[Shard]) -> list[list[Shard]]:
    """Groups the shards that follow one another and have the same training events."""
    return [list(group) for _, group in groupby(shards, key=lambda shard: store.folds.fits[shard.fold])]


def build(
    store: Store,
    factors: KeyedFactors,
    workers: Workers,
    progress: Progress,
    *,
    verify: bool,
    sparing: bool = False,
    plan_run: PlanRun | None = None,
) -> Built:
    """Computes and stores the raw scores that the store lacks.

    With `verify`, it reads every stored file and replaces the damaged ones. With `sparing`, a store that
    would be huge leaves some scores to be computed whenever they are needed. If a run follows, `plan_run` is
    called as soon as the sample shard is built.
    """
    missing = {name: missing_scores(store, factor, verify=verify) for name, factor in factors.items()}
    missing = {name: fits for name, fits in missing.items() if fits}
    room = Room(store, _size(needed_files(store, factors)))
    room.require({name: _dense_cost(store, fits) for name, fits in missing.items() if _is_slow(fits)})
    store.share_folds()

    sample = sample_shard(store)
    sampled = [fit for fit in chain.from_iterable(missing.values()) if sample in fit.shards]
    ahead = _test_fits(store, [factors[name] for name in missing]) if plan_run else []
    _build_samples(store, sampled, workers, progress, ahead)
    _require_written(store, {path for f in factors.values() for path, _ in store.shard_files(f, sample)})
    costs = {name: _cost(store, fits, sparing) for name, fits in missing.items()}
    temporary_bytes = plan_run(factors) if plan_run else 0
    try:
        unstored = room.choose_unstored(costs, _bytes_of_kept_fits(store, sampled), temporary_bytes, progress)
    except InputError:  # The disk is nearly full, so what is cheap to make again must not stay.
        for group, _ in sampled:
            if not group.is_costly:
                _discard(store, group)
        raise

    wanted = _wanted_later(store, factors)
    to_write = [fit for name, fits in missing.items() if name not in unstored for fit in fits]
    if tasks := _scoring_tasks(store, to_write):
        with progress.bar("Building") as show:
            run_tasks(store, tasks, workers, show, is_wanted=lambda fit: fit.keys in wanted)
    for group, _ in to_write:  # The sample may have been all that its fit was needed for.
        if group.keys[sample.fold] not in wanted:
            store.drop_fit(group, sample.fold)
    paths = needed_files(store, {name: factor for name, factor in factors.items() if name not in unstored})
    _require_written(store, paths)
    return Built(list(missing), _size(paths | fit_files(store, factors)))


def _build_samples(
    store: Store, missing: Sequence[Missing], workers: Workers, progress: Progress, ahead: Sequence[Fit]
) -> None:
    """Has the workers make the sample's fit of each variant group."""
    fold, tasks = sample_shard(store).fold, []
    for group, shards in missing:
        # The task makes the fit itself in order to time it. Naming a costly one gets it room in memory.
        costly = [Fit(group, fold)] if group.is_costly else []
        tasks.append(Task(partial(build_sample, store, group, shards), costly))
    if tasks:
        with progress.bar("Fitting") as show:
            run_tasks(store, tasks, workers, show, is_wanted=lambda _: False, ahead=ahead)


def _discard(store: Store, group: KeyedFactor) -> None:
    """Removes the group's sample and its tuning fits."""
    for path, _ in store.shard_files(group, sample_shard(store)):
        path.unlink(missing_ok=True)
    for fold in store.folds.numbers("tune"):
        store.drop_fit(group, fold)


def _require_written(store: Store, paths: set[Path]) -> None:
    if lost := sorted(path for path in paths if not path.exists()):
        raise TunerError(
            f"A worker wrote to another copy of the store {store.folder}: {lost[0].name} is not here. "
            "Mount the same folder at the same path on every machine, and run again."
        )


def _test_fits(store: Store, factors: Sequence[KeyedFactor]) -> list[Fit]:
    """The fits that testing is sure to need, if it has one window. They need not wait for the search."""
    if not store.folds.refits_for_test or store.folds.count_fits("test") > 1:
        return []
    sure = [factor for factor in factors if not factor.is_costly and len(factor.fit_groups) == 1]
    return [Fit(factor.fit_groups[0][0], store.folds.numbers("test")[0]) for factor in sure]


def _scoring_tasks(store: Store, missing: Sequence[Missing]) -> list[Task[None]]:
    """A task for each shard but the sample. A costly fit's shards are one task, since it can't be shared."""
    sample, tasks = sample_shard(store), []
    for group, of_all_fits in missing:
        for shards in by_fit(store, of_all_fits):
            if group.is_costly:
                parts = [] if sample in shards else [shards]
            else:
                parts = [[shard] for shard in shards if shard != sample]
            for part in parts:
                tasks.append(Task(partial(write_scores, store, group, part), [Fit(group, part[0].fold)]))
    # The latest fits come first, since they are the likeliest to be needed again if not all can be kept.
    return sorted(tasks, key=lambda task: -store.folds.fits[task.fits[0].fold])


def _wanted_later(store: Store, factors: KeyedFactors) -> set[tuple[str, ...]]:
    """The keys of the fits that testing or the new users will ask for."""
    wanted = set()
    for factor in factors.values():
        if factor.factor is not None and not factor.is_costly:
            first_fold = len(store.folds.tune) if factor.factor.needs_history() else 0
            wanted |= {keys for group, _ in factor.fit_groups for keys in group.keys[first_fold:]}
    return wanted


def _is_slow(fits: Sequence[Missing]) -> bool:
    definition = fits[0].factor.factor
    return definition is not None and definition.slow_to_fit


def _dense_cost(store: Store, fits: Sequence[Missing]) -> Cost:
    """A slow model's scores are taken to be dense, so that a small disk is noticed before the fit."""
    n_rows = sum(len(shard.in_fold) * fit.factor.n_variants for fit in fits for shard in fit.shards)
    return Cost(4.0 * n_rows * store.folds.test[-1].requests.row_length)


def _cost(store: Store, fits: Sequence[Missing], sparing: bool) -> Cost:
    """Scales one factor's sample up to all the requests whose scores are missing."""
    sample, size, seconds = sample_shard(store), 0.0, 0.0
    for group, shards in fits:
        n_requests = sum(len(shard.in_fold) for shard in shards)
        n_samples = len(shards) if group.is_same_for_everyone else n_requests / len(sample.in_fold)
        size += n_samples * _size({path for path, _ in store.shard_files(group, sample)})
        seconds += timing_of(store, group).scoring * n_requests
    factor = fits[0].factor
    # Scores can be left out only if their fit is kept. For the global scale, every worker reads them all.
    needs_storing = (
        factor.is_costly or store.folds.count_fits("tune") > 1 or "global" in factor.options["scale"]
    )
    return Cost(size, seconds if sparing and not (needs_storing or factor.is_same_for_everyone) else None)


def _bytes_of_kept_fits(store: Store, sampled: Sequence[Missing]) -> float:
    of_one_window = _size({store.fit_file(group, sample_shard(store).fold)[0] for group, _ in sampled})
    n_windows = len(set(store.folds.fits[len(store.folds.tune) :]))
    return min(of_one_window * n_windows, MOST_KEPT_BYTES + 2 * of_one_window)


def _size(paths: set[Path]) -> int:
    return sum(path.stat().st_size for path in paths if path.exists())
