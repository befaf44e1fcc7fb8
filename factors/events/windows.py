"""The windows of the forward split: how long they are, and where they lie."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from factors.durations import seconds_in
from factors.errors import InputError
from factors.events.log import Log
from factors.events.moments import as_date
from factors.events.options import SplitOptions
from factors.events.requests import PREDICTIONS
from factors.tables.coding import marked

HOURS = ("1h", "2h", "3h", "6h", "12h")  # miss a part of the day, so they serve only where a day is too long
DAYS = tuple(
    f"{days}d" for days in (1, 2, 3, 5, 7, 10, 14, 21, 28, 35, 42, 56, 70, 91, 126, 182, 273, 364, 728)
)
ENOUGH_REQUESTS = 5_000
MOST_EVENTS = 0.15  # of the log, in either window
MOST_EMPTY_WINDOWS = 200  # in a row; after so many, the search for an earlier window ends


@dataclass(frozen=True)
class Window:
    """Factors are fitted on the events before `first_step`, and predict those from there to `stop_step`."""

    start: float  # in seconds since 1970
    first_step: int
    stop_step: int  # the first after it
    requests: int  # how many can be evaluated in it


@dataclass(frozen=True)
class Windows:
    """The tuning windows, and the test windows that come after them. Both are in the order of time."""

    length: str
    tune: list[Window]
    test: list[Window]
    to_end: bool  # whether the last test window runs on to the log's end

    @property
    def requests(self) -> int:
        """The number of requests in the phase that has fewer.

        A test that runs to the log's end doesn't count, since a longer window would not add to it.
        """
        tuning, testing = (sum(window.requests for window in phase) for phase in (self.tune, self.test))
        return tuning if self.to_end else min(tuning, testing)


class Timeline:
    """Places windows in a log that has a calendar. Lengths and times are in seconds."""

    def __init__(self, log: Log) -> None:
        assert log.seconds is not None
        self._log, self._seconds = log, log.seconds
        self._events_before, self._holes = np.append(0, log.events_at_steps.cumsum()), log.holes
        self._count_requests = (
            _count_users(log) if log.options.split.predict == "window" else _count_moments(log)
        )

    def window(self, start: float, end: float) -> Window:
        """The window from `start` until just before `end`, whatever it holds."""
        first, stop = self._seconds.searchsorted([start, end]).tolist()
        return Window(start, first, stop, self._count_requests(first, stop))

    def last_window(self, length: float, end: float = np.inf) -> Window:
        """The window that ends at `end`, or by default with the log's last event, whatever it holds."""
        if end < np.inf:
            return self.window(end - length, end)
        return self._window_up_to(self._seconds[-1], length, end)

    def usable_windows(self, length: float, end: float = np.inf) -> Iterator[Window]:
        """The windows before `end`, latest first and without overlap.

        It passes over those that a hole spoils and those in which nobody can be evaluated, and stops where
        no dated event is left to learn from.
        """
        window, empty, passed_hole = self.last_window(length, end), 0, np.inf
        while self.has_past(window) and empty < MOST_EMPTY_WINDOWS:
            hole = self._holes.spoiling(window.start, length, before=passed_hole)
            if hole is not None:
                window, passed_hole = self._window_up_to(hole, length, end), hole
                continue
            if window.requests:
                yield window
            empty, end = 0 if window.requests else empty + 1, window.start
            window = self.last_window(length, end)

    def windows_from(self, start: float, length: float) -> Iterator[Window]:
        """The windows from `start` on in which anybody can be evaluated, earliest first."""
        while (following := self._seconds.searchsorted(start)) < len(self._seconds):
            start += (self._seconds[following] - start) // length * length  # past the empty ones
            if (window := self.window(start, start + length)).requests:
                yield window
            start += length

    def has_past(self, window: Window) -> bool:
        """Whether any event with a true time comes before the window."""
        return window.first_step > self._log.first_dated_step

    def share_of_events(self, window: Window) -> float:
        """Among the events that have a true time."""
        before = self._events_before
        inside = before[window.stop_step] - before[window.first_step]
        return float(inside / (before[-1] - before[self._log.first_dated_step]))

    def _window_up_to(self, last: float, length: float, end: float) -> Window:
        """The window that starts with an event, takes in the one at `last`, and doesn't pass `end`."""
        first = min(int(self._seconds.searchsorted(last - length, "right")), len(self._seconds) - 1)
        start = float(self._seconds[first])
        return self.window(start, min(start + length, end))


