"""`init` proposes the problem that a log shows, and factors for it."""

import tomllib

import numpy as np
import pandas as pd
import pytest

from factors.durations import seconds_in
from factors.events.options import EventsOptions
from factors.events.values import event_values
from factors.tables.reading import read_table
from tests.studies import call_command, dated_events
from tuner import InputError, Study
from tuner.proposal import problem, recipe
from tuner.proposal.feedback import find_feedback
from tuner.proposal.proposing import propose
from tuner.spec.blend import check_factors
from tuner.workspace import Workspace

REPEATED = pd.DataFrame(dated_events(), columns=["user", "item", "time", "event", "quantity"]).iloc[:, :3]
ONCE = REPEATED.drop_duplicates(["user", "item"])
ITEMS, USERS = (sorted(set(ONCE[side])) for side in ("item", "user"))


def with_column(name, *cells, events=ONCE):
    """The cells repeat down the column."""
    return events.assign(**{name: np.resize(np.array(cells, object), len(events))})


@pytest.fixture
def proposed(tmp_path):
    def proposed(events, header=True, **flags):
        """The study and the findings as one text, after checking that every factor can be fitted."""
        events.to_csv(tmp_path / "log.csv", index=False, header=header)
        proposal, path = propose(tmp_path / "log.csv", **flags), tmp_path / "study.toml"
        path.write_text(proposal.study_text(path), "utf-8")
        study = Workspace(path)
        check_factors(study.file.factors, study.folds.tune[0].train)
        assert set(study.summary.lines()) <= set(proposal.findings)
        return tomllib.loads(path.read_text("utf-8")), "\n".join(proposal.findings)

    return proposed


def test_a_dated_log_is_split_forward_and_has_its_baselines(proposed):
    study, said = proposed(ONCE)
    assert study["split"].items() >= {"predict": "window", "kind": "forward", "exclude_seen": True}.items()
    assert "exclude_seen = false" in said
    assert study["factors"]["popular"] == {"kind": "popularity", "floor": 0.1}
    assert "7d" in study["factors"]["trending"]["half_life"] and "history" not in study["factors"]


def test_trends_need_many_windows_and_models_of_taste_a_log_without_dates(proposed):
    rolling, undated = proposed(ONCE)[0], proposed(ONCE.drop(columns="time"))[0]
    assert rolling["split"]["tune_windows"] >= 5
    assert {"rising", "fresh"} <= rolling["factors"].keys() - undated["factors"].keys()
    assert {"spectral", "ease"} <= undated["factors"].keys() - rolling["factors"].keys()
    assert undated["factors"]["ease"]["l2"] == {"low": 10, "high": 5000, "log": True}


