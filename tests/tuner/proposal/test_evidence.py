"""`init` weighs the values of a log's columns, and not only their names."""

import tomllib

import numpy as np
import pandas as pd
import pytest

from factors.events.log import read_log
from factors.events.options import DataOptions
from tuner import InputError
from tuner.proposal.proposing import propose
from tuner.proposal.ratings import find_scale

ROWS = 1200
RANDOM = np.random.default_rng(0)
USERS, ITEMS, CHANCE = RANDOM.integers(100, 180, ROWS), RANDOM.integers(500, 900, ROWS), RANDOM.random(ROWS)
TIMES = pd.Series(pd.Timestamp("2024-03-01") + pd.to_timedelta(np.sort(RANDOM.integers(0, 1440, ROWS)), "h"))
EPOCH = (TIMES - pd.Timestamp("1970-01-01")) // pd.Timedelta("1s")
SERIAL = EPOCH / 86_400 + 25_569
UNDATED = pd.DataFrame({"user": USERS, "item": ITEMS})
DATED = UNDATED.assign(time=TIMES)


@pytest.fixture
def proposed(tmp_path):
    def proposed(frame, as_frame=False, **keys):
        """The study, the log as that study reads it, and the findings as one text."""
        frame.to_csv(tmp_path / "log.csv", index=False)
        proposal = propose(frame if as_frame else tmp_path / "log.csv", **keys)
        study = tomllib.loads(proposal.study_text(tmp_path / "study.toml"))
        events = study["events"] | ({"data": frame} if as_frame else {})
        return study, read_log(DataOptions(events=events), tmp_path), "\n".join(proposal.findings)

    return proposed


def digits(time_format):
    return TIMES.dt.strftime(time_format).astype("int64")


