"""Chooses the length of the windows from how fast a log's leading items change, and then their number."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from factors.durations import seconds_in
from factors.events.log import Log
from factors.events.windows import Timeline, Window, window_lengths
from factors.runs import run_starts

LENGTHS = ("1h", "2h", "3h", "6h", "12h", "1d", "2d", "3d", "7d", "14d", "28d", "56d", "91d")
LEAST_KEPT = 0.8  # A list of leading items must keep this share of its hits until the window ends.

LEADING_ITEMS = 20
MEMORIES = (256, 1024, 4096, 16_384)  # Leading items are counted over so many events; the best choice counts.
PROBES, PROBE_EVENTS = 64, 100  # A list is tried at so many times, each on so many following events.

MOST_EVENTS = 0.2  # This share of the log may be in the test windows, and as much in the tuning windows.
FIT_BUDGET = 12_000_000  # the number of windows, times the log's events
LEAST_WINDOWS = 6  # Fewer test windows give so wide an interval that one window serves better.
USUAL_WINDOWS, MOST_WINDOWS = 12, 36  # in each phase
TUNE_REQUESTS, TEST_REQUESTS = 5_000, 10_000  # More than the usual windows are taken to bring this many.


class WindowPlan(NamedTuple):
    keys: dict[str, str | int]  # of [split]
    reason: str


def plan_windows(log: Log, given: str | None) -> WindowPlan:
    """The log must have a calendar. `given` is the length that the user asked for."""
    timeline, affordable = Timeline(log), min(FIT_BUDGET // len(log.users) // 2, MOST_WINDOWS)
    length, reason = (given, "") if given else _length(log, timeline, affordable)
    windows = timeline.usable_windows(seconds_in(length))
    test = _taken(timeline, windows, affordable, TEST_REQUESTS)
    test = test if len(test) >= LEAST_WINDOWS else test[:1]
    earlier = timeline.usable_windows(seconds_in(length), test[-1].start) if test else iter(())
    tune = _taken(timeline, earlier, affordable, TUNE_REQUESTS)
    keys: dict[str, str | int] = {
        "window": length,
        "tune_windows": len(tune) or 1,
        "test_windows": len(test) or 1,
    }
    return WindowPlan(keys, f"{reason} The study tunes for a model that is refitted every {length}.".strip())


def _length(log: Log, timeline: Timeline, affordable: int) -> tuple[str, str]:
    """The longest window through which the leading items hold, if the log has room for enough of them."""
    possible = window_lengths(log)
    lengths = [length for length in LENGTHS if length in possible] or possible[:1]
    leaders, usable = _Leaders(log), lengths[:1]
    for length in lengths[1:]:
        if leaders.kept_after(seconds_in(length)) < LEAST_KEPT:
            break
        usable.append(length)
    kept = min(leaders.kept_after(seconds_in(usable[-1])), 1)
    reason = f"A list of the leading items keeps {kept:.0%} of its hits after {usable[-1]}."
    needed = LEAST_WINDOWS if affordable >= LEAST_WINDOWS else 1
    for length in reversed(usable):
        windows = list(islice(timeline.usable_windows(seconds_in(length)), needed))
        if len(windows) == needed and sum(map(timeline.share_of_events, windows)) <= MOST_EVENTS:
            break
    if length != usable[-1]:
        reason += " The log is too short for enough windows of that length."
    return length, reason


def _taken(timeline: Timeline, windows: Iterator[Window], affordable: int, requests: int) -> list[Window]:
    """The first of the windows: at least one, and more while they are needed and there is room."""
    taken = list(islice(windows, 1))
    for window in windows:
        has_enough = len(taken) >= USUAL_WINDOWS and sum(w.requests for w in taken) >= requests
        share = sum(map(timeline.share_of_events, [*taken, window]))
        if has_enough or len(taken) >= affordable or share > MOST_EVENTS:
            break
        taken.append(window)
    return taken


class _Leaders:
    """Tries lists of the leading items on the events that follow, in the later half of a log."""

    def __init__(self, log: Log) -> None:
        assert log.seconds is not None
        events = np.flatnonzero(run_starts(log.pairs) & (log.steps >= log.first_dated_step))
        events = events[np.argsort(log.steps[events], kind="stable")]
        self._seconds, self._items = log.seconds[log.steps[events]], log.items[events]
        probes = np.linspace(len(events) // 2, max(len(events) - PROBE_EVENTS, len(events) // 2), PROBES)
        self._times = self._seconds[probes.astype(np.intp)]
        self._fresh_hits = self._hits(0)

    def kept_after(self, seconds: float) -> float:
        """The hits of a list that is so old, as a share of a fresh list's."""
        return self._hits(seconds) / self._fresh_hits if self._fresh_hits else 1.0

    def _hits(self, age: float) -> int:
        hits = dict.fromkeys(MEMORIES, 0)
        for now, then in self._seconds.searchsorted(np.column_stack([self._times, self._times - age])):
            for memory in MEMORIES:
                items, counts = np.unique(self._items[max(then - memory, 0) : then], return_counts=True)
                leading = items[np.argsort(-counts, kind="stable")[:LEADING_ITEMS]]
                hits[memory] += int(np.isin(self._items[now : now + PROBE_EVENTS], leading).sum())
        return max(hits.values())
