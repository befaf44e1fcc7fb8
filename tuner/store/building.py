"""Fills the store. A shard is published by a rename, so no reader ever sees a part of one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from pathlib import Path

from factors.data import HoldoutName
from factors.errors import TunerError
from tuner.execution.progress import Progress
from tuner.execution.workers import Workers, gather
from tuner.store.arrayfile import is_sound, write_arrays
from tuner.store.keyed import KeyedFactor, KeyedFactors
from tuner.store.room import cost_of, make_room
from tuner.store.store import Shard, Store


@dataclass(frozen=True)
class Built:
    built: list[str]  # the factors that had to be computed
    size: int  # of all the study's scores and fits, in bytes


def needed_shards(store: Store, factor: KeyedFactor) -> list[Shard]:
    """Test users are scored only for the winners, so most factors compute theirs on demand."""
    holdouts: list[HoldoutName] = ["tune", "test"] if factor.fitted_once else ["tune"]
    return [(holdout, shard) for holdout in holdouts for shard in store.shards(holdout)]


def needed_files(store: Store, factors: KeyedFactors) -> set[Path]:
    shards = [(factor, shard) for factor in factors.values() for shard in needed_shards(store, factor)]
    return {path for factor, shard in shards for path, _ in store.shard_files(factor, *shard)}


def fit_files(store: Store, factors: KeyedFactors) -> set[Path]:
    return {store.fit_file(factor, holdout)[0] for factor in factors.values() for holdout in ("tune", "test")}


def missing_shards(store: Store, factor: KeyedFactor, *, verify: bool) -> list[Shard]:
    return [
        shard
        for shard in needed_shards(store, factor)
        if not all(
            is_sound(*file) if verify else file[0].exists() for file in store.shard_files(factor, *shard)
        )
    ]


def missing_fits(store: Store, factor: KeyedFactor, *, verify: bool) -> list[KeyedFactor]:
    """The factor narrowed to the variants whose scores are not all stored, with one entry for each fit."""
    wanted = {
        position
        for shard in needed_shards(store, factor)
        for position, file in enumerate(store.shard_files(factor, *shard))
        if not (is_sound(*file) if verify else file[0].exists())
    }
    return factor.by_fit(wanted) if wanted else []


def for_workers(store: Store, factors: KeyedFactors, holdout: HoldoutName) -> KeyedFactors:
    """Without the definitions of those whose scores are stored, so that no worker fits them again."""

    def is_stored(factor: KeyedFactor) -> bool:
        return (holdout == "tune" or factor.fitted_once) and not missing_shards(store, factor, verify=False)

    return {name: factor.from_store() if is_stored(factor) else factor for name, factor in factors.items()}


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
    """With `verify`, reads every stored file and replaces the damaged ones. `spare` bytes must stay free.

    With `sparing`, a store that would be huge leaves some scores to be computed whenever they are needed.
    """
    fits = [(name, fit) for name in factors for fit in missing_fits(store, factors[name], verify=verify)]
    missing: dict[str, list[tuple[KeyedFactor, list[Shard]]]] = {}
    for name, fit in fits:
        missing.setdefault(name, []).append((fit, missing_shards(store, fit, verify=verify)))
    costs = workers.here.map(partial(cost_of, store), missing.values())
    stored = _size(needed_files(store, factors))
    unstored = make_room(store, dict(zip(missing, costs, strict=True)), stored, spare, sparing, progress)
    store.share_split()

    # A factor that is left unstored is scored as a whole whenever it is needed.
    shared = [fit for name, fit in fits if name not in unstored] + [factors[name] for name in unstored]
    list(workers.here.map(store.share_fit, shared, repeat("tune")))
    missing = {name: work for name, work in missing.items() if name not in unstored}
    kept = {name: factor for name, factor in factors.items() if name not in unstored}

    futures = []
    for name, work in missing.items():
        factor = factors[name]
        # On one machine a slow model is fitted here, so that no two processes fit it or hold it.
        stays = factor.is_external if workers.remote else factor.fitted_once
        executor = workers.here if stays else workers.anywhere
        tasks = [work] if factor.fitted_once else [[(fit, [s])] for fit, shards in work for s in shards]
        futures += [executor.submit(_write_fits, store, task) for task in tasks]
    if futures:
        with progress.bar("Building") as show:
            gather(futures, show)
    paths = needed_files(store, kept)
    if lost := sorted(path for path in paths if not path.exists()):
        raise TunerError(
            f"A worker wrote to another copy of the store {store.folder}: {lost[0].name} is not here. "
            "Mount the same folder at the same path on every machine, and run again."
        )
    for name, fit in fits:
        if fit.keys != factors[name].keys:  # nothing else asks for this fit of only some variants
            store.drop_fit(fit, "tune")
    for factor in kept.values():
        # The test users get another fit, and this one has done its work, unless new users need it.
        if factor.keys != factor.test_keys and factor.factor and factor.factor.needs_history():
            store.drop_fit(factor, "tune")
    return Built(list(missing), _size(paths | fit_files(store, factors)))


def _size(paths: set[Path]) -> int:
    return sum(path.stat().st_size for path in paths if path.exists())


def _write_fits(store: Store, work: Sequence[tuple[KeyedFactor, Sequence[Shard]]]) -> None:
    """Takes the fits in turn, so that only one slow model is in memory."""
    for fit, shards in work:
        _write_shards(store, fit, shards)


def _write_shards(store: Store, factor: KeyedFactor, shards: Sequence[Shard]) -> None:
    for holdout, shard in shards:
        if factor.fitted_once and factor.keys_for(holdout) != factor.keys:
            store.forget_fit(factor, "tune")  # two may not fit in memory
        variants = store.compute(factor, holdout, store.shard(holdout, shard).users)
        for file, rows in zip(store.shard_files(factor, holdout, shard), variants, strict=True):
            if not is_sound(*file):
                write_arrays(*file, rows._asdict())
    if factor.fitted_once:
        store.forget_fit(factor, shards[-1][0])
