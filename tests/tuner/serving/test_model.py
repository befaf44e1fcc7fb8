import json
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Literal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tuner
from factors.factor import Factor, SharedRows
from factors.kinds import KINDS as KINDS_BY_NAME
from tests.studies import DATED_FACTORS, call_command, dated_events, write_dated_study
from tuner import InputError, Study
from tuner.serving import batches
from tuner.store.arrayfile import read_arrays

COLUMNS = ["user", "item", "time", "event", "quantity"]
ROWS = dated_events(users=60, items=30)
EVENTS = pd.DataFrame(ROWS, columns=COLUMNS)
KINDS = {
    "popularity": {"by": "odd", "half_life": "9d"},
    "history": {"where": "event = 'view'", "decay": 0.7, "half_life": "9d", "event_weight": "quantity"},
    "user-knn": {"neighbors": 7, "similarity": "loglikelihood"},
    "item-knn": {"neighbors": 5, "decay": 0.6},
    "transitions": {"where": "quantity > 1"},
    "affinity": {"attribute": "length", "event_weight": "ln(1 + quantity)"},
    "queues": {"attribute": "length", "significance": 1},
    "ease": {"l2": 10},
    "als": {"dimensions": 4},
    "random-walk": {},
    "co-visitation": {"hops": 2, "neighbors": 8},
    "spectral": {"dimensions": 4, "half_life": "9d"},
    "trend": {"half_life": "2d", "baseline": "50%"},
    "item-age": {"midpoint": "9d"},
}


def study_of(folder, factors, events=EVENTS, exclude_seen="event = 'buy'"):
    tables = {
        "users": {"derive": {"odd": "ascii(user[-1]) % 2"}},
        "items": {"derive": {"length": "length(item)"}},
    }
    split = {"kind": "last", "exclude_seen": exclude_seen}
    return Study({"events": {"data": events}, "split": split, "factors": factors} | tables, dir=folder)


def reloaded(model, folder):
    model.save(folder / "model")
    return tuner.load(folder / "model")


def test_every_kind_can_be_sent_to_the_workers_of_recommend(tmp_path, monkeypatch):
    def through_a_file(batch, *_):
        yield batch.lists(batch.blocks[0])
        batches._write_batch(tmp_path / "batch", batch)
        yield from (batches._lists_of_block(tmp_path / "batch", block) for block in batch.blocks[1:])

    study = study_of(tmp_path, {kind: {"kind": kind, **options} for kind, options in KINDS.items()})
    expected = study.recommend(dict.fromkeys(KINDS, 1), shares=True)
    monkeypatch.setattr(batches, "block_size", lambda _: 16)
    monkeypatch.setattr(batches, "LEAST_MAPPED_BYTES", 100)
    monkeypatch.setattr("tuner.serving.recommending.make_lists", through_a_file)
    assert study.recommend(dict.fromkeys(KINDS, 1), shares=True).equals(expected)


@pytest.mark.parametrize("seed", range(len(KINDS) + 2))
def test_known_users_get_the_lists_of_recommend(seed, tmp_path):
    random, scales = np.random.default_rng(seed), ["max", "global", "rank", "reciprocal-rank"]
    kinds = [list(KINDS)[seed]] if seed < len(KINDS) else list(KINDS)
    factors = {
        f"{kind}-{scale}": {
            "kind": kind,
            **KINDS[kind],
            "scale": scale,
            "floor": random.choice([0, 0.01, 0.3]),
        }
        for kind in kinds
        for scale in (scales if len(kinds) == 1 else [random.choice(scales)])
    }
    study = study_of(tmp_path, factors, exclude_seen=[True, False, "event = 'buy'"][seed % 3])
    for weights in (
        [{name: 1} for name in factors]
        if len(kinds) == 1
        else [dict(zip(factors, random.random(len(factors)), strict=True))]
    ):
        model = reloaded(study.fit(weights), tmp_path)
        for user, expected in study.recommend(weights, k=25).groupby("user"):
            assert model.recommend(user=user, k=25) == list(
                zip(expected["item"], expected["score"], strict=True)
            )


