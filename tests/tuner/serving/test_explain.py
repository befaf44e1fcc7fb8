"""`Model.explain`, against each factor's raw scores for a history that really lacks an item."""

import json
from typing import Literal

import numpy as np
import pytest

import tuner
from factors.factor import Factor
from tests.studies import Study, dated_events, write_dated_study
from tuner import InputError
from tuner.serving import explaining

FACTORS = """
[factors.pop]
kind = "popularity"
[factors.users]
kind = "user-knn"
neighbors = 20
[factors.items]
kind = "item-knn"
decay = 0.8
[factors.next]
kind = "transitions"
[factors.ease]
kind = "ease"
[factors.als]
kind = "als"
dimensions = 4
"""
LIVE = '[split]\npredict = "next"'


class Neighbours(Factor):
    """A user's own kind: the closer an item's number is to those of the history, the better."""

    kind: Literal["neighbours"] = "neighbours"

    def fit(self, train):
        numbers = np.array([int(item[1:]) for item in train.item_ids])
        return {"closeness": (1 / (1 + np.abs(numbers - numbers[:, None] - 0.25))).astype(np.float32)}

    def score_users(self, fitted, histories):
        return [histories.matrix @ fitted["closeness"]]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    path = write_dated_study(tmp_path_factory.mktemp("shop"), dated_events(users=150), factors=FACTORS)
    return Study(path, factors={"own": Neighbours()})


@pytest.fixture(scope="module")
def model(study):
    return study.fit(dict.fromkeys(study.file.factors, 1))


def raw_score(model, name, history, item):
    """By the path of a request, which shares nothing with the block that `explain` scores."""
    (block,) = model._recommender.blend.terms[name].fitted.score(model._histories(None, history))
    row = block.toarray()[0] if hasattr(block, "toarray") else block[0]
    return max(float(row[model.items.index(item)]), 0 if name != "als" and name != "ease" else -np.inf)


def test_removing_the_item_that_is_named_first_lowers_the_raw_score_the_most(model):
    random, judged = np.random.default_rng(0), set()
    for _ in range(8):
        history = random.choice(model.items, 6, replace=False).tolist()
        item, score = model.recommend(history=history)[random.integers(3)]
        why = model.explain(item, history=history, k=6)
        assert (why.score, sum(why.shares.values()), why.items["pop"]) == (score, pytest.approx(1), [])
        assert set(why.because) <= set(history)
        for name in why.shares.keys() - {"pop"}:
            whole = raw_score(model, name, history, item)
            falls = {
                own: whole - raw_score(model, name, [i for i in history if i != own], item) for own in history
            }
            expected = {own: fall for own, fall in falls.items() if fall > 1e-6 * abs(whole)}
            assert dict(why.items[name]) == pytest.approx(expected, rel=1e-3)
            if expected:
                assert why.items[name][0][1] == pytest.approx(max(falls.values()), rel=1e-3)
                judged.add(name)
    assert judged == {"users", "items", "next", "ease", "als", "own"}


def test_a_known_users_shares_are_those_of_the_batch(study, model, tmp_path):
    model.save(tmp_path / "model")
    loaded = tuner.load(tmp_path / "model", kinds=[Neighbours])
    own_items = {item for user, item, *_ in dated_events(users=150) if user == "u7"}
    for row in study.recommend(model.weights, users=["u7"], k=3, shares=True).to_dict("records"):
        why = loaded.explain(row["item"], user="u7", k=2)
        assert why.shares == pytest.approx({name: row[f"share.{name}"] for name in model.weights})
        assert len(why.because) == 2 and set(why.because) <= own_items
        assert why.items["als"]


def test_a_long_history_is_searched_in_groups(study, monkeypatch):
    model = study.fit({"own": 1})
    history, scored = [item for item in model.items if item not in ("i40", "i0")], []
    exact, score_users = model.explain("i40", history=history), Neighbours.score_users
    monkeypatch.setattr(explaining, "MOST_LEFT_OUT", 12)
    monkeypatch.setattr(explaining, "KEPT_GROUPS", 3)
    monkeypatch.setattr(
        Neighbours, "score_users", lambda *a: scored.append(len(a[2].users)) or score_users(*a)
    )
    history.sort(key=lambda item: int(item[1:]))
    assert model.explain("i40", history=history).because[0] == exact.because[0] == "i39"
    assert sum(scored) < len(history) / 2


def test_a_user_with_no_history_has_shares_and_no_items(model):
    why = model.explain(model.recommend()[0][0])
    assert (next(iter(why.shares.items())), why.because) == (("pop", 1), [])


def test_an_item_that_has_no_score_gets_a_message(model):
    with pytest.raises(InputError, match='the model has no item "nothing"'):
        model.explain("nothing", "u1")
    with pytest.raises(InputError, match="their history rules it out"):
        model.explain("i5", history=["i5"])


def test_because_names_only_other_items_that_matter(tmp_path):
    factors = FACTORS + '[factors.again]\nkind = "history"\n'
    more, history = "[split]\nexclude_seen = false", ["i1", "i2", "i30"]
    study = Study(write_dated_study(tmp_path, dated_events(users=150), factors=factors, more=more))
    again = study.fit({"again": 1, "items": 1}).explain("i1", history=history)
    assert again.is_repeat and again.items["again"][0][0] == "i1" and "i1" not in again.because

    personal, popular = study.fit({"items": 1}), study.fit({"pop": 50, "items": 1})
    item = next(item for item, _ in popular.recommend(history=history) if item not in history)
    why = popular.explain(item, history=history)
    assert why.items["items"] and (why.because, why.is_repeat) == ([], False)
    why = personal.explain(item, history=history)
    assert why.because[0] == why.items["items"][0][0]


def test_only_unknown_items_give_the_new_users_list_unless_the_blend_has_an_opinion(tmp_path):
    path = write_dated_study(tmp_path, factors=FACTORS + '[factors.rare]\nkind = "rarity"\n', more=LIVE)
    for weights, is_like_new in [({"items": 1}, True), ({"items": 1, "pop": 1}, False)]:
        chosen = {"weights": weights, "new_users": {"weights": {"rare": 1}}}
        (tmp_path / "w.json").write_text(json.dumps({"format": 3, "weight_sets": [chosen]}))
        model = Study(path).fit(tmp_path / "w.json")
        found = model.recommend(history=["brand new"])
        assert (found == model.recommend()) is is_like_new
        assert model.explain(found[0][0], history=["brand new"]).score == found[0][1]
