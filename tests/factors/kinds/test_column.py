"""The column factor: which numbers are missing, and how low values become high scores."""

import json

import numpy as np
import pandas as pd
import pytest

from factors.candidates.lists import CandidateLists
from factors.fitting import FittedFactor
from factors.kinds.column import ScoreColumn
from tests.candidates import study_of
from tuner import Study, load

NONE = -np.inf


def scores(*lists, **options):
    values, lengths = np.float32(np.concatenate(lists)), np.array([*map(len, lists)])
    train = CandidateLists.of(
        [""] * len(lists), lengths, np.arange(len(values), dtype=np.int32), {"x": values}
    )
    (block,) = FittedFactor.fit(ScoreColumn(column="x", **options), train).score(train.histories)
    return block.values.tolist()


def test_only_the_usual_masks_and_listed_numbers_are_missing():
    values = [2, -9999, 9999, -1e9, -3e38, 0]
    assert scores(values) == [2, -9999, 9999, NONE, NONE, 0]
    assert scores(values, missing=[-9999, 0]) == [2, NONE, 9999, NONE, NONE, NONE]
    assert scores(values, missing=9999, prefer="low") == [-2, 9999, NONE, NONE, NONE, 0]


def test_reciprocals_keep_the_order_of_lists_with_zero_or_less():
    lists = [4, 0.5, NONE], [0, 1, 3], [-6, NONE, 2], [0, 0], [NONE]
    expected = [1 / 4, 2, NONE, 1, 1 / 2, 1 / 4, 1 / 8, NONE, 1 / 16, 1, 1, NONE]
    assert scores(*lists, prefer="low", invert="reciprocal") == expected


@pytest.mark.parametrize("invert", ["negative", "reciprocal"])
@pytest.mark.parametrize("dear", [9_999, 10_000, 1e9])
def test_a_round_price_blends_like_one_just_above_it(dear, invert, tmp_path):
    def reranked(price):
        frame = pd.DataFrame({"item": [*"abc"], "price": [5, 50, price], "ctr": [0.2, 0.5, 0.9]})
        shown = pd.concat([frame.assign(request=n, clicked=[0, 1, 0]) for n in range(4)])
        factors = {"ctr": {"kind": "column"}, "price": {"kind": "column", "prefer": "low", "invert": invert}}
        return study_of(shown, tmp_path, factors=factors).fit({"ctr": 1, "price": 1}).rerank(frame)

    at, above = reranked(dear), reranked(dear * 1.0001)
    assert (at.item.tolist(), at.score.tolist()) == (
        above.item.tolist(),
        pytest.approx(above.score, rel=1e-3),
    )


@pytest.fixture(scope="module")
def skewed():
    """Each list's click goes to its best item by ctr^0.7 / price^0.3."""
    random, size = np.random.default_rng(0), 200 * 15
    frame = pd.DataFrame({"request": np.arange(size) // 15, "item": [f"i{n % 15}" for n in range(size)]})
    frame = frame.assign(ctr=random.uniform(0.1, 1, size), price=random.lognormal(3, 1, size).round(2))
    merit = frame.ctr**0.7 / frame.price**0.3
    return frame.assign(clicked=(merit == merit.groupby(frame.request).transform("max")).astype(int))


def test_the_proposed_study_finds_the_reciprocal_of_a_skewed_price(skewed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = Study.propose(skewed, label="clicked")
    best = study.run(workers=1).best
    assert best.weight_set.options == {"price": {"invert": "reciprocal"}}
    assert best.weight_set.weights == pytest.approx({"ctr": 0.7, "price": 0.3}, abs=0.03)
    study.fit(best).save("model")
    assert load("model").rerank(skewed, k=1).clicked.mean() > 0.95


def test_weights_that_do_not_say_how_to_invert_mean_the_negative(skewed, tmp_path):
    weights, price = {"ctr": 0.5, "price": 0.5}, {"kind": "column", "column": "price", "prefer": "low"}
    factors = {"ctr": {"kind": "column"}, "price": price}
    study = study_of(skewed, tmp_path, factors=factors, production={"weights": weights})
    export = {"format": 1, "factors": {"price": price}, "weight_sets": [{"weights": weights}]}
    (tmp_path / "weights.json").write_text(json.dumps(export))
    negative, reciprocal = (
        study.evaluate(weights, {"price": {"invert": invert}}).metrics
        for invert in ("negative", "reciprocal")
    )
    assert study.evaluate(weights).metrics == study.evaluate(tmp_path / "weights.json").metrics == negative
    assert study.run(workers=1).production.weight_set.options == {"price": {"invert": "negative"}}
    assert negative != reciprocal
