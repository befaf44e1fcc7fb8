import os

import pytest

from tests.studies import DATED_FACTORS, write_dated_study
from tuner import Study
from tuner.store import reading

MORE = '[items]\npath = "events.csv"\nderive = { age = "length(item)", old = "age > 2" }\n'


@pytest.fixture
def reads(monkeypatch):
    calls, read_log = [], reading.read_log
    monkeypatch.setattr(reading, "LEAST_KEPT_ROWS", 1)
    monkeypatch.setattr(reading, "read_log", lambda *arguments: calls.append(1) or read_log(*arguments))
    return calls


def results(path):
    study = Study(path)
    return study.run(workers=1).as_json(), study.recommend({"ucf": 1}).to_dict()


def test_a_large_log_is_read_once_and_gives_the_same_results(tmp_path, reads, monkeypatch):
    path = write_dated_study(
        tmp_path, factors=DATED_FACTORS + 'event_weight = "quantity"', more=MORE, trials=5
    )
    first, again = results(path), results(path)
    assert len(reads) == 1 and Study(path).clean() == []
    monkeypatch.setattr(reading.Reader, "_key", "")
    assert first == again == results(path)


def test_a_change_that_keeps_the_size_and_the_date_is_noticed(tmp_path, reads):
    path, events = write_dated_study(tmp_path), tmp_path / "events.csv"
    before, status = Study(path).evaluate({"ucf": 1}), events.stat()
    events.write_text(events.read_text().replace("i51,", "i52,"))
    os.utime(events, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert Study(path).evaluate({"ucf": 1}) != before


@pytest.mark.parametrize("now", ["now()", "current_date"])
def test_sql_that_asks_for_the_date_is_worked_out_each_time(tmp_path, reads, now):
    path = write_dated_study(tmp_path, more=f'[split]\ntargets = "time < epoch({now})"')
    assert Study(path).evaluate({"ucf": 1}) == Study(path).evaluate({"ucf": 1})
    assert len(reads) == 2