@pytest.mark.parametrize("exclude_seen", [True, "event = 'buy'"])
def test_an_outlier_is_served_from_its_own_history(tmp_path, exclude_seen):
    rows = dated_events(users=80, items=160)
    items, end = sorted({row[1] for row in rows}), max(row[2] for row in rows)
    kinds = {item: ["buy", "view"][n % 3 == 0] for n, item in enumerate([*items[8:], "robots.txt"])}
    crawled = pd.DataFrame(
        rows + [("bot", i, end + 99, kind, 1) for i, kind in kinds.items()], columns=COLUMNS
    )
    factors = {kind: {"kind": kind, **KINDS[kind]} for kind in ("popularity", "affinity")}
    study, weights = study_of(tmp_path, factors, crawled, exclude_seen), dict.fromkeys(factors, 1)
    model, lists = reloaded(study.fit(weights), tmp_path), study.recommend(weights, k=200).groupby("user")
    served = model.recommend(user="bot", k=200)
    assert "robots.txt" not in model.items
    allowed = {
        item for item in items if item not in kinds or (kinds[item] == "view" and exclude_seen is not True)
    }
    assert set(dict(served)) == allowed
    assert set(study.recommend(weights, users=["bot"], k=200, held_out=True)["item"]) == allowed
    clean = study_of(tmp_path, factors, crawled[crawled["user"] != "bot"], exclude_seen).fit(weights)
    for user, own in lists:
        expected = served if user == "bot" else clean.recommend(user=user, k=200)
        assert (
            list(zip(own["item"], own["score"], strict=True)) == expected == model.recommend(user=user, k=200)
        )


def test_an_outlier_gets_als_scores_as_a_stranger_with_its_events_would(tmp_path):
    rows = dated_events(users=80, items=160)
    crawled = [("bot", item, rows[0][2], "view", 1) for item in sorted({row[1] for row in rows})[8:]]
    events = pd.DataFrame(rows + crawled, columns=COLUMNS)
    study = study_of(tmp_path, {"als": {"kind": "als", **KINDS["als"]}}, events, exclude_seen=True)
    model, listed = study.fit({"als": 1}), study.recommend({"als": 1}, users=["bot"])
    expected = model.recommend(history=events[events["user"] == "bot"])
    assert len({score for _, score in expected}) > 1
    assert model.recommend(user="bot") == expected == list(zip(listed["item"], listed["score"], strict=True))


@pytest.fixture(scope="module")
def personal(tmp_path_factory):
    """Factors whose fit no single event changes much, and a model of them."""
    folder, kinds = (
        tmp_path_factory.mktemp("study"),
        ("history", "item-knn", "transitions", "affinity", "ease"),
    )
    study = study_of(folder, {kind: {"kind": kind, **KINDS[kind]} for kind in kinds})
    return reloaded(study.fit(dict.fromkeys(kinds, 1)), folder)


def test_what_is_no_id_is_refused_and_not_ignored(personal):
    with pytest.raises(InputError, match="A tuple was given as an ID"):
        personal.recommend(user="u1", exclude=personal.recommend(user="u1"))
    with pytest.raises(InputError, match="ndarray was given as an ID"):
        personal.recommend(history=EVENTS[["item", "time"]].to_numpy())


def test_options_need_a_dict_for_each_factor(tmp_path):
    with pytest.raises(InputError, match="a dict for each factor"):
        study_of(tmp_path, {"ease": {"kind": "ease"}}).fit({"ease": 1}, {"ease": 10})


