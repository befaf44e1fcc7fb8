"""Each kind against a slow, dense reading of its definition."""

import math
from decimal import Decimal
from functools import cache

import numpy as np
import pytest

from factors.kinds import ease, item_to_item
from tests.factors.kinds.logs import all_scores, factor, random_log, training


@pytest.fixture(params=range(4))
def log(request):
    return random_log(request.param)


def assert_scores(log, expected, kind, atol=1e-9, **options):
    times, attributes = log
    (scores,) = all_scores(factor(kind, **options), training(times, **attributes))
    np.testing.assert_allclose(scores, expected, rtol=1e-6, atol=atol)


def ages(row):
    return {item: len(set(row[row > row[item]])) for item in np.flatnonzero(row)}


def decayed(times, decay):
    weights = np.zeros(times.shape)
    for user, row in enumerate(times):
        for item, age in ages(row).items():
            weights[user, item] = decay**age
    return weights


def entropy(*counts):
    return sum(counts) * Decimal(sum(counts)).ln() - sum(k * Decimal(k).ln() for k in counts if k)


@cache
def similarity(name, shrink, both, first, second, neither):
    """In 28 digits and then rounded, so that only mathematically equal values tie."""
    if name == "jaccard":
        return round(Decimal(both) / (both + first + second + shrink), 18)
    if name == "cosine":
        return round(both / (Decimal((both + first) * (both + second)).sqrt() + shrink), 18)
    margins = entropy(both + first, second + neither) + entropy(both + second, first + neither)
    return round(1 - 1 / (1 + 2 * (margins - entropy(both, first, second, neither))), 18)


def nearest(has, name, shrink, size):
    """Rows × rows: the similarity of each row's neighbours, and 0 for the others."""
    sets = [set(np.flatnonzero(row)) for row in has]
    everything = set().union(*sets)
    kept = np.zeros((len(sets), len(sets)))
    for row, a in enumerate(sets):
        values = {
            other: similarity(name, shrink, len(a & b), len(a - b), len(b - a), len(everything - a - b))
            for other, b in enumerate(sets)
            if other != row and a & b
        }
        for other in sorted(values, key=lambda n: (-values[n], n))[: None if size == "all" else size]:
            kept[row, other] = values[other]
    return kept


SIMILARITIES = [("jaccard", 0), ("jaccard", 3), ("cosine", 0), ("cosine", 3), ("loglikelihood", 0)]


@pytest.mark.parametrize(("name", "shrink"), SIMILARITIES)
def test_user_knn(log, name, shrink):
    has = log[0] > 0
    for size in (1, 2, 7, 1000, "all"):
        expected = nearest(has, name, shrink, size) @ has
        assert_scores(log, expected, "user-knn", similarity=name, shrink=shrink, neighbors=size)


@pytest.mark.parametrize(("name", "shrink"), SIMILARITIES)
def test_item_knn(log, name, shrink):
    for size in (1, 2, 7, 1000, "all"):
        expected = decayed(log[0], 0.5) @ nearest(log[0].T > 0, name, shrink, size).T
        assert_scores(log, expected, "item-knn", similarity=name, shrink=shrink, neighbors=size, decay=0.5)


def test_item_knn_with_more_links_than_are_kept(log, monkeypatch):
    monkeypatch.setattr(item_to_item, "KEPT_LINKS", 20)
    assert_scores(log, (log[0] > 0) @ nearest(log[0].T > 0, "cosine", 0, "all"), "item-knn")


@pytest.mark.parametrize(("window", "decay"), [(1, 0), (2, 1), (5, 0.6)])
def test_transitions(log, window, decay):
    times = log[0]
    follows = np.zeros((times.shape[1],) * 2)
    for row in times:
        for earlier, earlier_age in ages(row).items():
            for later, later_age in ages(row).items():
                if 0 < earlier_age - later_age <= window:
                    follows[earlier, later] += 1 / (earlier_age - later_age)
    follows /= np.maximum(follows.sum(axis=1, keepdims=True), 1e-9)
    assert_scores(log, decayed(times, decay) @ follows, "transitions", window=window, decay=decay)


def test_popularity(log):
    has, countries = log[0] > 0, np.array(log[1]["users"]["country"])
    overall = has.sum(axis=0)
    assert_scores(log, [overall] * len(has), "popularity")
    prior = 20 * overall / has.any(axis=1).sum()
    by_country = [
        has[countries == country].sum(axis=0) + prior if country else overall for country in countries
    ]
    assert_scores(log, by_country, "popularity", by="country")


@pytest.mark.parametrize("names", [["tags"], ["tags", "colour"], ["series"]])
def test_affinity(log, names):
    times, attributes = log
    # Too narrow to link many items, so its scores are sparse. Item 0's " solo" is on no training item.
    attributes["items"]["series"] = ["a| solo", "a", "a |b", "b|b", *[None] * 20]
    columns = [(name, attributes["items"][name]) for name in names]
    values = [
        {(name, value.strip()) for name, cells in columns if cells[item] for value in cells[item].split("|")}
        for item in range(times.shape[1])
    ]
    trained = [own for own, column in zip(values, times.T, strict=True) if column.any()]
    idf = {v: math.log(len(trained) / max(sum(v in own for own in trained), 1)) for v in set().union(*values)}
    vectors = np.array([[weight * (value in own) for value, weight in idf.items()] for own in values])
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
    expected = decayed(times, 0.6) @ vectors @ vectors.T
    assert_scores(log, expected, "affinity", attribute=names, separator="|", decay=0.6)


@pytest.mark.parametrize("restart", [0.02, 0.15, 0.9])
def test_random_walk(log, restart):
    has = log[0] > 0
    to_item, to_user = (side / np.maximum(side.sum(axis=1, keepdims=True), 1) for side in (has, has.T))
    expected = restart * to_item @ np.linalg.inv(np.eye(has.shape[1]) - (1 - restart) * to_user @ to_item)
    assert_scores(log, expected, "random-walk", atol=1e-5, restart=restart)


def test_ease_is_a_ridge_regression_of_each_item_on_the_others(log, monkeypatch):
    monkeypatch.setattr(ease, "STRIP", 7)
    has = (log[0] > 0).astype(float)
    expected = np.zeros(has.shape)
    for item in range(has.shape[1]):
        others = np.delete(has, item, axis=1)
        gram = others.T @ others + 3 * np.eye(others.shape[1])
        expected[:, item] = others @ np.linalg.solve(gram, others.T @ has[:, item])
    assert_scores(log, expected, "ease", atol=1e-6, l2=3)
