"""The four answers of a check, and the weights that it exports."""

import json
import shutil

import pytest

from tests.studies import DAY, NEW_YEAR, Study, call_command
from tests.weeks import WEEK, week_of_events, write_weeks
from tuner import InputError
from tuner.reports.matching import mismatch

PAST = [week_of_events(n) for n in range(4)]
SINCE = NEW_YEAR + 4 * WEEK


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    study = Study(write_weeks(folder, PAST))
    study.run(workers=1)
    return [folder / name for name in ("weights.json", "weights.csv") if study.export(folder / name)]


@pytest.fixture
def weights(exports, tmp_path):
    return shutil.copy(exports[0], tmp_path / "weights.json")


def read(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize("noun", ["item", "user"])
def test_ids_that_gained_a_prefix_are_broken(noun, weights, tmp_path, capsys):
    path = write_weeks(tmp_path, [*PAST, week_of_events(4, **{f"{noun}_prefix": "new-"})])
    done = call_command(capsys, "check", path, "--weights", weights, "-o", tmp_path / "won.json")
    assert (done.returncode, done.stdout.split()[-1]) == (3, "broken")
    assert f"the {noun}s' IDs" in done.stdout and not (tmp_path / "won.json").exists()
    done = call_command(capsys, "check", path, "--weights", weights, "--json")
    assert (done.returncode, json.loads(done.stdout)["advice"]) == (3, "broken")
    assert len(Study(path).history()["checks"]) == 1


@pytest.mark.parametrize("form", [0, 1], ids=["json", "csv"])
def test_a_collapsed_score_is_broken_though_every_id_is_known(form, exports, tmp_path):
    shifted = [
        (user, f"i{(int(item[1:]) + 1) % 60}", time) for user, item, time in week_of_events(4, taste=99)
    ]
    check = Study(write_weeks(tmp_path, [*PAST, shifted])).check(exports[form], since="2024-01-29")
    assert check.advice == "broken" and "less than a third" in check.reason


def test_a_claim_is_compared_in_its_own_metric(weights, tmp_path):
    path = write_weeks(tmp_path, [*PAST, week_of_events(4)])
    path.write_text(path.read_text().replace("ndcg@10", "precision@60"))
    check = Study(path).check(weights, output=weights, workers=1)
    assert check.score.high < read(weights)["recommended"]["test"] / 3
    assert (check.advice, read(weights)["metric"]) == ("keep", "ndcg@10")


@pytest.mark.parametrize(
    "rows",
    [
        week_of_events(4, users=7),
        [(f"u{n}", "unheard-of", SINCE + n) for n in range(7)],
        [("stranger", "i1", SINCE + DAY)],
        [("stranger", "i1", SINCE)],
    ],
    ids=["seven users", "seven misses", "a stray", "nobody known"],
)
def test_a_few_users_are_inconclusive_and_count_again_next_time(rows, weights, tmp_path):
    before = read(weights)
    check = Study(write_weeks(tmp_path, [*PAST, rows])).check(weights, output=weights, workers=1)
    assert check.lines()[-1].endswith(": inconclusive")
    assert read(weights)["last_event"] == before["last_event"]


def test_kept_weights_are_exported_as_they_were_but_have_seen_the_new_events(weights, tmp_path):
    study, before = Study(write_weeks(tmp_path, [*PAST, week_of_events(4)])), read(weights)
    score = study.evaluate(weights)
    assert study.check(weights, output=weights, workers=1).advice == "keep"
    after = read(weights)
    assert all(
        after["recommended"][key] == before["recommended"][key] for key in ("weights", "options", "test")
    )
    assert (after["factors"], study.evaluate(weights)) == (before["factors"], score)
    with pytest.raises(InputError, match="have seen all of them"):
        study.check(weights)
    with pytest.raises(InputError, match="is an input of the study"):
        study.check(weights, output=tmp_path / "events.csv")


@pytest.mark.parametrize("name", ["won.json", "won.csv"])
def test_typed_weights_are_exported_with_their_options(name, tmp_path):
    study, typed = Study(write_weeks(tmp_path, PAST)), ({"ucf": 3}, {"ucf": {"neighbors": 60}})
    assert study.check(*typed, since="2024-01-22", output=tmp_path / name, workers=1).advice == "keep"
    assert study.evaluate(tmp_path / name) == study.evaluate(*typed) != study.evaluate({"ucf": 3})


@pytest.mark.parametrize("predict", ["window", "next"])
def test_retune_exports_the_winner_and_the_next_week_keeps_it(predict, tmp_path):
    split, won = f'predict = "{predict}"', tmp_path / "won.json"
    study = Study(write_weeks(tmp_path, PAST, split=split))
    check = study.check({"hot": 1}, since="2024-01-22", output=won, workers=1)
    best = max(other.score for other in (check.retuned, *check.singles))
    assert (check.advice, read(won)["recommended"]["test"], read(won)["predict"]) == ("retune", best, predict)
    assert study.check(won, since="2024-01-22", workers=1).score.mean == pytest.approx(best)
    assert (
        Study(write_weeks(tmp_path, [*PAST, week_of_events(4)], split=split)).check(won, workers=1).advice
        == "keep"
    )


def test_checks_keep_the_scores_of_the_last_run_and_of_the_last_check_only(tmp_path):
    tuned, weeks = Study(write_weeks(tmp_path, PAST)), list(PAST)
    tuned.run(workers=1)
    tuned.export(weights := tmp_path / "weights.json")
    for n in (4, 5, 6):
        weeks.append(week_of_events(n))
        Study(write_weeks(tmp_path, weeks)).check(weights, output=weights, workers=1)
    assert len(list(tuned.store.folder.glob("split-*"))) == 2
    assert tuned.build(workers=1).built == []


def test_a_study_of_rolling_windows_is_refitted_in_each_new_one(tmp_path):
    split, weeks = "tune_windows = 2\ntest_windows = 2", [week_of_events(n) for n in range(8)]
    check = Study(write_weeks(tmp_path, weeks, split=split)).check({"ucf": 1}, since="2024-02-05", workers=1)
    assert check.users == 3 * 250


def test_a_fault_in_the_last_of_many_new_weeks_is_not_diluted(tmp_path):
    weeks = [week_of_events(n, item_prefix="new-" if n == 11 else "i") for n in range(12)]
    assert "items' IDs" in mismatch(Study(write_weeks(tmp_path, weeks)).log, NEW_YEAR + 8 * WEEK)


@pytest.mark.parametrize(
    "weeks",
    [
        [week_of_events(n, user_prefix=f"visit-{n}-") for n in range(5)],
        [week_of_events(n, item_prefix=f"news-{n}-") for n in range(5)],
        [*PAST, week_of_events(4, users=5000)],
        [*PAST, week_of_events(4, users=20)],
    ],
    ids=["visitors", "news", "a rush of newcomers", "a holiday"],
)
def test_a_healthy_log_matches(weeks, tmp_path):
    assert mismatch(Study(write_weeks(tmp_path, weeks)).log, SINCE) is None
