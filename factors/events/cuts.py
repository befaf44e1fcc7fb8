"""The ways of splitting a log. Each gives cuts, which say what is hidden from training and what is asked."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from factors.data import Indices, Mask
from factors.errors import InputError
from factors.events.draws import random_keys, scrambled
from factors.events.log import Log
from factors.events.options import SplitKind
from factors.events.requests import PREDICTIONS
from factors.events.rows import TEST_FILE, TUNE_FILE
from factors.events.windows import Windows, choose_windows
from factors.runs import first_of_run, run_starts

LEAST_FORWARD_REQUESTS = 50  # in each window, for forward to be the default
HELD_OUT_USERS = 0.1  # Under the kind "users", this share tunes, and as many test.


@dataclass(frozen=True)
class Cut:
    """Divides the log for every user, as if all were drawn. A mask has an entry for each event."""

    hidden: Mask  # from training
    held_out: Mask  # the hidden events that are to be predicted
    at: float | None = None  # in seconds since 1970, if half-lives count back from the cut
    start: float | None = None  # of the window that follows it, under the forward split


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
    if split.predict != "window":
        _require_requests(log)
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
    otherwise: SplitKind = "last" if split.predict == "window" else "users"
    if log.times is None:
        return SplitMethod("random" if otherwise == "last" else otherwise)
    if log.seconds is None:
        return SplitMethod(otherwise, reason="the times are not dates or epoch values")
    if otherwise == "last" and (keys := sorted({"n", "min_items"} & split.model_fields_set)):
        return SplitMethod("last", reason=f"split.{keys[0]} is set")
    if (windows := choose_windows(log)).requests < LEAST_FORWARD_REQUESTS:
        noun = "known users" if split.predict == "window" else "requests"
        return SplitMethod(
            otherwise, reason=f"a window would hold fewer than {LEAST_FORWARD_REQUESTS} {noun}"
        )
    return SplitMethod("forward", windows)


def _require_requests(log: Log) -> None:
    """Refuses a log that has nothing of the sort that the study predicts."""
    label, user = log.options.events.label, log.options.events.user
    if log.options.split.predict == "together":
        if log.count_for_users(run_starts(log.pairs)).max() < 2:
            raise InputError(
                'split.predict = "together" needs orders or visits with several items, and every '
                f'"{user}" in {label} has only one. Set events.user to the column that groups items, such as '
                "the order's number."
            )
    elif log.times is None:
        raise InputError(
            f'split.predict = "next" needs a time order, and {label} has no column "time". Set events.time, '
            'or events.ordered = true if the rows are in time order, or use predict = "together".'
        )
    elif not log.has_sequences:
        raise InputError(
            f'split.predict = "next" needs a time order, and each "{user}" in {label} has all its events at '
            'one time. If those are orders, use predict = "together". Otherwise check events.user and '
            "events.time."
        )


def make_cuts(log: Log, method: SplitMethod, excluding: Mask) -> tuple[list[Cut], list[Cut]]:
    """The cuts for tuning, and those for testing. If there are none for testing, one cut serves both.

    `excluding` marks the events that rule their item out for the user from then on.
    """
    split = log.options.split
    prediction = PREDICTIONS[split.predict]

    def cut(hidden: Mask, in_window: Mask, start: float | None = None) -> Cut:
        # A served model counts a live history's time back from its last training event, so these do too.
        at = start if split.predict == "window" else None
        return Cut(hidden, prediction.held_out(log, hidden, hidden & in_window, excluding), at, start)

    if windows := method.windows:
        tune, test = (
            [cut(log.steps >= w.first_step, log.steps < w.stop_step, w.start) for w in of_phase]
            for of_phase in (windows.tune, windows.test)
        )
        return tune, test
    if split.tune:
        in_tune_file, in_test_file = log.parts == TUNE_FILE, log.parts == TEST_FILE
        return [cut(in_tune_file | in_test_file, in_tune_file)], [cut(in_test_file, in_test_file)]
    if method.kind == "users":
        tuning, testing = (users[log.users] for users in _last_users(log))
        return [cut(tuning | testing, tuning)], [cut(testing, testing)]
    one = {"last": _last, "random": _random, "time": _time, "given": _given}[method.kind](log, excluding)
    if split.predict == "window":
        return [one], []
    # Half of the users tune, and all of a user's requests are on the same side.
    tuning = (random_keys(log.user_ids, split.seed, "half") % 2 == 0)[log.users]
    return [cut(one.hidden, tuning)], [cut(one.hidden, ~tuning)]


def _last_users(log: Log) -> tuple[Mask, Mask]:
    """Marks the users who tune and those who test: those who begin last, and among equals a random choice."""
    first_steps = np.minimum.reduceat(log.steps, np.flatnonzero(run_starts(log.users)))
    order = np.lexsort((random_keys(log.user_ids, log.options.split.seed, "last"), first_steps))
    from_the_end = np.argsort(order[::-1])
    count = max(1, round(HELD_OUT_USERS * len(order)))
    return (count <= from_the_end) & (from_the_end < 2 * count), from_the_end < count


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
    keys = scrambled(
        random_keys(log.user_ids, seed, "user")[users] ^ random_keys(log.item_ids, seed, "item")[items]
    )
    held_out = np.zeros(len(log.users), dtype=bool)
    held_out[_first_n(log, rows[np.lexsort((keys, users))])] = True
    stays = _precedes_choice(log) & (log.steps <= log.earliest_in_pair(log.steps, holdable))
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
    return log.may_be_held_out & (moments <= log.earliest_in_pair(moments, excluding))


def _precedes_choice(log: Log) -> Mask:
    """Marks events such as the view before a purchase. They stay in training unless known to be later."""
    return ~log.excluding & ~log.targets & isinstance(log.options.split.exclude_seen, str)


def _first_n(log: Log, rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """Each user's first `split.n` of rows that are sorted by user."""
    place = np.arange(len(rows))
    return np.asarray(rows[place - first_of_run(place, run_starts(log.users[rows])) < log.options.split.n])