@pytest.mark.parametrize(
    "form", ["dicts", "series", "named tuples", "pandas", "polars", "arrow", "datetimes", "text"]
)
def test_a_stranger_with_a_users_events_gets_that_users_list(personal, form):
    for user in ("u1", "u2", "u3"):
        own = EVENTS[EVENTS["user"] == user].sample(frac=1, random_state=0)
        dated = own.assign(time=pd.to_datetime(own["time"], unit="s"))
        history = {
            "dicts": own.to_dict("records"),
            "series": [row for _, row in own.assign(note=pd.NA).iterrows()],
            "named tuples": own.itertuples(),
            "pandas": own,
            "polars": pl.from_pandas(dated),
            "arrow": pa.table(dated),
            "datetimes": dated,
            "text": dated.astype({"time": str}),
        }[form]
        assert personal.recommend(history=history, k=30) == personal.recommend(user=user, k=30)


def test_new_events_join_the_users_own(personal):
    own = EVENTS[EVENTS["user"] == "u1"].to_dict("records")
    first = personal.recommend(user="u1")[0][0]
    new = [{"item": first, "time": datetime(2024, 4, 1, tzinfo=UTC), "event": "buy", "quantity": 2}]
    found = personal.recommend(user="u1", history=new, k=30)
    assert found == personal.recommend(history=own + new, k=30) and first not in dict(found)
    assert first in dict(personal.recommend(user="u1", history=[first], k=30))  # most events are views


def test_bare_items_are_oldest_first_and_unknown_ones_are_ignored(personal):
    assert personal.recommend(history=["i3", "what?", "i20"]) == personal.recommend(history=["i3", "i20"])
    assert personal.recommend(history=["i3", "i20"]) != personal.recommend(history=["i20", "i3"])
    counts = EVENTS.drop_duplicates(["user", "item"])["item"].value_counts()
    for found in (
        personal.recommend(user="nobody"),
        personal.recommend(history=["what?"]),
        personal.recommend(),
    ):
        assert [counts[item] for item, _ in found] == counts[:10].tolist()


def test_a_kept_list_of_allowed_items_follows_the_callers_changes(personal, monkeypatch):
    monkeypatch.setattr("tuner.serving.filters.LONG_LIST", 3)
    whole = personal.recommend(user="u5", k=99)
    in_stock = [item for item, _ in whole[::2]]
    for _ in range(2):
        assert personal.recommend(user="u5", k=4, allow=in_stock) == whole[:8:2]
        assert personal.recommend(user="u5", k=3, allow=in_stock, exclude=in_stock[:1]) == whole[2:8:2]
    in_stock[0] = whole[1][0]
    for form in (list, set, np.array, pd.Series):
        assert personal.recommend(user="u5", k=3, allow=form(in_stock)) == [whole[n] for n in (1, 2, 4)]
    in_stock[0] = pd.NA
    assert personal.recommend(user="u5", k=3, allow=in_stock) == whole[2:8:2]


@pytest.mark.parametrize("user", ["u5", "nobody"])
def test_few_excluded_items_and_many_give_the_same_list(personal, monkeypatch, user):
    whole = personal.recommend(user, k=9)
    exclude = [item for item, _ in whole[::2]]
    assert personal.recommend(user, k=4, exclude=exclude) == whole[1::2]
    monkeypatch.setattr("tuner.serving.model.MOST_PASSED_OVER", 0)
    assert personal.recommend(user, k=4, exclude=exclude) == whole[1::2]


def test_allow_and_exclude_only_filter(personal):
    whole, allow = personal.recommend(user="u5", k=99), {f"i{n}" for n in range(0, 99, 2)}
    kept = [pair for pair in whole if pair[0] in allow - {"i4", "i8"}]
    assert personal.recommend(user="u5", k=5, allow=allow, exclude=["i4", "i8", 7]) == kept[:5]
    assert personal.recommend(user="u5", allow=[]) == []


