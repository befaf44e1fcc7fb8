"""Fills the store. A shard is published by a rename, so no reader ever sees a part of one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path

from factors.errors import TunerError
from factors.folds import Phase
from tuner.execution.progress import Progress
from tuner.execution.workers import Workers, gather
from tuner.store.arrayfile import is_sound, write_arrays
from tuner.store.keyed import KeyedFactor, KeyedFactors
from tuner.store.room import Missing, cost_of, make_room
from tuner.store.store import Shard, Store


@dataclass(frozen=True)
class Built:
    built: list[str]  # the factors that had to be computed
    size: int  # of all the study's scores and fits, in bytes


def needed_shards(store: Store, factor: KeyedFactor) -> list[Shard]:
    """Lists the shards whose scores are stored for a factor.

    Only the winners are tested, so test scores are computed on demand unless the factor is costly.
    """
    if not factor.is_costly:
        return store.shards("tune")
    shards = store.shards("tune") + store.shards("test") + store.shards("stale")
    return sorted(shards, key=lambda shard: store.folds.fits[shard.fold])


def needed_files(store: Store, factors: KeyedFactors) -> set[Path]:
    shards = [(factor, shard) for factor in factors.values() for shard in needed_shards(store, factor)]
    return {path for factor, shard in shards for path, _ in store.shard_files(factor, shard)}


def fit_files(store: Store, factors: KeyedFactors) -> set[Path]:
    return {
        store.fit_file(factor, fold)[0] for factor in factors.values() for fold in range(len(factor.keys))
    }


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
    spare: float = 0,
    sparing: bool = False,
) -> Built:
    """Computes and stores the raw scores that the store lacks.

    With `verify`, it reads every stored file and replaces the damaged ones. `spare` bytes must stay free.
    With `sparing`, a store that would be huge leaves some scores to be computed whenever they are needed.
    """
    missing = {name: missing_scores(store, factor, verify=verify) for name, factor in factors.items()}
    missing = {name: fits for name, fits in missing.items() if fits}
    costs = dict(zip(missing, workers.here.map(partial(cost_of, store), missing.values()), strict=True))
    unstored = make_room(store, costs, _size(needed_files(store, factors)), spare, sparing, progress)
    store.share_folds()
    missing = {name: fits for name, fits in missing.items() if name not in unstored}
    kept = {name: factor for name, factor in factors.items() if name not in unstored}

    # If tuning has one fit, all workers map it. If it has several, a task makes one and scores its shards.
    if store.folds.count_fits("tune") == 1:
        shared = [factors[name] for name in unstored]
        shared += [fit.factor for fits in missing.values() for fit in fits]
        list(workers.here.map(partial(store.share_fit, fold=0), shared))

    futures = []
    for name, fits in missing.items():
        factor = factors[name]
        # On one machine a slow model is fitted here, so that no two processes fit it or hold it.
        stays = factor.is_external if workers.remote else factor.is_costly
        executor = workers.here if stays else workers.anywhere
        futures += [executor.submit(_write_scores, store, task) for task in _tasks(store, fits)]
    if futures:
        with progress.bar("Building") as show:
            gather(futures, show)
    paths = needed_files(store, kept)
    if lost := sorted(path for path in paths if not path.exists()):
        raise TunerError(
            f"A worker wrote to another copy of the store {store.folder}: {lost[0].name} is not here. "
            "Mount the same folder at the same path on every machine, and run again."
        )
    _drop_spent_fits(store, kept, missing)
    return Built(list(missing), _size(paths | fit_files(store, factors)))


def _tasks(store: Store, fits: list[Missing]) -> list[list[Missing]]:
    """Divides one factor's work. A costly factor's is a single task, so that only one model is in memory."""
    if fits[0].factor.is_costly:
        return [fits]
    if store.folds.count_fits("tune") > 1:
        return [[Missing(factor, group)] for factor, shards in fits for group in by_fit(store, shards)]
    return [[Missing(factor, [shard])] for factor, shards in fits for shard in shards]


def _write_scores(store: Store, task: Sequence[Missing]) -> None:
    for factor, shards in task:
        fits_here = factor.is_costly or store.folds.count_fits("tune") > 1
        for group in by_fit(store, shards):
            for shard in group:
                variants = store.compute(factor, shard.fold, store.requests(shard))
                for file, rows in zip(store.shard_files(factor, shard), variants, strict=True):
                    if not is_sound(*file):
                        write_arrays(*file, rows._asdict())
            if fits_here:
                store.forget_fit(factor, group[0].fold)


def _drop_spent_fits(store: Store, factors: KeyedFactors, missing: dict[str, list[Missing]]) -> None:
    """Keeps a tuning fit only if a later phase or the new users will ask for it."""
    for name, whole in factors.items():
        for_new_users = whole.factor is not None and not whole.factor.needs_history()
        for factor in (whole, *(fit.factor for fit in missing.get(name, ()))):
            for fold in store.folds.numbers("tune"):
                keys = factor.keys[fold]
                if keys not in whole.keys[len(store.folds.tune) :] and not (
                    for_new_users and keys == whole.keys[fold]
                ):
                    store.drop_fit(factor, fold)


def _size(paths: set[Path]) -> int:
    return sum(path.stat().st_size for path in paths if path.exists())
