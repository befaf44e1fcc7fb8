"""[rules] and `where`, from the study file to the report, the export and the served model."""

import json
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import tuner
from tests.candidates import shown, study_of
from tests.studies import (
    Study,
    call_command,
    dated_events,
    stored_trials,
    write_dated_study,
    write_study,
)
from tuner import InputError
from tuner.adaptive.coefficients import Coefficients

ITEMS = '[items]\npath = "items.csv"\n'
RULES = '[rules]\nat_most = { shelf = 3, tags = 4 }\nat_least = { is_new = 1, "price > 90" = 2 }\n'
WEIGHTS, OPTIONS = {"hot": 1, "ucf": 2}, {"hot": {"half_life": "2d"}}
USERS = [f"u{n}" for n in range(30)]


def catalogue(n_items=80):
    """The log's items, and eight more that have no event. The latest to come into fashion are new too."""
    n = np.arange(n_items + 8)
    tags = [f"t{i % 5}|t{i % 7}" if i % 9 else None for i in n]
    columns = {
        "shelf": [f"s{i % 4}" for i in n],
        "tags": tags,
        "price": n * 37 % 101,
        "is_new": 1 * (n >= 76),
    }
    return pd.DataFrame({"item": [f"i{i}" for i in n], **columns}).set_index("item")


def keeps_the_rules(items, table):
    rows = table.loc[list(items)]
    tags = Counter(tag for cell in rows.tags.dropna() for tag in set(cell.split("|")))
    within_caps = rows.shelf.value_counts().max() <= 3 and max(tags.values()) <= 4
    return within_caps and rows.is_new.sum() >= 1 and (rows.price > 90).sum() >= 2


def shop(folder, rules=RULES, split='[split]\nwindow = "10d"\n'):
    path = write_dated_study(folder, dated_events(users=200), trials=10, more=f"{ITEMS}{split}{rules}")
    catalogue().to_csv(folder / "items.csv")
    return Study(path)


