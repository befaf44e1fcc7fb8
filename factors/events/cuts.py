"""The ways of splitting a log. Each gives cuts, which hide some events from training and hold some out.

A mask has shape (events,) unless it is said to mark users. A step is a time's rank among the log's times.
"""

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
    """Divides every user's events. Which users or requests are evaluated is decided later, by a draw."""

    hidden: Mask  # the events that are kept out of training
    held_out: Mask  # the hidden events that are to be predicted
    # These two are in seconds since 1970.
    at: float | None = None  # the time that half-lives count back from; None for the last training event
    start: float | None = None  # when the cut's window begins; None unless the split is forward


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
    """Returns the kind of split that the study names, or else the default for this log."""
    split = log.options.split
    kind = split.kind or ("forward" if split.window or split.test_from is not None else None)
    if split.predict != "window":
        _require_requests(log)
    if (split.window or split.test_from is not None) and log.seconds is None:
        key = "window" if split.window else "test_from"
        raise InputError(
            f"split.{key} needs dates or epoch values, and {log.options.events.label} has none. "
            f"Name their column with events.time, or do without split.{key}."
        )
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
    return _default_method(log)


def _default_method(log: Log) -> SplitMethod:
    """Returns the forward split where the log allows it, and otherwise the next best kind."""
    split = log.options.split
    if log.times is None:
        return SplitMethod("random" if split.predict == "window" else "users")
    fallback: SplitKind = "last" if split.predict == "window" else "users"
    if log.seconds is None:
        return SplitMethod(fallback, reason="the times are not dates or epoch values")
    if fallback == "last" and (keys := sorted({"n", "min_items"} & split.model_fields_set)):
        return SplitMethod("last", reason=f"split.{keys[0]} is set")
    if (windows := choose_windows(log)).requests < LEAST_FORWARD_REQUESTS:
        noun = "known users" if split.predict == "window" else "requests"
        return SplitMethod(fallback, reason=f"a window would hold fewer than {LEAST_FORWARD_REQUESTS} {noun}")
    return SplitMethod("forward", windows)


def _require_requests(log: Log) -> None:
    """Refuses a log that has nothing of the sort that the study predicts."""
    label, user = log.options.events.label, log.options.events.user
    if log.options.split.predict == "together":
        if log.count_for_users(log.starts_pair).max() < 2:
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
    """Returns the cuts for tuning and those for testing. If there are none for testing, one serves both.

    `excluding` marks the events that rule their item out for the user from then on.
    """
    split = log.options.split
    prediction = PREDICTIONS[split.predict]

    def cut(hidden: Mask, in_window: Mask, start: float | None = None) -> Cut:
        # Requests that bring their own history count time back from the last training event, as in serving.
        at = start if split.predict == "window" else None
        return Cut(hidden, prediction.held_out(log, hidden, hidden & in_window, excluding), at, start)

    if windows := method.windows:
        tune, test = (
            [cut(log.steps >= w.first_step, log.steps < w.stop_step, w.start) for w in of_phase]
            for of_phase in (windows.tune, windows.test)
        )
        return tune, test
    if split.tune:  # The study gives a file of tuning events, besides the test file.
        in_tune_file, in_test_file = log.parts == TUNE_FILE, log.parts == TEST_FILE
        return [cut(in_tune_file | in_test_file, in_tune_file)], [cut(in_test_file, in_test_file)]
    if method.kind == "users":
        tuning, testing = (users[log.users] for users in _last_users(log))
        return [cut(tuning | testing, tuning)], [cut(testing, testing)]
    shared = {"last": _last, "random": _random, "time": _time, "given": _given}[method.kind](log, excluding)
    if split.predict == "window":
        return [shared], []
    # Half of the users tune, and all of a user's requests are on the same side.
    tuning = (random_keys(log.user_ids, split.seed, "half") % 2 == 0)[log.users]
    return [cut(shared.hidden, tuning)], [cut(shared.hidden, ~tuning)]


def _last_users(log: Log) -> tuple[Mask, Mask]:
    """Marks the users who tune and those who test, each with shape (users,).

    The users whose first event is latest test, and those just before them tune. Ties are broken at random.
    """
    order = np.lexsort((random_keys(log.user_ids, log.options.split.seed, "last"), log.first_steps))
    from_the_end = np.argsort(order[::-1])
    count = max(1, round(HELD_OUT_USERS * len(order)))
    return (count <= from_the_end) & (from_the_end < 2 * count), from_the_end < count


def _last(log: Log, excluding: Mask) -> Cut:
    """Holds out each user's last `split.n` items, and hides the user's events from the first of them on."""
    holdable = _holdable(log, log.steps, excluding)
    rows = log.latest_rows(holdable)
    newest_first = log.users[rows].astype(np.int64) * len(log.steps) - log.steps[rows]
    chosen = _first_n(log, rows[np.argsort(newest_first)])
    cut_of_user = np.full(len(log.user_ids), len(log.steps), dtype=np.int32)  # later than every step
    np.minimum.at(cut_of_user, log.users[chosen], log.steps[chosen])
    cut_steps = cut_of_user[log.users]
    hidden = np.where(_precedes_choice(log), log.steps > cut_steps, log.steps >= cut_steps)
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
    stays_in_training = _precedes_choice(log) & (log.steps <= log.earliest_in_pair(log.steps, holdable))
    return Cut(log.in_pair_with(held_out) & ~stays_in_training, held_out)


def _time(log: Log, excluding: Mask) -> Cut:
    """Holds out everything from `split.at` on."""
    step, at = log.place_moment(log.options.split.at, "split.at")
    hidden = log.steps >= step
    return Cut(hidden, hidden & _holdable(log, log.steps, excluding), at)


def _given(log: Log, excluding: Mask) -> Cut:
    """Holds out the test file, which counts as later than the events file whatever their times say."""
    in_test_file = log.parts == TEST_FILE
    steps = np.where(in_test_file, log.steps, np.int32(-1))
    return Cut(in_test_file, in_test_file & _holdable(log, steps, excluding))


def _holdable(log: Log, steps: Indices, excluding: Mask) -> Mask:
    """Marks the events that may be held out: those up to the step at which their item is ruled out."""
    return log.may_be_held_out & (steps <= log.earliest_in_pair(steps, excluding))


def _precedes_choice(log: Log) -> Mask:
    """Marks events such as the view before a purchase, which are no targets and rule no item out.

    If one has the same time as a held-out event, it is taken to have come first, and stays in training.
    There are none unless `exclude_seen` is a condition.
    """
    if not isinstance(log.options.split.exclude_seen, str):
        return np.zeros(len(log.users), dtype=bool)
    return ~log.excluding & ~log.targets


def _first_n(log: Log, rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """Returns the first `split.n` of each user's rows. `rows` are events' numbers, sorted by user."""
    place = np.arange(len(rows))
    return np.asarray(rows[place - first_of_run(place, run_starts(log.users[rows])) < log.options.split.n])