def test_threads_share_it(personal):
    def ask(n):
        return personal.recommend(user=f"u{n % 60}", history=[{"item": "i4", "event": "view", "quantity": n}])

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(ask, range(100))) == list(map(ask, range(100)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k": 0}, "k is 0"),
        ({"history": [{"sku": "i1"}]}, 'has no "item"'),
        ({"history": [("i1", "soon")]}, "'soon' is not a time"),
        ({"history": [("i1", 1_710_000_000_000)]}, "not in the log's unit"),
        ({"history": [("i1", "2024-04-01"), "i2"]}, "Give all or none"),
        ({"history": [{"item": "i1", "quantity": -1}]}, "finite and not negative"),
        ({"user": ["u1", "u2"]}, "Give one ID"),
        ({"allow": EVENTS[["item"]]}, "Give its column"),
        ({"scores": {"eas": {}}}, 'Did you mean "ease"'),
    ],
)
def test_bad_requests(personal, arguments, message):
    with pytest.raises(InputError, match=message):
        personal.recommend(**arguments)


def test_the_command_saves_a_model_that_needs_nothing_else(tmp_path, capsys):
    path = write_dated_study(tmp_path / "study", factors=DATED_FACTORS + 'where = "quantity > 0"', trials=5)
    study, weights = Study(path), path.with_name("weights.json")
    model = study.fit(study.run(workers=1).recommended)
    study.export(weights)
    assert call_command(capsys, "fit", path, "--weights", weights, "-o", tmp_path / "model").returncode == 0
    new = study.recommend(weights, users=[196])
    assert model.recommend(user=196) == list(zip(new["item"], new["score"], strict=True))
    assert (
        new["item"].tolist()
        == study.recommend({"hot": 1}, None, {"hot": {"half_life": "2d"}}, users="x")["item"].tolist()
    )
    shutil.rmtree(path.parent)
    code = """import sys, tuner
model = tuner.load("model")
print([model.recommend(user="u1", history=["i70"]), model.recommend()])
print({"optuna", "sqlalchemy", "duckdb", "plotly", "pandas"} & set(sys.modules))"""
    lines = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).splitlines()
    assert lines == [str([model.recommend(user="u1", history=["i70"]), model.recommend()]), "set()"]


def edit_description(folder, **changes):
    about = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(about | changes))


def flip_a_bit(folder):
    content = bytearray((file := next(folder.glob("arrays-*"))).read_bytes())
    content[-500] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (flip_a_bit, "damaged"),
        (lambda folder: next(folder.glob("arrays-*")).unlink(), "damaged"),
        (lambda folder: (folder / "model.json").write_text("{"), "damaged"),
        (lambda folder: edit_description(folder, exclude_seen=False), "damaged or was edited"),
        (lambda folder: edit_description(folder, format=99), "has format 99.*Upgrade"),
        (shutil.rmtree, "has no model.json"),
    ],
)
def test_a_damaged_or_newer_folder_is_refused(personal, tmp_path, damage, message):
    personal.save(tmp_path / "model")
    damage(tmp_path / "model")
    with pytest.raises(InputError, match=message):
        tuner.load(tmp_path / "model")


