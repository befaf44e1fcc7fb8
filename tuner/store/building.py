"""Fills the store. A shard is published by a rename, so no reader ever sees a part of one."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from pathlib import Path

import numpy as np

from factors.data import HoldoutName
from factors.errors import InputError, TunerError
from tuner.execution.progress import Progress, in_bytes
from tuner.execution.workers import Workers, gather
from tuner.store.arrayfile import is_sound, write_arrays
from tuner.store.keyed import KeyedFactor, KeyedFactors
from tuner.store.store import Store

SAMPLE_USERS = 64
DISK_MARGIN = 1.15  # for the error of an estimate from a sample

Shard = tuple[HoldoutName, int]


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


def build(
    store: Store,
    factors: KeyedFactors,
    workers: Workers,
    progress: Progress,
    *,
    verify: bool,
    spare: float = 0,
) -> Built:
    """With `verify`, reads every stored file and replaces the damaged ones. `spare` bytes must stay free."""
    missing = {name: missing_shards(store, factor, verify=verify) for name, factor in factors.items()}
    missing = {name: shards for name, shards in missing.items() if shards}
    if missing:
        sizes = workers.here.map(partial(_estimate, store), map(factors.get, missing), missing.values())
        _require_room(store, dict(zip(missing, sizes, strict=True)), spare, progress)
    store.share_split()

    list(workers.here.map(store.share_fit, map(factors.get, missing), repeat("tune")))

    futures = []
    for name, shards in missing.items():
        factor = factors[name]
        # On one machine a slow model is fitted here, so that no two processes fit it or hold it.
        stays = factor.is_external if workers.remote else factor.fitted_once
        executor = workers.here if stays else workers.anywhere
        tasks = [shards] if factor.fitted_once else [[shard] for shard in shards]
        futures += [executor.submit(_write_shards, store, factor, task) for task in tasks]
    if futures:
        with progress.bar("Building") as show:
            gather(futures, show)
    paths = needed_files(store, factors)
    if lost := sorted(path for path in paths if not path.exists()):
        raise TunerError(
            f"A worker wrote to another copy of the store {store.folder}: {lost[0].name} is not here. "
            "Mount the same folder at the same path on every machine, and run again."
        )
    for factor in factors.values():
        if factor.keys != factor.test_keys:  # the test users get another fit, and this one has done its work
            store.drop_fit(factor, "tune")
    paths |= {path for path in fit_files(store, factors) if path.exists()}
    return Built(list(missing), sum(path.stat().st_size for path in paths))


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


def _estimate(store: Store, factor: KeyedFactor, shards: Sequence[Shard]) -> float:
    n_users = sum(len(store.shard(*shard).users) for shard in shards)
    if factor.factor and factor.factor.slow_to_fit:
        return 4.0 * n_users * len(store.split.test.train.allowed) * len(factor.keys)
    sample = store.split.tune.users[:SAMPLE_USERS].copy()  # tie order is as good as random
    size = 0.0
    for rows in store.compute(factor, "tune", sample):
        shared = not len(rows.items) and len(np.unique(rows.starts)) < len(sample) / 2
        size += sum(array.nbytes for array in rows) * (len(shards) if shared else n_users / len(sample))
    if not factor.fitted_once:
        size += sum(array.nbytes for array in store.fitted(factor, "tune").as_arrays().values())
    return size


def _require_room(store: Store, sizes: dict[str, float], spare: float, progress: Progress) -> None:
    total = sum(sizes.values()) + (0 if store.has_split() else store.split_bytes())
    free = shutil.disk_usage(
        next(path for path in (store.folder, *store.folder.parents) if path.exists())
    ).free
    if (total + spare) * DISK_MARGIN > free:
        largest = max(sizes, key=sizes.__getitem__)
        raise InputError(
            f"The store needs about {in_bytes(total + spare)}, and {store.folder} has {in_bytes(free)} free. "
            f'Lower split.tune_users, shorten the lists of "{largest}" ({in_bytes(sizes[largest])}), '
            "run `tuner clean`, or choose another disk with --dir."
        )
    progress.say(f"The store will grow by about {in_bytes(total)}, in {store.folder}.")
