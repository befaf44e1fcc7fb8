from itertools import pairwise

import pytest

from benchmarks.dirty_logs import DAY, END, START, hole, imported, lost_days
from factors.events.log import read_log
from factors.events.options import DataOptions
from factors.events.windows import Timeline, choose_windows
from tests.factors.events.test_false_times import CLEAN, IN_DAYS, log_of, office_hours


def windows_of(rows, **split):
    return choose_windows(read_log(DataOptions(events={"data": rows}, split=split), None))


@pytest.mark.parametrize("rows", [CLEAN, IN_DAYS], ids=["seconds", "days"])
@pytest.mark.parametrize("days, days_after", [(5, 3), (7, 7), (21, 1), (21, 5), (21, 11), (35, 8)])
@pytest.mark.parametrize("window", [None, "5d"])
def test_both_windows_are_full_and_follow_recent_events(rows, days, days_after, window):
    rows = lost_days(rows, days, days_after)
    windows = windows_of(rows, window=window)
    length = int(windows.length.removesuffix("d")) * DAY
    assert (
        windows.tune[0].start < windows.test[0].start
        and windows.tune[0].stop_step <= windows.test[0].first_step
    )
    for start in (windows.tune[0].start, windows.test[0].start):
        inside, before = (rows.time.between(t, t + length, "left").sum() for t in (start, start - length))
        assert min(inside, before) > 30 * length / DAY  # a day has about 90


def test_a_trickle_does_not_hide_a_hole():
    rows = CLEAN[~CLEAN.time.between(END - 30 * DAY, END - 6 * DAY) | (CLEAN.index % 100 == 0)]
    assert windows_of(rows, window="5d").tune[0].start < END - 34 * DAY


def test_a_given_test_window_stays_and_the_tuning_window_leaves_the_hole():
    windows = windows_of(lost_days(CLEAN, 21, 5), window="5d", test_from=END - 5 * DAY)
    assert windows.test[0].start == END - 5 * DAY
    assert windows.tune[0].start == pytest.approx(END - 31 * DAY, abs=DAY / 4)


def test_a_long_hole_does_not_count_in_the_span_that_half_lives_follow():
    assert log_of(hole(CLEAN, days=365, days_after=10)).span == pytest.approx(60 * DAY, rel=0.01)


def test_a_weekend_is_no_hole():
    windows = windows_of(office_hours(END), window="3d")
    assert windows.tune[0].start == windows.test[0].start - 3 * DAY


def test_usable_windows_go_back_to_the_first_true_time_and_pass_over_holes():
    rows = imported(lost_days(CLEAN, 20, 10), share=0.2, day=55, seconds=1)
    windows = list(Timeline(log_of(rows)).usable_windows(DAY))
    assert all(earlier.stop_step <= later.first_step for later, earlier in pairwise(windows))
    days = [round((window.start - START) / DAY) for window in windows]
    assert days[:9] == list(range(59, 50, -1)) and days[9] == 29 and 7 <= days[-1] <= 9
    assert all(window.requests for window in windows)


def test_a_window_with_nobody_to_evaluate_is_passed_over():
    targets = f"time < {END - 10 * DAY} OR time >= {END - 5 * DAY + 3600}"
    windows = windows_of(CLEAN, window="4d", test_from=END - 5 * DAY, targets=targets)
    assert windows.tune[0].start == END - 13 * DAY