@pytest.mark.parametrize(
    "name, cells, time_format, unit",
    [
        ("timestamp", digits("%Y%m%d"), "%Y%m%d", 86_400),
        ("päivä", digits("%Y%m%d%H"), "%Y%m%d%H", 1),
        ("Datum", digits("%d%m%Y"), "%d%m%Y", 86_400),
        ("hour", digits("%y%m%d%H"), "%y%m%d%H", 1),
        ("date", digits("%y%m%d"), "%y%m%d", 86_400),
        ("day", SERIAL.astype(int), "excel", 86_400),
        ("kiedy", SERIAL, "excel", 1),
        ("ts_ms", EPOCH * 1000, None, 1),
    ],
)
@pytest.mark.parametrize("as_frame", [False, True])
def test_dates_that_are_numbers_get_their_format(proposed, name, cells, time_format, unit, as_frame):
    study, log, said = proposed(UNDATED.assign(**{name: cells}), as_frame)
    assert (study["events"]["time"], study["events"].get("time_format")) == (name, time_format)
    assert log.seconds.tolist() == sorted(set(EPOCH // unit * unit))
    assert (" is 2024-03-01" in said) == bool(time_format)


def test_numbers_that_only_resemble_dates_are_left_alone(proposed):
    study, log, _ = proposed(UNDATED.assign(position=45_000 + np.arange(ROWS), price=SERIAL.round()))
    assert study["events"]["time"] == "position" and log.seconds is None
    _, log, _ = proposed(UNDATED.assign(time=digits("%Y%m%d%H")), time_format="number")
    assert log.seconds[0] == 2024030100
    with pytest.raises(InputError, match='"%d%m%Y" or "%m%d%Y"'):
        proposed(UNDATED.assign(date=digits("%d%m%Y"))[TIMES.dt.day <= 12])


@pytest.mark.parametrize(
    "columns, expected",
    [
        ({"event_date": digits("%Y%m%d"), "event_timestamp": EPOCH * 10**6}, "event_timestamp"),
        ({"Lieferdatum": TIMES + pd.Timedelta("4D"), "Bestelldatum": TIMES.dt.date}, "Bestelldatum"),
        ({"first_touch_timestamp": 1_600_000_000 + USERS, "event_date": TIMES.dt.date}, "event_date"),
        ({"timestamp": EPOCH.where(CHANCE < 0.3), "date": TIMES.dt.date}, "date"),
        ({"time": CHANCE * 60, "created_at": TIMES, "updated_at": TIMES + pd.Timedelta("1h")}, "created_at"),
        ({"watch_time": CHANCE * 60, "release_date": pd.to_datetime(ITEMS, unit="D")}, None),
    ],
)
def test_the_time_is_the_events_own_and_the_finest(proposed, columns, expected):
    assert proposed(UNDATED.assign(**columns))[0]["events"].get("time") == expected


@pytest.mark.parametrize(
    "other, empty, unknown, expected",
    [
        ("user_pseudo_id", 0.85, None, "user_pseudo_id"),
        ("anonymousId", 0.5, "(not set)", "anonymousId"),
        ("navigateur_id", 0.8, None, "navigateur_id"),
        ("billing_email", 0.8, None, "billing_email"),
        ("id_cliente", 0.8, "0", "id_cliente"),
        ("zip_code", 0.8, None, "user_id"),
        ("session_id", 0.9, None, "session_id"),
        ("session_id", 0.4, None, "user_id"),
        ("visitor_id", 0.1, None, "user_id"),
        ("order_id", 0.7, None, "user_id"),
    ],
)
def test_a_mostly_empty_user_gives_way_to_a_full_one(proposed, other, empty, unknown, expected):
    members = np.where(100 + 80 * empty > USERS, unknown, [f"m{user}" for user in USERS])
    frame = DATED.rename(columns={"user": other}).assign(user_id=members, device=CHANCE < 0.5)
    study, log, said = proposed(frame)
    assert study["events"]["user"] == expected
    assert (len(log.users) == ROWS) == ('"user_id" names a user in only' in said) == (expected == other)


@pytest.mark.parametrize(
    "name, void, others",
    [
        ("post_status", ["wc-cancelled", "wc-failed"], ["wc-completed", None, "partially_refunded"]),
        ("Bestellstatus", ["Storniert", "Rückerstattet"], ["Abgeschlossen"]),
        ("etape", ["Annulée"], ["Livrée", "En cours"]),
        ("fulfilment", ["cancelled"], ["closed", "on-hold"]),
        ("payment", ["refunded"], ["paid"]),
        ("is_cancelled", [1], [0, 0, None]),
        ("Returned", ["Yes"], ["No"]),
        ("refunded", [True], [False]),
        ("cancelled_at", ["2024-05-01 10:00"], [None]),
    ],
)
@pytest.mark.parametrize("as_frame", [False, True])
def test_orders_that_did_not_go_through_are_left_out(proposed, name, void, others, as_frame):
    cells = np.where(CHANCE < 0.2, np.resize(np.array(void, object), ROWS), np.resize(others, ROWS)).tolist()
    study, log, said = proposed(DATED.assign(**{name: cells}), as_frame)
    assert len(log.users) == np.sum(CHANCE >= 0.2) and "did not go through" in said
    assert "targets" not in study["split"]


def test_a_status_of_something_else_or_one_that_the_user_settled_is_kept(proposed):
    frame = DATED.assign(
        series_status=np.where(ITEMS % 5, "Ended", "Canceled"),
        subscription_status=np.where(USERS % 5, "active", "cancelled"),
        visit=np.resize(["new", "return"], ROWS),
        type=np.resize(["view", "paid", "refund"], ROWS),
        status=np.where(CHANCE < 0.2, "failed", "paid"),
    )
    assert proposed(frame, where="status <> 'test'")[0]["events"]["where"] == "status <> 'test'"


@pytest.mark.parametrize(
    "scale, strays, least_hit",
    [
        (range(1, 6), [10], 4),
        (range(1, 6), [6, 7, 8, 9, 10, 10], 4),
        (range(1, 6), [-99, -3, 55], 4),
        (range(1, 6), [99] * 100, 4),
        (range(1, 6), [10] * 15, 4),
        (range(1, 8), [10], 5),
        (range(1, 11), [100], 7),
        (np.arange(0.5, 5.1, 0.5), [45], 3.5),
        (range(101), [880], 61),
        ([0, 0, 0, 1], [7], 1),
        ([-1, 1], [10], 1),
        (range(1, 5), [5], 4),
    ],
)
@pytest.mark.parametrize("size", [300, 30_000])
def test_strays_do_not_stretch_a_scale_of_ratings(scale, strays, least_hit, size):
    ratings = np.append(np.resize(np.array(scale, float), size), strays)
    assert find_scale(ratings, is_named_as_rating=True).least_hit == least_hit


def test_a_stray_rating_is_named_and_weighs_no_more_than_the_top(proposed):
    study, _, said = proposed(DATED.assign(rating=[10, *np.resize(range(1, 6), ROWS - 1)]))
    assert study["split"]["targets"] == "rating >= 4" and "from 1 to 5 (and a few strays: 10)" in said
    assert study["factors"]["similar-items"]["event_weight"] == ["1", "least(rating, 5)"]


HABITS = UNDATED.assign(item=(USERS + ITEMS % 8) % 50)
NTH = HABITS.groupby("user").cumcount() // 3 + 1


@pytest.mark.parametrize(
    "frame, keys",
    [
        (HABITS.assign(order_id=ITEMS, order_number=NTH, order_dow=NTH % 7), {"time": "order_number"}),
        (HABITS.assign(Bestellnummer=1000 + np.arange(ROWS)), {"time": "Bestellnummer"}),
        (HABITS.assign(order_id=USERS * 100 + NTH), {"time": "order_id"}),
        (HABITS.assign(einkauf_nr=HABITS.groupby(["user", "item"]).cumcount()), {"time": "einkauf_nr"}),
        (HABITS.assign(line_no=HABITS.groupby("user").cumcount() % 3), {"ordered": True}),
        (HABITS, {"ordered": True}),
    ],
)
def test_repeats_are_predicted_in_a_log_with_no_times(proposed, frame, keys):
    study, _, _ = proposed(frame)
    assert keys.items() <= study["events"].items()
    assert (study["split"]["kind"], study["split"]["exclude_seen"]) == ("last", False)


def test_rows_that_are_sorted_or_written_twice_give_no_order(proposed):
    study, _, said = proposed(HABITS.sort_values(["user", "item"]))
    assert study["split"]["kind"] == "random" and "sorted by item" in said
    once = UNDATED.drop_duplicates()
    assert proposed(pd.concat([once, once[:500]]))[0]["split"]["kind"] == "random"
