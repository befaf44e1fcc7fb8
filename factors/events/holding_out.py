"""The kinds of split: what each user would lose and have held out, if drawn."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from factors.data import Indices, Mask
from factors.errors import InputError
from factors.events.log import Log
from factors.events.moments import place_moment
from factors.events.options import SplitKind
from factors.events.rows import EVENTS_FILE, TEST_FILE, TUNE_FILE
from factors.events.windows import NEVER, Windows, choose_windows
from factors.runs import first_of_run, run_starts

LEAST_FORWARD_USERS = 50  # in each window, for forward to be the default


@dataclass(frozen=True)
class Cut:
    """One entry for each event of the log."""

    dropped: Mask  # from training
    held_out: Mask
    at: float | None = None  # in seconds, where the split names the time


@dataclass(frozen=True)
class Scheme:
    kind: SplitKind
    windows: Windows | None = None
    reason: str | None = None  # why the default isn't forward, for a log with a time order


def choose_scheme(log: Log) -> Scheme:
    split = log.options.split
    kind = split.kind or ("forward" if split.window or split.test_from is not None else None)
    if kind in ("forward", "last", "time") and log.times is None:
        raise InputError(
            f'split.kind = "{kind}" needs a time order, and {log.options.events.label} has no column "time". '
            'Set events.time, or events.ordered = true if the rows are in time order, or use kind = "random".'
        )
    if kind == "forward" and log.seconds is None:
        raise InputError(
            'split.kind = "forward" needs dates or epoch values, and these times only give an order. '
            'Use kind = "last", or kind = "time" with at.'
        )
    if kind:
        return Scheme(kind, choose_windows(log) if kind == "forward" else None)
    if log.times is None:
        return Scheme("random")
    if log.seconds is None:
        return Scheme("last", reason="the times are not dates or epoch values")
    if keys := sorted({"n", "min_items"} & split.model_fields_set):
        return Scheme("last", reason=f"split.{keys[0]} is set")
    if (windows := choose_windows(log)).known_users < LEAST_FORWARD_USERS:
        return Scheme("last", reason=f"a window would hold fewer than {LEAST_FORWARD_USERS} known users")
    return Scheme("forward", windows)


def cuts(log: Log, scheme: Scheme, ruling: Mask) -> tuple[Cut, Cut]:
    """For tuning and for testing: one cut twice, unless the test users' training events go further."""
    if windows := scheme.windows:
        tune, test = (
            _following(log, log.steps < window.first_step, log.steps < window.stop_step, ruling, window.start)
            for window in (windows.tune, windows.test)
        )
        return tune, test
    if log.options.split.tune:
        first, second, every = (log.parts <= part for part in (EVENTS_FILE, TUNE_FILE, TEST_FILE))
        return _following(log, first, second, ruling), _following(log, second, every, ruling)
    cut = {"last": _last, "random": _random, "time": _time, "given": _given}[scheme.kind](log, ruling)
    return cut, cut


def lots(ids: Sequence[str], seed: int, purpose: str) -> NDArray[np.uint64]:
    """A random number for each ID, which depends on no other ID and on no library's generator."""
    prefix = f"{purpose} {seed} "
    digests = b"".join(blake2b((prefix + text).encode(), digest_size=8).digest() for text in ids)
    return np.frombuffer(digests, dtype="<u8")


def _following(log: Log, before: Mask, until_end: Mask, ruling: Mask, at: float | None = None) -> Cut:
    """Holds out what comes next, as far as the events before it leave it a candidate."""
    wanted = until_end & ~before & log.targets & log.allowed[log.items]
    return Cut(~before, wanted & ~log.in_pair_with(before & ruling), at)


def _last(log: Log, ruling: Mask) -> Cut:
    holdable = _holdable(log, log.steps, ruling)
    rows = log.latest_rows(holdable)
    newest_first = log.users[rows].astype(np.int64) * len(log.steps) - log.steps[rows]
    chosen = _first_n(log, rows[np.argsort(newest_first)])
    start = np.full(len(log.user_ids), len(log.steps), dtype=np.int32)
    np.minimum.at(start, log.users[chosen], log.steps[chosen])
    dropped = log.steps >= start[log.users] + _evidence(log)
    return Cut(dropped, dropped & holdable)


def _random(log: Log, ruling: Mask) -> Cut:
    seed, holdable = log.options.split.seed, _holdable(log, log.steps, ruling)
    rows = log.latest_rows(holdable)
    users, items = log.users[rows], log.items[rows]
    lot = _scrambled(lots(log.user_ids, seed, "user")[users] ^ lots(log.item_ids, seed, "item")[items])
    held_out = np.zeros(len(log.users), dtype=bool)
    held_out[_first_n(log, rows[np.lexsort((lot, users))])] = True
    stays = _evidence(log) & (log.steps <= _earliest(log, log.steps, holdable))
    return Cut(log.in_pair_with(held_out) & ~stays, held_out)


def _time(log: Log, ruling: Mask) -> Cut:
    step, at = place_moment(log, log.options.split.at, "split.at")
    dropped = log.steps >= step
    return Cut(dropped, dropped & _holdable(log, log.steps, ruling), at)


def _given(log: Log, ruling: Mask) -> Cut:
    # The test file comes after the events file, whatever their times say.
    in_test_file = log.parts == TEST_FILE
    moments = np.where(in_test_file, log.steps, np.int32(-1))
    return Cut(in_test_file, in_test_file & _holdable(log, moments, ruling))


def _holdable(log: Log, moments: Indices, ruling: Mask) -> Mask:
    """The events at which an item may be held out: until it is ruled out, and at that very time."""
    return log.targets & log.allowed[log.items] & (moments <= _earliest(log, moments, ruling))


def _earliest(log: Log, moments: Indices, events: Mask) -> Indices:
    """For each event, the moment of its pair's first one among `events`."""
    firsts = np.flatnonzero(run_starts(log.pairs))
    return np.minimum.reduceat(np.where(events, moments, np.int32(NEVER)), firsts)[log.pairs]


def _evidence(log: Log) -> Mask:
    """The events that stay in training unless they are known to be later: the view before a purchase."""
    return ~log.ruling & ~log.targets & isinstance(log.options.split.exclude_seen, str)


def _first_n(log: Log, rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """Each user's first `split.n` of rows that are sorted by user."""
    place = np.arange(len(rows))
    return np.asarray(rows[place - first_of_run(place, run_starts(log.users[rows])) < log.options.split.n])


def _scrambled(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's last step, so that one user's order of items says nothing about another's."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
