"""Estimates the disk that a build needs, and chooses the scores to leave out of a very large store."""

import shutil
from collections.abc import Mapping, Sequence
from time import thread_time
from typing import NamedTuple

import numpy as np

from factors.errors import InputError
from tuner.execution.progress import Progress, in_bytes
from tuner.store.keyed import KeyedFactor
from tuner.store.store import Shard, Store

SAMPLE_REQUESTS = 64
DISK_MARGIN = 1.15  # for the error of an estimate from a sample
MOST_BYTES = 8e9  # of scores and temporary files: more would seldom stay in memory


class Missing(NamedTuple):
    """Scores that the store lacks."""

    factor: KeyedFactor  # narrowed to variants that share a fit
    shards: list[Shard]


class Cost(NamedTuple):
    """What it takes to store one factor's missing scores."""

    score_bytes: float
    fit_bytes: float
    seconds: float | None  # to compute the scores again; None if they must be stored


def cost_of(store: Store, fits: Sequence[Missing]) -> Cost:
    """Adds up the costs of one factor's fits."""
    score_bytes, fit_bytes, seconds = zip(*(_cost_of_fit(store, *fit) for fit in fits), strict=True)
    return Cost(sum(score_bytes), sum(fit_bytes), None if None in seconds else sum(seconds))


def _cost_of_fit(store: Store, factor: KeyedFactor, shards: Sequence[Shard]) -> Cost:
    """Estimates the cost of one fit's scores from a few requests of the last tuning fold."""
    n_requests, fold = sum(len(shard.in_fold) for shard in shards), store.folds.numbers("tune")[-1]
    if factor.factor and factor.factor.slow_to_fit:
        return Cost(4.0 * n_requests * len(store.folds.test[-1].train.allowed) * factor.n_variants, 0, None)
    sample = store.folds.all[fold].requests[:SAMPLE_REQUESTS]  # Tie order is as good as random.
    fitted, began, size = store.fitted(factor, fold), thread_time(), 0.0
    for rows in store.compute(factor, fold, sample):
        shared = not len(rows.items) and len(np.unique(rows.starts)) < len(sample) / 2
        size += sum(array.nbytes for array in rows) * (len(shards) if shared else n_requests / len(sample))
    seconds = (thread_time() - began) * n_requests / len(sample)
    if factor.is_costly or store.folds.count_fits("tune") > 1:  # No fit is kept, so the scores must be.
        return Cost(size, 0, None)
    is_new = not store.fit_file(factor, fold)[0].exists()
    fit_bytes = sum(array.nbytes for array in fitted.as_arrays().values()) * is_new
    # For the global scale, every worker reads all the tuning requests' scores.
    return Cost(size, fit_bytes, None if "global" in factor.options["scale"] else seconds)


def make_room(
    store: Store, costs: Mapping[str, Cost], stored: float, spare: float, sparing: bool, progress: Progress
) -> list[str]:
    """Returns the factors whose scores won't be stored, or raises an error if the disk is too small.

    `stored` is the bytes already in the store, and `spare` those to keep free for temporary files. Scores are
    left out only if `sparing`, starting with those that are quickest to compute for their size.
    """
    folder = next(path for path in (store.folder, *store.folder.parents) if path.exists())
    free = shutil.disk_usage(folder).free
    fixed = sum(cost.fit_bytes for cost in costs.values()) + (0 if store.has_folds() else store.folds_bytes())
    room = min(MOST_BYTES - stored, free / DISK_MARGIN - fixed) - spare
    sizes, unstored = {name: cost.score_bytes for name, cost in costs.items()}, []
    rates = {
        name: c.seconds / c.score_bytes for name, c in costs.items() if sparing and c.seconds is not None
    }
    for name in sorted(rates, key=rates.__getitem__):
        if sum(sizes.values()) > room:
            unstored.append(name)
            del sizes[name]

    total = fixed + sum(sizes.values())
    if (total + spare) * DISK_MARGIN > free:
        largest = max(costs, key=lambda name: costs[name].score_bytes, default=None)
        lists = f'the lists of "{largest}"' if largest else "the factors' lists"
        raise InputError(
            f"The store needs about {in_bytes(total + spare)}, and {store.folder} has {in_bytes(free)} free. "
            f"Lower split.tune_users, shorten {lists}, run `tuner clean`, or choose another disk with --dir."
        )
    if total:
        progress.say(f"The store will grow by about {in_bytes(total)}, in {store.folder}.")
    if unstored:
        progress.say(
            f"To save {in_bytes(sum(costs[name].score_bytes for name in unstored))} of disk, the scores of "
            f"{', '.join(sorted(unstored))} are computed when they are needed. `tuner build` stores them."
        )
    return unstored