def by_user(lists):
    return {user: list(zip(own["item"], own.score, strict=True)) for user, own in lists.groupby("user")}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A study that ran without rules, its trials, and the same study once it has them."""
    folder = tmp_path_factory.mktemp("shop")
    plain = shop(folder, rules="").run(workers=1)
    trials, study = stored_trials(folder / ".tuner/trials.db"), shop(folder)
    return plain, trials, study, study.run(workers=1)


@pytest.fixture(scope="module")
def model(finished, tmp_path_factory):
    finished[2].fit(WEIGHTS, OPTIONS).save(folder := tmp_path_factory.mktemp("model"))
    return tuner.load(folder)


def test_adding_rules_keeps_the_trials_and_tests_every_row_with_them(finished):
    plain, trials, study, report = finished
    assert stored_trials(study.dir / "trials.db") == trials
    for before, after in zip(plain.combinations, report.combinations, strict=True):
        assert (before.weight_set, before.tune) == (after.weight_set, after.tune)
        assert before.test != after.test == study.evaluate(after, users="test").metrics["ndcg@10"]


def test_the_report_says_what_they_cost(finished, tmp_path):
    plain, _, study, report = finished
    cost = report.as_json()["rules"]
    assert plain.as_json()["rules"] is None
    assert cost["with_rules"] == report.recommended.test
    assert cost["change"]["mean"] == pytest.approx(cost["with_rules"] - cost["without_rules"])
    assert (cost["unmet"], cost["slots"], cost["at_most"]) == (0, 10, {"shelf": 3, "tags": 4})
    study.report(html=tmp_path / "report.html")
    assert f"All {cost['lists']} lists met them." in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("split", ['window = "10d"', 'kind = "last"'])
def test_the_test_score_is_that_of_the_lists_that_are_written(split, tmp_path):
    study = shop(tmp_path, split=f"[split]\n{split}\n")
    assert (
        study.folds.tuning_identity()[0]
        == shop(tmp_path, "", f"[split]\n{split}\n").folds.tuning_identity()[0]
    )
    (fold,) = study.folds.test
    users, items = np.array(fold.train.user_ids)[fold.requests.rows], np.array([*fold.train.item_ids, ""])
    metrics = study.evaluate(WEIGHTS, OPTIONS, users="test", metrics=["precision@10", "precision@5"]).metrics
    for k in (10, 5):
        lists = by_user(study.recommend(WEIGHTS, None, OPTIONS, k=k, users=users, held_out=True))
        hits = [
            len(dict(lists[user]).keys() & set(items[fold.answers.of(n)])) for n, user in enumerate(users)
        ]
        assert metrics[f"precision@{k}"] == pytest.approx(np.mean(hits) / k)
        assert all(keeps_the_rules(dict(found), catalogue()) for found in lists.values())


@pytest.mark.parametrize("where", [None, {"tags": ["t1", "t2", "t3"]}, {"shelf": "s1", "is_new": False}])
def test_served_lists_equal_the_batch(where, finished, model):
    batch = by_user(finished[2].recommend(WEIGHTS, None, OPTIONS, k=6, users=[*USERS, "nobody"], where=where))
    assert {user: model.recommend(user, k=6, where=where) for user in batch} == batch
    if where is None:
        assert all(keeps_the_rules(dict(found), catalogue()) for found in batch.values())


def test_a_reserved_slot_can_go_to_an_item_with_no_event(tmp_path):
    model = shop(tmp_path, "[rules]\nat_least = { \"item IN ('i86', 'i87')\" = 1 }").fit(WEIGHTS, OPTIONS)
    assert {model.recommend(user)[-1][0] for user in USERS} == {"i86", "i87"}
    for ruling_out in ({"exclude": ["i86"]}, {"history": ["i86"]}, {"allow": set(model.items) - {"i86"}}):
        assert {model.recommend(user, **ruling_out)[-1][0] for user in USERS} == {"i87"}
    assert "i85" not in model.items


def test_items_with_no_event_keep_the_trials_of_a_split_with_one_cut(tmp_path):
    plain = shop(tmp_path, "", '[split]\nkind = "last"\n').run(workers=1)
    report = shop(tmp_path, split='[split]\nkind = "last"\n').report()
    assert [r.tune for r in report.combinations] == [r.tune for r in plain.combinations]
    assert report.fallback is None


def test_a_list_of_the_only_items_limits_a_reserved_slot_too(tmp_path):
    (tmp_path / "stock.txt").write_text("\n".join(f"i{n}" for n in [*range(60), 85]))
    study = shop(tmp_path, split='only = "stock.txt"\n', rules="[rules]\nat_least = { is_new = 2 }")
    found = dict(study.fit(WEIGHTS, OPTIONS).recommend("u1"))
    assert [item for item in found if int(item[1:]) >= 60] == ["i85"] and len(found) == 10


def test_product_pages_keep_the_rules(tmp_path):
    study = shop(tmp_path, split='[split]\npredict = "together"\n')
    model, shelves = study.fit(WEIGHTS, OPTIONS), study.recommend(WEIGHTS, None, OPTIONS, k=6)
    for anchor, found in by_user(shelves.rename(columns={"anchor": "user"})).items():
        assert model.recommend(history=[anchor], k=6) == found
        assert anchor not in dict(found) and keeps_the_rules(dict(found), catalogue())


def test_an_adaptive_blend_keeps_the_rules(finished):
    neutral = Coefficients.neutral(8, ["hot", "ucf"], [], with_idle_time=False)
    linear = tuple(np.random.default_rng(0).normal(size=len(neutral.linear)))
    blend = tuner.WeightSet({"hot": 0.5, "ucf": 0.5}, OPTIONS, neutral.model_copy(update={"linear": linear}))
    study = finished[2]
    model, lists = study.fit(blend), study.recommend(blend, k=6, users=USERS, shares=True)
    assert by_user(lists) != by_user(study.recommend(blend.plain, k=6, users=USERS))
    for user, found in by_user(lists).items():
        assert model.recommend(user, k=6) == found == sorted(found, key=lambda pair: -pair[1])
        assert keeps_the_rules(dict(found), catalogue())
    for row in lists.head(6).to_dict("records"):
        assert model.explain(row["item"], row["user"]).shares["ucf"] == pytest.approx(row["share.ucf"])


def test_new_users_are_tested_with_the_rules(tmp_path):
    plain = shop(tmp_path, "").run(workers=1)
    report = shop(
        tmp_path, "[rules]\nat_least = { \"item IN ('i85', 'i86', 'i87')\" = 3, \"item < 'i2'\" = 7 }"
    )
    assert report.report().segments["new_users"].test.mean < plain.segments["new_users"].test.mean / 2


def test_lists_that_cannot_meet_a_rule_are_full_and_counted(finished, tmp_path):
    shutil.copytree(finished[2].folder, tmp_path, dirs_exist_ok=True)
    study = shop(tmp_path, "[rules]\nat_most = { shelf = 2 }\nat_least = { is_new = 1 }")
    report = study.report()
    cost = report.as_json()["rules"]
    assert cost["unmet_by_rule"] == {"at most 2 per shelf": cost["lists"], "at least 1 with is_new": 0}
    assert f"In {cost['lists']} of the {cost['lists']} lists a rule could not be met" in " ".join(
        report.verdict()
    )
    done = study.recommend(WEIGHTS, tmp_path / "lists.csv", OPTIONS, users=USERS)
    assert (done.rows, done.breaking_rules) == (300, 30)


@pytest.mark.parametrize("name", ["weights.json", "weights.csv"])
def test_an_export_carries_the_rules(name, finished, tmp_path):
    _, _, study, report = finished
    assert study.export(path := tmp_path / name)["format"] == 3
    without = shop(tmp_path, rules="")
    assert without.evaluate(path, users="test").metrics == {"ndcg@10": report.recommended.test}
    assert without.fit(path).rules == study.fit(path).rules != {}
    assert shop(tmp_path, "[rules]").fit(path).rules == {}
    assert shop(tmp_path, "[rules]\nat_most = { shelf = 9 }").fit(path).rules == {"at_most": {"shelf": 9}}


def test_a_csv_export_keeps_its_rules_under_a_header_in_capitals(finished, tmp_path):
    finished[2].export(path := tmp_path / "weights.csv")
    path.write_text(path.read_text().replace(",rules", ",Rules", 1))
    assert shop(tmp_path, "").fit(path).rules == finished[2].fit(path).rules != {}


def test_a_check_measures_with_the_rules_and_exports_them(finished, tmp_path):
    finished[2].export(path := tmp_path / "weights.json")
    shop(tmp_path, rules="").check(path, since="2024-03-01", output=tmp_path / "next.json", workers=1)
    assert json.loads((tmp_path / "next.json").read_text())["rules"] == json.loads(path.read_text())["rules"]


@pytest.mark.parametrize(
    ("where", "query"),
    [
        ({"shelf": "s1"}, "shelf == 's1'"),
        ({"Shelf": np.array(["s1", "s2"]), "is new": True}, "shelf in ['s1', 's2'] and is_new == 1"),
        ({"price": [37, 74.0, "10"]}, "price in [37, 74, 10]"),
        ({"tags": "t6"}, "tags.fillna('').str.contains('t6')"),
        ({"tags": "t1|t6"}, "tags == 't1|t6'"),
        ({"tags": None}, "tags.isna()"),
        ({"shelf": "none such"}, "price < 0"),
        ({"shelf": []}, "price < 0"),
    ],
)
def test_where_keeps_the_items_with_those_values(where, query, model):
    expected = set(catalogue().query(query, engine="python").index) & set(model.items)
    assert set(dict(model.recommend(k=100, where=where))) == expected
    assert model.recommend("u1", k=4, where=where) == model.recommend("u1", k=4, allow=expected)


def test_where_finds_a_value_however_it_is_written(tmp_path):
    study = shop(tmp_path, "")
    cells = {
        "price": ["1,299.00", "19.99"],
        "kilos": ["1,5", "1.200,25"],
        "rank": ["1", "2"],
        "since": ["2024-01-03", "2024-01-04"],
    }
    pd.DataFrame(cells, ["i1", "i2"]).to_csv(tmp_path / "items.csv", index_label="item")
    model = study.fit(WEIGHTS, OPTIONS)
    for where, expected in [
        ({"price": 1299}, ["i1"]),
        ({"price": np.float32(19.99)}, ["i2"]),
        ({"kilos": 1200.25}, ["i2"]),
        ({"since": pd.Timestamp("2024-01-03")}, ["i1"]),
        ({"rank": True}, []),
        ({"rank": 1}, ["i1"]),  # Python holds it equal to the filter before, which is cached.
    ]:
        assert list(dict(model.recommend(where=where))) == expected
    for value, message in [("< 20", "takes exact values"), (lambda price: price < 20, "a value or a list")]:
        with pytest.raises(InputError, match=message):
            model.recommend(where={"price": value})


def test_the_command_takes_where(finished, tmp_path, capsys):
    command = ["recommend", finished[2].path, "--weights", "ucf=1", "-o", tmp_path / "lists.csv", "--where"]
    assert call_command(capsys, *command, "shelf=s1", "--where", "shelf=s2").returncode == 0
    assert set(catalogue().shelf[pd.read_csv(tmp_path / "lists.csv")["item"]]) == {"s1", "s2"}
    for text, message in {
        "shelf": "Write it as NAME=VALUE",
        "shelf=S1": "no item has",
        "shelv=s1": 'where: the items have no attribute "shelv". Did you mean "shelf"?',
    }.items():
        assert message in call_command(capsys, *command, text).stderr


def test_a_model_keeps_no_column_that_is_about_the_buyers(tmp_path):
    events = pd.DataFrame(dated_events(users=60), columns=["user", "item", "time", "event", "quantity"])
    events = events.assign(email=events.user + "@example.com", shelf=catalogue().shelf[events["item"]].values)
    events[["user", "item", "time", "email", "shelf"]].to_csv(tmp_path / "events.csv", index=False)
    more = '[items]\npath = "events.csv"\n[rules]\nat_most = { shelf = 1 }'
    model = Study(write_study(tmp_path, more=more)).fit({"pop": 1})
    assert model.attributes == ["shelf"]
    assert catalogue().shelf[list(dict(model.recommend(k=4)))].nunique() == 4


def test_an_affinity_says_how_cells_are_split(tmp_path):
    study = shop(tmp_path, '[factors.like]\nkind = "affinity"\nattribute = "tags"\nseparator = ";"')
    catalogue().replace(r"\|", ";", regex=True).to_csv(tmp_path / "items.csv")
    assert len(study.fit({"like": 1}).recommend(where={"tags": "t6"})) == 10


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (
            "at_most = { shelv = 2 }",
            'rules.at_most: the items have no attribute "shelv". Did you mean "shelf"',
        ),
        ("at_most = { shelf = 0 }", "rules.at_most.shelf: this should be greater than or equal to 1"),
        ("at_least = { is_old = 1 }", "rules.at_least: can't evaluate .*The columns are item, shelf"),
        ("at_least = { price = 1 }", 'rules.at_least: "price" is not true or false'),
        ("at_least = { is_new = 3 }\nwithin = 2", "reserves 3 slots .* but within is 2"),
        ("at_mots = { shelf = 2 }", 'Did you mean "at_most"'),
    ],
)
def test_a_mistaken_rule_gets_one_message(rules, message, tmp_path):
    with pytest.raises(InputError, match=message):
        shop(tmp_path, f"[rules]\n{rules}").run(workers=1)


def test_candidates_keep_the_rules_in_testing_in_the_batch_and_in_rerank(tmp_path):
    frame = shown(n_lists=60, longest=60)
    number = frame["item"].str[1:].astype(int)
    frame = frame.assign(seller=number % 5, ours=number % 6 == 0)
    rules = {"at_most": {"seller": 1}, "at_least": {"ours": 1, "fresh > 0.8": 1}}
    study, weights = study_of(frame, tmp_path, metric="precision@3", rules=rules), {"ctr": 2, "margin": 1}
    study.fit(weights).save(tmp_path / "model")
    model = tuner.load(tmp_path / "model")

    served, batch = model.rerank(frame, k=3), study.recommend(weights, k=3)
    assert by_user(served.rename(columns={"request": "user"})) == by_user(batch)
    assert model.rerank(frame.astype(str), k=3)["item"].tolist() == served["item"].tolist()
    assert model.rerank(frame).query("rank <= 3")["item"].tolist() == served["item"].tolist()
    assert len(model.rerank(frame)) == len(frame)
    score = study.evaluate(weights, users="all").metrics["precision@3"]
    assert score == pytest.approx((served.clicked > 0).mean())
    long = served[served.request.map(frame.request.value_counts()) > 40].groupby("request")
    assert long.seller.nunique().min() == 3 and long.ours.any().all() and long.fresh.max().min() > 0.8

    assert len(model.rerank(frame.assign(fresh=np.nan), k=3)) == len(served)
    with pytest.raises(InputError, match='needs one column "seller"'):
        model.rerank(frame.drop(columns="seller"))
    with pytest.raises(InputError, match="reads the label"):
        study_of(frame, tmp_path, rules={"at_least": {"clicked > 0": 1}})
