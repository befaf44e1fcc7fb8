import numpy as np
import pandas as pd
import pytest

from benchmarks.dirty_logs import DAY, END, START, imported, placeholder, strays, trending_log, wrong_clocks
from factors.events.log import read_log
from factors.events.options import DataOptions
from factors.events.splitting import split_log

CLEAN = trending_log(0, users=400, rows_a_day=100).query("time < @END")
IN_DAYS = CLEAN.assign(time=CLEAN.time // DAY * DAY)


def log_of(rows, **keys):
    return read_log(DataOptions(events={"data": rows} | keys), None)


def undated(log):
    return int(np.sum(log.steps < log.first_dated_step))


def crowd(rows, seconds, *, users=range(400), items=range(100), start=END - DAY):
    random = np.random.default_rng(1)
    more = {
        "user": [f"u{n}" for n in random.choice(users, rows)],
        "item": [f"i{n}" for n in random.choice(items, rows)],
        "time": start + random.integers(seconds, size=rows),
    }
    return pd.concat([CLEAN, pd.DataFrame(more)])


def office_hours(until):
    hour, weekday = CLEAN.time % DAY // 3600, (CLEAN.time // DAY + 3) % 7
    is_open = hour.between(8, 17) & (weekday < 5) | (CLEAN.index % 150 == 0)
    return CLEAN[is_open & (CLEAN.time < until)]


@pytest.mark.parametrize("rows", [CLEAN, IN_DAYS], ids=["seconds", "days"])
@pytest.mark.parametrize("days", [[1], [14], [60], [3, 9, 400, 27_000], [-20_000], [-400, -100, 14]])
def test_strays_are_named_and_move_neither_the_period_nor_the_windows(rows, days):
    (_, clean), (_, dirty) = (split_log(log_of(r)) for r in (rows, strays(rows, days)))
    assert (dirty.period, dirty.windows) == (clean.period, clean.windows)
    assert not clean.notes
    assert f"{sum(day > 0 for day in days)} well after" in dirty.notes[0] or "1 long before" in dirty.notes[0]


def test_a_stray_of_the_user_who_came_last_is_found():
    assert undated(log_of(pd.concat([CLEAN, CLEAN[-1:].assign(time=END + 14 * DAY)]))) == 1


def test_a_stray_is_kept_as_its_users_oldest_event():
    log = log_of(pd.concat([CLEAN, pd.DataFrame({"user": ["u1"], "item": "odd", "time": END + 60 * DAY})]))
    assert log.steps[log.items == log.item_ids.index("odd")].tolist() == [0]
    assert "1 well after the others (2024-06-29)" in log.time_notes[0]


def test_wrong_clocks_are_found_where_they_leave_the_log():
    rows = wrong_clocks(CLEAN, users=4, days=365)
    assert undated(log_of(rows)) == np.sum(rows.time > END) > 30


def test_a_cluster_among_the_strays_is_not_the_log_going_on():
    days = [*np.linspace(365, 365.2, 25), *np.linspace(366, 425, 120)]
    assert undated(log_of(strays(CLEAN, days))) == len(days)


@pytest.mark.parametrize("rows", [CLEAN, IN_DAYS], ids=["seconds", "days"])
@pytest.mark.parametrize("share", [0.002, 0.01, 0.3, 0.6])
@pytest.mark.parametrize("time", [0, 4_102_358_400])
def test_a_placeholder_is_no_part_of_the_period(rows, share, time):
    rows = placeholder(rows, share, time)
    log, true = log_of(rows), rows.time[rows.time != time]
    assert (undated(log), log.period) == (len(rows) - len(true), (true.min(), true.max()))


@pytest.mark.parametrize("share, seconds", [(0.02, 1), (0.05, 600), (0.4, 1), (0.4, 600), (0.4, 10_800)])
@pytest.mark.parametrize("day", [24, 52, 60])
def test_an_import_is_older_than_every_other_event(share, seconds, day):
    log, count = log_of(imported(CLEAN, share, day, seconds)), int(share * len(CLEAN))
    assert count <= undated(log) <= count + 25  # true events of the same minutes go with it
    assert log.period[0] - log.seconds[log.first_dated_step - 1] > 30 * DAY
    assert "in a burst" in log.time_notes[0]


@pytest.mark.parametrize(
    "rows",
    [
        pytest.param(crowd(2000, DAY), id="sale day"),
        pytest.param(crowd(2000, DAY).assign(time=lambda rows: rows.time // DAY * DAY), id="sale in days"),
        pytest.param(crowd(300, 300, items=[7, 8]), id="product drop"),
        pytest.param(crowd(500, 1, users=[7]), id="basket"),
        pytest.param(CLEAN.assign(time=CLEAN.time // (7 * DAY) * 7 * DAY), id="weekly batches"),
        pytest.param(CLEAN[~CLEAN.time.between(START + 20 * DAY, END - DAY)], id="a day after a hole"),
        pytest.param(CLEAN.assign(time=START + (CLEAN.time - START) ** 4 / (60 * DAY) ** 3), id="fading out"),
        *(pytest.param(office_hours(END - n * DAY // 2), id=f"office hours {n}") for n in range(6)),
    ],
)
def test_true_times_are_left_alone(rows):
    log = log_of(rows)
    assert not log.notes and log.seconds.tolist() == sorted(set(rows.time))


def test_times_can_be_trusted():
    assert log_of(strays(CLEAN, [14]), trust_times=True).period[1] == END + 14 * DAY


def test_a_given_file_without_times_stays_after_the_events(read):
    rows = [tuple(CLEAN.columns), *strays(CLEAN, [400]).itertuples(index=False)]
    held_out = "user,item\n" + "".join(f"u{n},i{n % 50}\n" for n in range(300))
    log = read(rows, {"test.csv": held_out}, split={"kind": "given", "test": "test.csv"})
    assert undated(log) == 1 and log.period[1] < END + 3
    assert log.steps[log.parts > 0].min() > log.steps[log.parts == 0].max()


@pytest.mark.parametrize("keys", [{"kind": "forward"}, {"window": "7d"}])
def test_keys_that_the_split_does_not_use_are_named(keys):
    options = DataOptions(events={"data": CLEAN}, split=keys | {"n": 1, "min_items": 3})
    lines = split_log(read_log(options, None))[1].lines()
    assert [line.split(":")[0] for line in lines[-2:]] == [
        "split.n has no effect",
        "split.min_items has no effect",
    ]
