"""The two windows of the forward split: how long they are, and where they meet."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from factors.durations import seconds_in
from factors.errors import InputError
from factors.events.log import Log
from factors.events.moments import as_date, place_moment

HOURS = ("1h", "2h", "3h", "6h", "12h")  # miss a part of the day, so they serve only where a day is too long
DAYS = tuple(
    f"{days}d" for days in (1, 2, 3, 5, 7, 10, 14, 21, 28, 35, 42, 56, 70, 91, 126, 182, 273, 364, 728)
)
ENOUGH_USERS = 5_000
MOST_EVENTS = 0.15  # of the log, in either window
NEVER = np.iinfo(np.int32).max


@dataclass(frozen=True)
class Windows:
    """The tuning window ends at `test_from`, in seconds since 1970, and the test window starts there."""

    length: str
    test_from: float
    steps: tuple[int, int, int]  # the first of the tuning window, of the test window, and after it
    known_users: int  # who can be evaluated, in the window that has fewer
    to_end: bool

    @property
    def tune_from(self) -> float:
        return self.test_from - seconds_in(self.length)

    def as_json(self) -> dict[str, str]:
        return {
            "window": self.length,
            "tune_from": as_date(self.tune_from),
            "test_from": as_date(self.test_from),
            "test_window": "events" if self.to_end else self.length,
        }


def choose_windows(log: Log) -> Windows:
    """As the study says, or else the shortest that have enough users without taking much of the log."""
    split, seconds = log.options.split, log.seconds
    assert seconds is not None
    start = None if split.test_from is None else place_moment(log, split.test_from, "split.test_from")[1]
    count_users = _user_counter(log)

    def of_length(length: str) -> Windows:
        span = seconds_in(length)
        test_from = start or float(seconds[seconds.searchsorted(seconds[-1] - span, "right")])
        a, b, c = seconds.searchsorted([test_from - span, test_from, test_from + span]).tolist()
        c = len(seconds) if split.test_to_end else c
        tested = NEVER if split.test_to_end else count_users(b, c)
        return Windows(length, test_from, (a, b, c), min(count_users(a, b), tested), split.test_to_end)

    if split.window:
        if (windows := of_length(split.window)).steps[0] == 0:
            raise InputError(
                f"split.window: with {split.window} to tune on and {split.window} to test on, nothing is "
                f"left to train on: the events run from {as_date(seconds[0])} to {as_date(seconds[-1])}. "
                "Shorten it."
            )
        return windows
    events_before = np.append(0, np.bincount(log.steps).cumsum())
    best = of_length(HOURS[0])
    for length in (*HOURS[1:], *DAYS):
        windows = of_length(length)
        sizes = np.diff(events_before[list(windows.steps)])
        too_long = sizes[: 1 if split.test_to_end else 2].max() > MOST_EVENTS * len(log.steps)
        if too_long and (best.known_users > 1 or windows.steps[0] == 0):
            break
        best = windows
        if length in DAYS and best.known_users >= ENOUGH_USERS:
            break
    return best


def _user_counter(log: Log) -> Callable[[int, int], int]:
    """Counts the users who have an event before a stretch of steps, and an item to hold out in it."""
    first_seen, first_ruled = (
        np.full(len(log.user_ids), NEVER, np.int32),
        np.full(log.pairs[-1] + 1, NEVER, np.int32),
    )
    np.minimum.at(first_seen, log.users, log.steps)
    np.minimum.at(first_ruled, log.pairs, np.where(log.ruling, log.steps, np.int32(NEVER)))
    rows = np.flatnonzero(log.targets & log.allowed[log.items])
    rows = rows[np.argsort(log.steps[rows])]
    steps = log.steps[rows]

    def count(start: int, stop: int) -> int:
        inside = rows[slice(*steps.searchsorted(np.array([start, stop], np.int32)))]
        users = log.users[inside[first_ruled[log.pairs[inside]] >= start]]
        return int(np.count_nonzero(np.bincount(users[first_seen[users] < start])))

    return count
