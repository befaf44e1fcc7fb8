import json

import numpy as np
import pandas as pd
import pytest

import tuner
from benchmarks.dirty_logs import DAY, END, START, future_score, imported, placeholder, strays, trending_log
from factors.errors import InputError
from tuner.proposal.proposing import propose

LOG = trending_log(0, users=500, rows_a_day=150)
PAST = LOG[LOG.time < END]
FACTORS = {
    "popular": {"kind": "popularity"},
    "trending": {"kind": "popularity", "half_life": ["1d", "3d", "14d"]},
}
FAULTS = {
    "a day ahead": strays(PAST, [1]),
    "far ahead": strays(PAST, [14, 60, 9000]),
    "1970": placeholder(PAST, 0.01, 0),
    "import in the tuning window": imported(PAST, 0.05, day=50, seconds=1),
    "import at the end": imported(PAST, 0.4, day=60, seconds=600),
    "hole": PAST.assign(time=PAST.time - 42 * DAY * (PAST.time < END - 9 * DAY)),
}


def study_of(events, folder, **more):
    table = {"events": {"data": events}, "factors": FACTORS, "search": {"trials": 30, "adaptive": False}}
    return tuner.Study(table | {"metric": "ndcg@10"} | more, dir=folder, progress=True)


def delivered(events, folder):
    study = study_of(events, folder)
    study.run(workers=1)
    study.export(folder / "weights.json")
    return future_score(study, folder / "weights.json", LOG)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    return delivered(PAST, folder), folder / "weights.json"


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_costs_at_most_5_percent_on_the_future(clean, tmp_path, fault):
    assert delivered(FAULTS[fault], tmp_path) >= 0.95 * clean[0]
    last_event = json.loads((tmp_path / "weights.json").read_text())["last_event"]
    assert last_event.startswith("2024-04-29 23")


def test_a_stray_in_next_weeks_log_is_harmless_and_named(clean, tmp_path, capsys):
    dirty = pd.concat([LOG, pd.DataFrame({"user": ["u1"], "item": PAST.item[0], "time": END + 60 * DAY})])
    studies = [study_of(events, tmp_path / str(n)) for n, events in enumerate((LOG, dirty))]
    answers = []
    for use in (
        lambda study: list(study.fit(clean[1]).recommend(user="stranger")),
        lambda study: study.recommend(clean[1], users=["u2"]).item.tolist(),
        lambda study: study.check(clean[1], workers=1).as_json()["users"],
    ):
        answers.append([use(study) for study in studies])
        assert "".join(capsys.readouterr()).count("1 well after the others (2024-06-29)") == 1
    assert all(of_clean == of_dirty for of_clean, of_dirty in answers)


def test_proposed_half_lives_ignore_strays():
    clean, dirty = (propose(events).sections for events in (PAST, strays(PAST, [-19_800, -400, 60])))
    assert list(map(str, clean)) == list(map(str, dirty))


def test_nothing_is_recommended_when_every_tuning_score_is_zero(tmp_path):
    renamed = PAST.assign(item=PAST.item + "-" + ((PAST.time - START) // (10 * DAY)).astype(str))
    study = study_of(renamed, tmp_path, split={"window": "10d", "test_from": END - 10 * DAY})
    message = r"scores 0 ndcg@10 in tuning, so none .* items have no event before 2024-04-10"
    for use in (lambda: study.run(workers=1), study.report, lambda: study.export(tmp_path / "weights.json")):
        with pytest.raises(InputError, match=message):
            use()
    assert not (tmp_path / "weights.json").exists()


def test_new_users_whom_every_factor_misses_do_not_choose_the_fallback(tmp_path):
    times = [END - 10 * DAY, END - 2 * DAY]
    events = pd.concat(
        [PAST[PAST.user.isin(PAST.user[:1000])], pd.DataFrame({"user": ["x", "y"], "time": times})]
    )
    report = study_of(events.fillna({"item": "odd"}), tmp_path, split={"window": "7d"}).run(workers=1)
    assert report.fallback.weight_set.support == ("trending",)


def test_dated_candidates_pass_over_a_stray_and_a_hole(tmp_path):
    random = np.random.default_rng(0)
    times = START + np.append(np.arange(300), np.arange(600, 650)) * (DAY // 10)
    times = np.append(times, times[-1] + 400 * DAY)
    rows = pd.DataFrame({"user": np.arange(len(times)).repeat(3), "time": times.repeat(3)})
    rows = rows.assign(item=rows.index % 3, label=(rows.index % 3 == 0) * 1, score=random.random(len(rows)))
    table = {"candidates": {"data": rows, "time": "time"}, "split": {"window": "5d"}}
    table |= {"metric": "ndcg@3", "factors": {"score": {"kind": "column"}}}
    data = tuner.Study(table, dir=tmp_path).run(workers=1).data
    assert (data["period"][1], data["test_users"]) == ("2024-05-04 21:36:00", 50)
    assert data["tune_users"] >= 50 and "1 well after" in data["notes"][0]


@pytest.mark.parametrize("stray", [END + 60 * DAY, "2099-01-01", 253_402_300_799])
def test_a_stray_time_in_a_request_fades_no_other_event(tmp_path, stray):
    factors = {"own": {"kind": "history", "half_life": "2d"}}
    model = study_of(PAST, tmp_path, factors=factors, split={"exclude_seen": False}).fit({"own": 1})
    first, second = PAST.item.unique()[:2]

    def listed(time):
        return model.recommend(history=[(first, END + 60), (first, END + 120), (second, time)], k=2)

    assert listed(stray) == listed(END + 121)
    assert [item for item, _ in listed(stray)] == [first, second]
    assert listed(0)[0][0] == first and listed(END + 10 * DAY)[0][0] == second


@pytest.mark.parametrize("fault", ["1970", "hole"])
@pytest.mark.parametrize(
    "factor",
    [{"kind": "item-age", "midpoint": "7d"}, {"kind": "trend", "half_life": "3d", "baseline": "14d"}],
)
def test_false_times_and_holes_change_no_items_age_or_trend(fault, factor, tmp_path):
    def scores(events):
        model = study_of(events, tmp_path, factors={"it": factor}).fit({"it": 1})
        return pd.Series(dict(model.recommend(history=[], k=200)))

    clean, dirty = scores(PAST), scores(FAULTS[fault])
    assert len(clean) > 150 and (dirty / clean - 1).abs().quantile(0.9) < 0.05
