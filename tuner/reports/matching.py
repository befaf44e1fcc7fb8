"""Notices new events that hardly match the known users or items, as after a change in the form of IDs.

Some logs are mostly of new visitors or new articles, so new events are held against the period before them.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from factors.data import Indices
from factors.events.log import Log
from factors.events.moments import as_date

HARDLY = 0.1  # of the usual share of matches
COLLAPSE = 1 / 3  # of the usual share and number, below which chance must not be able to lift them
LATEST_PART = 1 / 8  # of the period; a fault that began lately would be diluted in the whole
STEADY_SHARE = 0.5  # Where fewer events usually match, the latest part alone varies too much to be judged.


class _Matches(NamedTuple):
    """The events of a period whose user, or whose item, was known at an earlier cut."""

    events: int
    share: float
    low: float  # the share's 95% interval
    high: float


def mismatch(log: Log, since: float) -> str | None:
    """Says what is wrong with the events from `since` on, if anything. It is in seconds since 1970."""
    assert log.seconds is not None and log.period is not None
    first, last = log.period
    # The period of comparison has the same length, and needs a past of its own.
    length = min(last + 1 - since, (since - first) / 2)
    for noun, ids in (("users", log.users), ("items", log.items)):
        for delay, least_usual in ((0, 0), (length * (1 - LATEST_PART), STEADY_SHARE)):
            usual, new = (
                _matches(log, ids, cut, cut + delay, cut + length) for cut in (since - length, since)
            )
            if usual and new and usual.share >= least_usual and _has_collapsed(new, usual):
                return (
                    f"{new.share:.0%} of the events from {as_date(since + int(delay))} on are of known "
                    f"{noun}, where {usual.share:.0%} is usual. Check whether the {noun}' IDs have changed"
                )
    return None


def _has_collapsed(new: _Matches, usual: _Matches) -> bool:
    """A rush of newcomers lowers the share of matches too, but not their number."""
    is_significant = new.high < COLLAPSE * usual.low
    return is_significant and new.share < HARDLY * usual.share and new.events < COLLAPSE * usual.events


def _matches(log: Log, ids: Indices, cut: float, start: float, end: float) -> _Matches | None:
    """`ids` has each event's user or item. Returns None if there is no event from `start` until `end`."""
    assert log.seconds is not None
    cut_step, first_step, stop_step = log.seconds.searchsorted([cut, start, end]).tolist()
    inside = (first_step <= log.steps) & (log.steps < stop_step)
    if not inside.any():
        return None
    is_known = np.zeros(int(ids.max()) + 1, dtype=bool)
    is_known[ids[log.steps < cut_step]] = True
    matching = is_known[ids[inside]]
    # This is Clopper and Pearson's interval. One user's or one item's events count as a single draw.
    draws = min(len(np.unique(log.users[inside])), len(np.unique(ids[inside])))
    hits, misses = draws * matching.mean(), draws * (1 - matching.mean())
    low = betaincinv(hits, misses + 1, 0.025) if hits else 0.0
    high = betaincinv(hits + 1, misses, 0.975) if misses else 1.0
    return _Matches(int(matching.sum()), float(matching.mean()), float(low), float(high))