def _count_users(log: Log) -> Callable[[int, int], int]:
    """Counts the users who have an event before a range of steps, and an item to hold out in it."""
    # For each event, this is the step of the first event that rules its item out for its user.
    ruled_out_from = log.earliest_in_pair(log.steps, log.excluding)
    targets = np.flatnonzero(log.may_be_held_out)
    # Packing each event's number under its step sorts several times as fast as `argsort`.
    by_step = np.sort((log.steps[targets].astype(np.int64) << 32) + targets)

    def count(first: int, stop: int) -> int:
        inside = by_step[slice(*by_step.searchsorted([first << 32, stop << 32]))] & 0xFFFFFFFF
        users = log.users[inside[ruled_out_from[inside] >= first]]
        return int(np.count_nonzero(marked(users[log.first_steps[users] < first], len(log.user_ids))))

    return count


def _count_moments(log: Log) -> Callable[[int, int], int]:
    """Counts the requests in a range of steps, for a prediction whose requests don't depend on the cut."""
    prediction, everything = PREDICTIONS[log.options.split.predict], np.ones(len(log.users), bool)
    possible = prediction.possible(
        log, everything, prediction.held_out(log, everything, everything, log.excluding)
    )
    steps = np.sort(possible.steps[possible.has_history])
    return lambda first, stop: int(np.ptp(steps.searchsorted(np.array([first, stop], np.int32))))


def choose_windows(log: Log) -> Windows:
    """Places windows of the length that the study gives.

    The default is the shortest length that has enough requests, unless that would take too much of the log.
    """
    split, timeline = log.options.split, Timeline(log)
    test_from = None if split.test_from is None else log.place_moment(split.test_from, "split.test_from")[1]

    def of_length(length: str) -> Windows:
        return _placed(timeline, length, test_from, split)

    if split.window:
        windows = of_length(split.window)
        if not timeline.has_past(windows.tune[0]):
            first, last = map(as_date, log.period or ())
            tested, keys = split.window, "it"
            if split.test_windows > 1:
                tested, keys = f"{len(windows.test)} times as long", "it, or lower split.test_windows"
            raise InputError(
                f"split.window: with {split.window} to tune on and {tested} to test on, nothing is "
                f"left to train on: the events run from {first} to {last}. Shorten {keys}."
            )
        return windows
    shortest, *longer = window_lengths(log)
    best = of_length(shortest)
    for length in longer:
        if best.length in DAYS and best.requests >= ENOUGH_REQUESTS:
            break
        windows = of_length(length)
        limited = windows.tune if split.test_to_end else windows.tune + windows.test
        too_long = max(map(timeline.share_of_events, limited)) > MOST_EVENTS
        if too_long and (best.requests > 1 or not timeline.has_past(windows.tune[0])):
            break
        best = windows
    return best


def window_lengths(log: Log) -> list[str]:
    """Lists the lengths to try, shortest first. None is shorter than the least gap between two times."""
    assert log.seconds is not None
    finest = np.diff(log.seconds[log.first_dated_step :]).min(initial=seconds_in(DAYS[-1]))
    return [length for length in (*HOURS, *DAYS) if seconds_in(length) >= finest]


def _placed(timeline: Timeline, length: str, test_from: float | None, split: SplitOptions) -> Windows:
    """As many usable windows as the study asks for, or as the log has.

    If a phase has none, it gets the nearest unusable one, so that an error can say what is wrong with it.
    """
    seconds = seconds_in(length)
    if test_from is None:
        test = list(islice(timeline.usable_windows(seconds), split.test_windows))[::-1]
        test = test or [timeline.last_window(seconds)]
    elif split.test_windows > 1:
        test = list(islice(timeline.windows_from(test_from, seconds), split.test_windows))
        test = test or [timeline.window(test_from, test_from + seconds)]
    else:
        test = [timeline.window(test_from, test_from + seconds)]
    if split.test_to_end:
        test[-1] = timeline.window(test[-1].start, np.inf)
    tune = list(islice(timeline.usable_windows(seconds, test[0].start), split.tune_windows))[::-1]
    return Windows(length, tune or [timeline.last_window(seconds, test[0].start)], test, split.test_to_end)
