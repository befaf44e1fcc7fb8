"""The ways of splitting a log. Each gives cuts, which say what is hidden from training and what is asked."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from factors.data import Indices, Mask
from factors.errors import InputError
from factors.events.log import Log
from factors.events.options import SplitKind
from factors.events.rows import EVENTS_FILE, TEST_FILE, TUNE_FILE
from factors.events.windows import NEVER, Windows, choose_windows
from factors.runs import first_of_run, run_starts

LEAST_FORWARD_USERS = 50  # in each window, for forward to be the default


@dataclass(frozen=True)
class Cut:
    """Divides the log for every user, as if all were drawn. A mask has an entry for each event."""

    hidden: Mask  # from training
    held_out: Mask  # the hidden events that are to be predicted
    at: float | None = None  # in seconds since 1970, if the cut is at a known time


@dataclass(frozen=True)
class SplitMethod:
    """How a log is split, with the study's defaults settled."""

    kind: SplitKind
    windows: Windows | None = None
    reason: str | None = None  # why the default isn't forward, for a log with a time order

    @property
    def hides_from_everyone(self) -> bool:
        """Whether even the users who are not drawn lose their events after the cut."""
        return self.kind not in ("last", "random")


def choose_method(log: Log) -> SplitMethod:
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
        return SplitMethod(kind, choose_windows(log) if kind == "forward" else None)
    if log.times is None:
        return SplitMethod("random")
    if log.seconds is None:
        return SplitMethod("last", reason="the times are not dates or epoch values")
    if keys := sorted({"n", "min_items"} & split.model_fields_set):
        return SplitMethod("last", reason=f"split.{keys[0]} is set")
    if (windows := choose_windows(log)).known_users < LEAST_FORWARD_USERS:
        return SplitMethod("last", reason=f"a window would hold fewer than {LEAST_FORWARD_USERS} known users")
    return SplitMethod("forward", windows)


def make_cuts(log: Log, method: SplitMethod, excluding: Mask) -> tuple[list[Cut], list[Cut]]:
    """The cuts for tuning, and those for testing. If there are none for testing, one cut serves both.

    `excluding` marks the events that rule their item out for the user from then on.
    """
    if windows := method.windows:
        tune, test = (
            _following(log, log.steps < w.first_step, log.steps < w.stop_step, excluding, w.start)
            for w in (windows.tune, windows.test)
        )
        return [tune], [test]
    if log.options.split.tune:
        first, second, every = (log.parts <= part for part in (EVENTS_FILE, TUNE_FILE, TEST_FILE))
        return [_following(log, first, second, excluding)], [_following(log, second, every, excluding)]
    make_cut = {"last": _last, "random": _random, "time": _time, "given": _given}[method.kind]
    return [make_cut(log, excluding)], []


def random_keys(ids: Sequence[str], seed: int, purpose: str) -> NDArray[np.uint64]:
    """A random number for each ID, which depends on no other ID and on no library's generator."""
    prefix = f"{purpose} {seed} "
    digests = b"".join(blake2b((prefix + text).encode(), digest_size=8).digest() for text in ids)
    return np.frombuffer(digests, dtype="<u8")


def _following(log: Log, before: Mask, until_end: Mask, excluding: Mask, at: float | None = None) -> Cut:
    """Holds out the events between two points, unless an earlier event has ruled their item out."""
    wanted = until_end & ~before & log.targets & log.allowed[log.items]
    return Cut(~before, wanted & ~log.in_pair_with(before & excluding), at)


def _last(log: Log, excluding: Mask) -> Cut:
    """Holds out each user's last `split.n` items."""
    holdable = _holdable(log, log.steps, excluding)
    rows = log.latest_rows(holdable)
    newest_first = log.users[rows].astype(np.int64) * len(log.steps) - log.steps[rows]
    chosen = _first_n(log, rows[np.argsort(newest_first)])
    start = np.full(len(log.user_ids), len(log.steps), dtype=np.int32)
    np.minimum.at(start, log.users[chosen], log.steps[chosen])
    hidden = log.steps >= start[log.users] + _precedes_choice(log)
    return Cut(hidden, hidden & holdable)


def _random(log: Log, excluding: Mask) -> Cut:
    """Holds out `split.n` of each user's items at random."""
    seed, holdable = log.options.split.seed, _holdable(log, log.steps, excluding)
    rows = log.latest_rows(holdable)
    users, items = log.users[rows], log.items[rows]
    keys = _scrambled(
        random_keys(log.user_ids, seed, "user")[users] ^ random_keys(log.item_ids, seed, "item")[items]
    )
    held_out = np.zeros(len(log.users), dtype=bool)
    held_out[_first_n(log, rows[np.lexsort((keys, users))])] = True
    stays = _precedes_choice(log) & (log.steps <= _earliest(log, log.steps, holdable))
    return Cut(log.in_pair_with(held_out) & ~stays, held_out)


def _time(log: Log, excluding: Mask) -> Cut:
    """Holds out everything from `split.at` on."""
    step, at = log.place_moment(log.options.split.at, "split.at")
    hidden = log.steps >= step
    return Cut(hidden, hidden & _holdable(log, log.steps, excluding), at)


def _given(log: Log, excluding: Mask) -> Cut:
    """Holds out the test file, which counts as later than the events file whatever their times say."""
    in_test_file = log.parts == TEST_FILE
    moments = np.where(in_test_file, log.steps, np.int32(-1))
    return Cut(in_test_file, in_test_file & _holdable(log, moments, excluding))


def _holdable(log: Log, moments: Indices, excluding: Mask) -> Mask:
    """Marks the events that may be held out: those up to the moment at which their item is ruled out."""
    return log.targets & log.allowed[log.items] & (moments <= _earliest(log, moments, excluding))


def _earliest(log: Log, moments: Indices, events: Mask) -> Indices:
    """For each event, the moment of its pair's first one among `events`."""
    firsts = np.flatnonzero(run_starts(log.pairs))
    return np.minimum.reduceat(np.where(events, moments, np.int32(NEVER)), firsts)[log.pairs]


def _precedes_choice(log: Log) -> Mask:
    """Marks events such as the view before a purchase. They stay in training unless known to be later."""
    return ~log.excluding & ~log.targets & isinstance(log.options.split.exclude_seen, str)


def _first_n(log: Log, rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """Each user's first `split.n` of rows that are sorted by user."""
    place = np.arange(len(rows))
    return np.asarray(rows[place - first_of_run(place, run_starts(log.users[rows])) < log.options.split.n])


def _scrambled(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's last step, so that one user's order of items says nothing about another's."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
