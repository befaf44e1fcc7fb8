"""Tries a fit on a few requests, to learn how much time and disk its scores will take."""

from time import thread_time
from typing import NamedTuple

import numpy as np

from factors.fingerprint import fingerprint
from tuner.ranking.rows import Rows
from tuner.store.keyed import KeyedFactor
from tuner.store.store import Store

SAMPLE_REQUESTS = 64


class Timing(NamedTuple):
    """The seconds of one core that a variant group takes."""

    fitting: float  # on one fold's training events
    scoring: float  # for one request


class Sample(NamedTuple):
    """What one variant group gave for the first requests of a fold."""

    variants: list[Rows]
    timing: Timing
    fit_bytes: int  # in the store

    def score_bytes(self, n_requests: int, n_shards: int) -> float:
        """The size of the group's scores for so many requests. A shared row is stored once in each shard."""
        size = 0.0
        for rows in self.variants:
            n_sampled = len(rows.starts)
            is_shared = not len(rows.items) and len(np.unique(rows.starts)) <= n_sampled / 2
            size += sum(array.nbytes for array in rows) * (n_shards if is_shared else n_requests / n_sampled)
        return size


def take_sample(store: Store, group: KeyedFactor, fold: int) -> Sample:
    """Fits the group, shares the fit unless it is costly, and scores the fold's first requests."""
    requests = store.folds.all[fold].requests
    requests = requests[: min(SAMPLE_REQUESTS, requests.block_size)]  # Tie order is as good as random.
    path = store.fit_file(group, fold)[0]
    earlier = recall_timing(store, group) if path.exists() else None
    began = thread_time()
    store.share_fit(group, fold)
    store.fitted(group, fold)
    fitting = earlier.fitting if earlier else thread_time() - began
    store.compute(group, fold, requests[:2])  # This loads the compiled code.
    began = thread_time()
    variants = store.compute(group, fold, requests)
    timing = Timing(fitting, (thread_time() - began) / len(requests))
    store.remember(_timing_name(group), np.array(timing))
    return Sample(variants, timing, path.stat().st_size if path.exists() else 0)


def recall_timing(store: Store, group: KeyedFactor) -> Timing | None:
    """The timing of the group's last sample, which an earlier command may have taken."""
    kept = store.recall(_timing_name(group))
    return None if kept is None else Timing(*kept.tolist())


def _timing_name(group: KeyedFactor) -> str:
    return f"timing-{fingerprint(group.keys)}"