def test_half_lives_follow_the_pace_of_the_log(proposed):
    start = ONCE.time.min()
    slow, fast = (proposed(ONCE.assign(time=start + (ONCE.time - start) * 20 // n))[0] for n in (1, 400))
    assert slow["factors"]["trending"]["half_life"] == ["4d", "7d", "9d", "28d", "47d"]
    lengths = list(map(seconds_in, fast["factors"]["trending"]["half_life"]))
    assert lengths[0] < lengths[1] < 3600 <= seconds_in(fast["split"]["window"]) < lengths[-1]


def test_for_the_next_event_the_last_items_count_most(proposed):
    factors = proposed(REPEATED, predict="next")[0]["factors"]
    for name in ("recent-history", "similar-items", "next-item", "nearby-items"):
        assert min(factors[name]["decay"]) < 0.5
    assert factors["two-hops"]["hops"] == 2 and max(factors["similar-users"]["decay"]) < 1


def test_a_live_page_of_news_gets_a_half_life_of_minutes(proposed):
    start = ONCE.time.min()
    study, _ = proposed(ONCE.assign(time=start + (ONCE.time - start) // 20), predict="next")
    assert study["factors"]["trending"]["half_life"][0] == "0.25h"


def test_without_dates_the_next_event_has_trends_by_row_order(proposed):
    study, _ = proposed(ONCE.assign(time=ONCE.time.rank()), predict="next")
    assert study["factors"]["trending"]["half_life"] == ["1%", "5%", "20%"]


def test_a_product_page_gets_no_factor_that_needs_a_sequence(proposed):
    study, _ = proposed(ONCE[["user", "item"]], predict="together")
    assert list(study["factors"]) == ["popular", "same-orders", "similar-items"]


@pytest.mark.parametrize("dated", [True, False])
def test_many_repeats_are_predicted(proposed, dated):
    study, said = proposed(REPEATED if dated else REPEATED.assign(time=REPEATED.time.rank()))
    assert study["split"]["exclude_seen"] is False and "set exclude_seen = true" in said
    assert study["factors"]["history"] == {"kind": "history", "floor": 0.1}
    assert ("half_life" in study["factors"]["recent-history"]) == dated


def test_rows_written_twice_are_no_repeats(proposed):
    assert proposed(pd.concat([ONCE, ONCE]))[0]["split"]["exclude_seen"] is True


@pytest.mark.parametrize(
    "name, cells, targets",
    [
        ("rating", (1, 2, 3, 4, 5), "rating >= 4"),
        ("Stars", (0.5, 3, 3.5, 5), "Stars >= 3.5"),
        ("Book-Rating", (0, 0, 0, 2, 5, 7, 10), '"Book-Rating" >= 7 OR "Book-Rating" = 0'),
        ("rating", (1, 4, 5, None), "rating >= 4 OR rating IS NULL"),
        ("score", (1, 4, 5, "n/a"), "try_cast(score AS DOUBLE) >= 4 OR try_cast(score AS DOUBLE) IS NULL"),
        ("vote", (-1, 1, 1), "vote >= 1"),
        ("is_click", (0, 0, 0, 1), "is_click >= 1"),
        ("score", (*[1] * 30, *range(2, 14), 90), None),
        ("rating", (4, 5), None),
        ("rating", (1,), None),
        ("price", (1, 2, 3, 4, 5), None),
        ("event", ("view", "view", "addtocart", "transaction"), "event = 'transaction'"),
        ("type", ("pv", "pv", "fav", "cart"), "type IN ('cart', 'fav')"),
        ("action", ("play", "play", "skip"), "action = 'play'"),
        ("event_type", ("view", "view", "remove_from_cart", "Bob's order"), "event_type = 'Bob''s order'"),
        ("behavior_type", (1, 1, 1, 2, 2, 4), "behavior_type::VARCHAR = '4'"),
        ("group", ("view", "purchase"), "\"group\" = 'purchase'"),
        ("category", ("books", "toys", "sale"), None),
    ],
)
def test_ratings_and_kinds_of_event_choose_the_targets(tmp_path, name, cells, targets):
    with_column(name, *cells, events=ONCE[:200]).to_csv(tmp_path / "log.csv", index=False)
    with read_table(events := EventsOptions(path="log.csv", time="time"), tmp_path, "events") as table:
        feedback = find_feedback(table, events)
        event_values(table, feedback.expressions(), np.ones(200, bool), (0, 1), 2)  # refuses bad weights
    assert feedback.targets == targets


def test_a_column_with_no_name_holds_ratings_unless_it_looks_like_counts(proposed):
    ratings, counts = (with_column("x", *cells) for cells in ((1, 3, 4, 4, 5), (1, 1, 1, 2, 5)))
    study, said = proposed(ratings, header=False)
    assert study["split"]["targets"] == study["factors"]["popular-hits"]["where"] == "column4 >= 4"
    assert "delete the line targets" in said
    assert study["factors"]["similar-items"]["event_weight"] == ["1", "column4"]
    assert "targets" not in proposed(counts, header=False)[0]["split"]


def test_a_view_is_evidence_for_a_purchase_and_does_not_rule_it_out(proposed):
    bought = ONCE[::3].assign(time=ONCE.time + 86_400, event="buy")
    study, _ = proposed(pd.concat([ONCE.assign(event="view"), bought]))
    assert study["split"]["exclude_seen"] == study["split"]["targets"] == "event = 'buy'"
    assert study["factors"]["history-view"]["where"] == "event = 'view'"


def test_ratings_of_other_events_do_not_narrow_the_targets(proposed):
    events = with_column("event", "buy", "view", "view")
    study, said = proposed(with_column("rating", 1, 3, 5, events=events))
    assert study["split"]["targets"] == "event = 'buy'" and "holds ratings" not in said


def test_targets_that_nobody_can_be_measured_on_are_given_up(proposed):
    study, said = proposed(ONCE.assign(event=np.where(ONCE.user == "u1", "buy", "view")))
    assert "targets" not in study["split"] and "too few users" in said


def test_amounts_are_searched_as_weights_and_returns_are_left_out(proposed):
    study, said = proposed(with_column("Qty", 1, 2, 12, -1, events=REPEATED), where="item <> 'i3'")
    assert study["events"]["where"] == "(item <> 'i3') AND (Qty > 0)" and "returns" in said
    assert study["factors"]["recent-history"]["event_weight"] == ["1", "ln(1 + Qty)"]
    study, _ = proposed(with_column("hours", 0.5, None, -1, 30))
    assert "where" not in study["events"] and len(study["factors"]["similar-items"]["event_weight"]) == 2


def on_attributes(study):
    keys = ("attribute", "separator", "by")
    found = [{key: factor[key] for key in keys if key in factor} for factor in study["factors"].values()]
    return list(filter(None, found))


def test_tables_of_attributes_get_factors(proposed, tmp_path):
    n = np.arange(len(ITEMS))
    items = {
        "url": [f"https://example.org/{item}" for item in ITEMS],
        "code": ITEMS,
        "title": [f"Word{a % 9} word{a // 9} n{a}" for a in n],
        "genres": [f"g{a % 4}|h{a % 7}" for a in n],
        "brand": n % 5,
        "colour": [f"dark c{a % 3}" for a in n],
        "shop": "ours",
    }
    pd.DataFrame(items).to_csv(tmp_path / "items.csv", index=False)
    (tmp_path / "users.dat").write_text("".join(f"{u}::{u}@x::land{len(u)}\n" for u in USERS))
    study, said = proposed(ONCE, items=tmp_path / "items.csv", users=tmp_path / "users.dat")
    assert (study["items"]["id"], study["users"]["id"]) == ("code", "column1")
    assert f"users.dat describes {len(USERS)} of" in said
    assert on_attributes(study) == [
        {"attribute": "title", "separator": " "},
        {"attribute": "genres", "separator": "|"},
        {"attribute": ["brand", "colour"]},
        {"by": "column3"},
    ]


def test_the_log_itself_gives_the_attributes_that_stay_with_an_id(proposed, tmp_path):
    events = ONCE.assign(land=ONCE.user.str[-1] == "7", shelf="s" + ONCE.item.str[-1])
    study, _ = proposed(events, items=tmp_path / "log.csv", users=tmp_path / "log.csv")
    assert on_attributes(study) == [{"attribute": "shelf"}, {"by": "land"}]


@pytest.mark.parametrize(
    "text, message",
    [
        ("sku,colour\nx,red\n", 'no column holds the items of the events, such as "i'),
        ("item,colour\nx,red\n", "only 0 of its 1 item IDs"),
        ("item,colour\ni1,red\ni2\ni3,red\n", r"skip_ragged.*start without these items, and add a \[items\]"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(proposed, tmp_path, text, message):
    (tmp_path / "items.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        proposed(ONCE, items=tmp_path / "items.csv")


def test_a_large_log_gets_a_cheaper_study_whose_baselines_are_searched(proposed, tmp_path, monkeypatch):
    usual, _ = proposed(REPEATED)
    monkeypatch.setattr(problem, "LARGE_LOG", len(REPEATED))
    monkeypatch.setattr(problem, "LARGE_USERS", {"tune_users": 60, "test_users": 5_000})
    undated = proposed(REPEATED.assign(time=REPEATED.time.rank()))[0]["split"]
    assert (undated["tune_users"], "test_users" in undated) == (60, False)
    study, said = proposed(REPEATED)
    assert study["split"] == usual["split"] | problem.LARGE_USERS and 'combinations = "auto"' in said
    sizes = [found["factors"]["similar-users"]["neighbors"] for found in (study, usual)]
    assert set(sizes[0]) < set(sizes[1])
    study["search"]["trials"] = 10
    report = Study(study, data=tmp_path, dir=tmp_path / "state").run(workers=1)
    n_factors = len(study["factors"])
    assert sorted(len(result.factors) for result in report.combinations) == [1] * n_factors + [n_factors]
    assert {"repeat_items", "new_items"} <= set(report.segments)


def test_the_tables_may_be_frames(tmp_path):
    items = pd.DataFrame({"id": ITEMS, "shelf": [item[-1] for item in ITEMS]})
    study = Study.propose(ONCE, items=items, dir=tmp_path)
    assert study.evaluate({"same-shelf": 1}).metrics["ndcg@10"] > 0


def test_no_factor_scores_all_of_a_huge_catalogue_for_each_request(tmp_path, monkeypatch):
    described = ONCE.assign(land=ONCE.user.str[-1], shelf=ONCE.item.str[-1])
    monkeypatch.setattr(recipe, "HUGE_CATALOGUE", 10)
    text = propose(ONCE, items=described[["item", "shelf"]], users=described[["user", "land"]])
    factors = tomllib.loads(text.study_text(tmp_path / "study.toml"))["factors"]
    assert factors["same-shelf"]["items_per_value"] == recipe.ITEMS_PER_VALUE
    assert "popular-by-land" not in factors


def test_the_command_takes_the_tables(tmp_path, capsys):
    ONCE.assign(land=ONCE.user.str[-1], shelf=ONCE.item.str[-1]).to_csv(
        log := tmp_path / "log.csv", index=False
    )
    said = call_command(capsys, "init", log, "--items", log, "--users", log, "-o", tmp_path / "s.toml").stdout
    assert "same-shelf, popular-by-land." in said
