"""Builds one shard's scores before the others, to learn how much time and disk they will all take."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from factors.fingerprint import fingerprint
from tuner.execution.timing import timed
from tuner.store.arrayfile import is_sound, write_arrays
from tuner.store.keyed import KeyedFactor
from tuner.store.store import Shard, Store

LEAST_FITS_TO_WARM_UP = 3


class Timing(NamedTuple):
    """The seconds of one core that a variant group takes."""

    fitting: float = 0  # on one fold's training events
    scoring: float = 0  # for one request


def sample_shard(store: Store) -> Shard:
    """The first shard of the latest tuning fold that has a full one. Tie order is as good as random."""
    firsts = [shard for shard in store.shards("tune") if not shard.in_fold.start]
    return max(firsts, key=lambda shard: (len(shard.in_fold), shard.fold))


def build_sample(store: Store, group: KeyedFactor, missing: Sequence[Shard]) -> None:
    """Fits the group, stores the sample shard's scores, and keeps the timing of both."""
    shard, fits = sample_shard(store), store.folds.fits
    other_folds = sorted({fits[other.fold] for other in missing} - {fits[shard.fold]})
    if len(other_folds) >= LEAST_FITS_TO_WARM_UP and not group.is_costly:
        # A first fit also imports its code, which must not be counted for every window.
        store.share_fit(group, other_folds[-1])
    was_fitted = store.fit_file(group, shard.fold)[0].exists()
    _, fitting = timed(lambda: (store.fitted if group.is_costly else store.share_fit)(group, shard.fold))
    store.compute(group, shard.fold, store.requests(shard)[:2])  # Scoring has its imports too.
    _, scoring = timed(lambda: write_scores(store, group, [shard]))
    timing = Timing(timing_of(store, group).fitting if was_fitted else fitting, scoring / len(shard.in_fold))
    store.remember(_timing_name(group), np.array(timing))
    if group.is_costly:  # Its fit is not kept, so this is the time to use it.
        write_scores(store, group, [s for s in missing if s != shard and fits[s.fold] == fits[shard.fold]])


def write_scores(store: Store, group: KeyedFactor, shards: Sequence[Shard]) -> None:
    for shard in shards:
        variants = store.compute(group, shard.fold, store.requests(shard))
        for file, rows in zip(store.shard_files(group, shard), variants, strict=True):
            if not is_sound(*file):
                write_arrays(*file, rows._asdict())


def timing_of(store: Store, group: KeyedFactor) -> Timing:
    """The timing of the group's sample, which an earlier command may have built. It is 0 if none has."""
    kept = store.recall(_timing_name(group))
    return Timing() if kept is None else Timing(*kept.tolist())


def _timing_name(group: KeyedFactor) -> str:
    return f"timing-{fingerprint(group.keys)}"
