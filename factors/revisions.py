"""Notices that a kind now gives other scores, so that its stored scores and trials are not used again."""

from collections.abc import Iterator
from dataclasses import astuple

import numpy as np
from scipy.sparse import csr_array

from factors.data import Indices, Mask, Training
from factors.factor import Factor, ListScores, SharedRows
from factors.fingerprint import fingerprint
from factors.fitting import FittedFactor, is_plain_array, variant_groups

SAMPLED_USERS = 32


def revisions_of(factor: Factor, train: Training) -> list[list[object]]:
    """What each variant's key holds in order to stand for the kind's code.

    That is the class's own `revision`, of which the first adds nothing. A class without one is fitted now,
    and is known by its fitted arrays and by its scores for a sample of users. That also covers whatever
    files, libraries and constants its code reads.
    """
    n_variants = len(factor.variants())
    if "revision" in vars(type(factor)):
        return [[factor.revision] if factor.revision > 1 else [] for _ in range(n_variants)]
    sample = train.histories.of(sampled_users(train))
    digests: dict[int, str] = {}
    for group in variant_groups(factor):
        fitted = FittedFactor.fit(group.factor, train)
        (arrays,) = fitted.fits
        of_fit = fingerprint(*(part for name in sorted(arrays) for part in (name, *_contents(arrays[name]))))
        for position, block in zip(group.positions, fitted.score(sample), strict=True):
            digests[position] = fingerprint(of_fit, *_contents(block))
    return [[getattr(factor, "revision", 1), digests[position]] for position in range(n_variants)]


def sampled_users(train: Training, among: Mask | bool = True) -> Indices:
    """Some users who have events. Users are in the order of a digest, so the first are a random sample."""
    has_events = np.diff(train.histories.starts) > 0
    return np.flatnonzero(has_events & among)[:SAMPLED_USERS].astype(np.int32)


def _contents(value: object) -> Iterator[object]:
    """The arrays that a fitted value or a block of scores is made of. Other objects yield nothing."""
    if isinstance(value, csr_array):
        ordered = value if value.has_sorted_indices else value.sorted_indices()
        yield from (ordered.shape, ordered.indptr, ordered.indices, ordered.data)
    elif isinstance(value, SharedRows | ListScores):
        yield from astuple(value)
    elif is_plain_array(value):
        array = np.asarray(value)
        yield array.astype(np.int64) if array.dtype.kind in "mM" else array  # dates have no buffer to hash