def test_saving_replaces_only_a_model_and_leaves_no_part(personal, tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="something other than a saved model"):
        personal.save(tmp_path)
    earlier = reloaded(study_of(tmp_path / "work", {"p": {"kind": "popularity"}}).fit({"p": 1}), tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr("tuner.serving.saving.write_text", lambda *_: 1 / 0)
        for name in ("model", "new"):
            with pytest.raises(ZeroDivisionError):
                personal.save(tmp_path / name)
    assert {path.name for path in tmp_path.iterdir()} <= {"notes.txt", "model", "work"}
    assert tuner.load(tmp_path / "model").recommend() == earlier.recommend()
    assert reloaded(personal, tmp_path).weights == personal.weights
    assert len(list((tmp_path / "model").iterdir())) == 2 and earlier.recommend()


def test_a_model_that_is_saved_during_a_load_is_not_taken_for_damage(personal, tmp_path, monkeypatch):
    study_of(tmp_path / "work", {"p": {"kind": "popularity"}}).fit({"p": 1}).save(tmp_path / "model")

    def overtaken(*arguments):
        monkeypatch.undo()
        personal.save(tmp_path / "model")
        return read_arrays(*arguments)

    monkeypatch.setattr("tuner.serving.saving.read_arrays", overtaken)
    assert tuner.load(tmp_path / "model").weights == personal.weights


def test_any_frame_shares_the_trials_and_the_lists_of_its_file(tmp_path):
    path = write_dated_study(tmp_path, ROWS, trials=5)
    report, table = Study(path).run(workers=1), tomllib.loads(path.read_text())
    expected = Study(path).recommend(report.recommended)
    for frame in (EVENTS, pl.from_pandas(EVENTS), pa.table(EVENTS)):
        study = Study(table | {"name": "shop", "events": {"data": frame}}, dir=tmp_path / ".tuner")
        assert study.report().as_json() == report.as_json()
        assert study.recommend(report.recommended).equals(expected)


class Rarity(Factor):
    kind: Literal["rarity"] = "rarity"
    power: float = 1

    def fit(self, train):
        return {"row": (1 + train.matrix.sum(axis=0)) ** -np.float32(self.power)}

    def score_users(self, fitted, histories):
        return [SharedRows(fitted["row"][None], np.zeros(len(histories.users), np.int32))]


def test_a_kind_of_your_own_is_exported_and_served_or_refused_clearly(tmp_path):
    path, weights = write_dated_study(tmp_path, trials=5), tmp_path / "weights.json"
    study = Study(path, factors={"rare": Rarity(power=2)})
    study.run(workers=1)
    study.export(weights, combination="rare")
    model = Study(path, factors={"rare": Rarity()}).fit(weights)
    assert model.recommend(user="u1") == study.fit({"rare": 1}).recommend(user="u1")
    with pytest.raises(InputError, match='"rarity" is not built in'):
        Study(path).evaluate(weights)
    with pytest.raises(InputError, match=r'your own kind "rarity".*kinds='):
        reloaded(model, tmp_path)
    assert tuner.load(tmp_path / "model", kinds=[Rarity]).recommend(user="u1") == model.recommend(user="u1")


class OwnTrend(Rarity):
    """It has no option and no revision that would tell it from the built-in kind."""

    kind: Literal["trend"] = "trend"
    revision = KINDS_BY_NAME["trend"].revision


def test_a_kind_of_your_own_and_the_built_in_one_of_its_name_stay_apart(tmp_path):
    path = write_dated_study(tmp_path, trials=5, factors='[factors.ours]\nkind = "trend"\n')
    study = Study(path, factors={"theirs": OwnTrend()})
    assert study.evaluate({"ours": 1}) != study.evaluate({"theirs": 1})
    model = study.fit({"ours": 1, "theirs": 1})
    model.save(tmp_path / "model")
    assert tuner.load(tmp_path / "model", kinds=[OwnTrend]).recommend("u1") == model.recommend("u1")

    # An export of version 0.2 doesn't list the user's own factors.
    old = {"format": 1, "factors": {"x": {"kind": "trend"}}, "weight_sets": [{"weights": {"x": 1}}]}
    (weights := tmp_path / "old.json").write_text(json.dumps(old))
    assert Study(path, factors={"x": OwnTrend()}).evaluate(weights) == study.evaluate({"theirs": 1})
    for factors in ({}, {"x": KINDS_BY_NAME["trend"]()}):
        with pytest.raises(InputError, match='"trend" is not built in, but your own'):
            Study(path, factors=factors).evaluate(weights)


def test_an_exports_exclude_seen_and_sql_apply_whatever_the_study_says(tmp_path):
    factors = '[factors.again]\nkind = "history"\nevent_weight = "quantity"\n'
    study = Study(
        write_dated_study(tmp_path, factors=factors, more="[split]\nexclude_seen = \"event = 'buy'\"")
    )
    tested, weights = study.run(workers=1).best.test, tmp_path / "weights.json"
    study.export(weights)
    expected = study.recommend(weights)
    for exclude_seen in ("true", "false"):
        other = Study(write_dated_study(tmp_path, more=f"[split]\nexclude_seen = {exclude_seen}"))
        assert other.recommend(weights).equals(expected)
        assert other.evaluate(weights, users="test").metrics == {"ndcg@10": tested}


@pytest.mark.parametrize("exclude_seen", ["true", "\"event = 'buy'\""])
def test_a_csv_exports_exclude_seen_applies_too(tmp_path, exclude_seen):
    study = Study(write_dated_study(tmp_path, trials=5, more=f"[split]\nexclude_seen = {exclude_seen}"))
    study.run(workers=1)
    study.export(weights := tmp_path / "weights.csv")
    other = Study(write_dated_study(tmp_path, more="[split]\nexclude_seen = false"))
    assert other.recommend(weights).equals(study.recommend(weights))


def test_embeddings_and_item_numbers_are_saved_and_other_scores_are_passed(tmp_path):
    random, users, items = (
        np.random.default_rng(0),
        EVENTS.user.unique().tolist(),
        EVENTS.item.unique().tolist(),
    )
    vectors = {f"{side}_embeddings": random.normal(size=(n, 4)) for side, n in (("user", 60), ("item", 30))}
    np.savez(tmp_path / "als.npz", user_ids=users, item_ids=items, **vectors)
    margins = pd.DataFrame({"item": items, "score": random.normal(size=30)})
    listed = dict(zip(items, [-1, -2, -3, -1e9, 99], strict=False))
    top = pd.DataFrame(
        [(u, *pair) for u in users for pair in listed.items()], columns=["user", "item", "score"]
    )
    sources = {"als": {"path": str(tmp_path / "als.npz")}, "margin": {"data": margins}, "top": {"data": top}}
    sources["top"]["missing"] = 99
    study = study_of(tmp_path, {name: {"kind": "scores", **source} for name, source in sources.items()})
    weights, retrained = dict.fromkeys(sources, 1), {name: sources[name] for name in ("als", "top")}
    model = reloaded(study.fit(weights, retrained), tmp_path)
    study.recommend(weights, tmp_path / "lists.csv", retrained, k=30)
    bought = EVENTS[EVENTS.event == "buy"]
    for user, rows in pd.read_csv(tmp_path / "lists.csv").groupby("user"):
        own = dict.fromkeys(bought.item[bought.user == user], np.nan)  # no candidates, so no error
        found = model.recommend(user, k=30, scores={"top": listed | own})
        assert [item for item, _ in found] == rows.item.tolist()
    with pytest.raises(InputError, match="NaN"):
        model.recommend(scores={"top": {items[0]: np.nan}})

    by_margin = reloaded(study.fit({"margin": 1}), tmp_path).recommend("stranger", k=30)
    assert [item for item, _ in by_margin] == margins.sort_values("score").item.tolist()[::-1]


@pytest.mark.parametrize("table", ["events", "factor"])
def test_an_event_that_the_log_would_leave_out_is_left_out_of_a_request(tmp_path, table):
    (tmp_path / "log.csv").write_text("user,item,quantity\n1,x,2\n1,y,-1\n2,y,1\n2,z,1\n")
    keys = {"events": {"path": "log.csv"}, "factor": {"kind": "history", "event_weight": "quantity"}}
    keys[table]["where"] = "quantity > 0 AND user <> 'NA'"
    study = {"events": keys["events"], "split": {"exclude_seen": False}, "factors": {"own": keys["factor"]}}
    tuner.Study(study, data=tmp_path, dir=tmp_path / "store").fit({"own": 1}).save(tmp_path / "model")
    model = tuner.load(tmp_path / "model")
    bought, returned = ({"user": 9, "item": item, "quantity": n} for item, n in (("z", 1), ("y", -3)))
    assert model.recommend(history=[bought, returned]) == model.recommend(history=["z"])
