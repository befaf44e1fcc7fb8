"""Each kind against a slow, dense reading of its definition."""

import math
from dataclasses import replace
from decimal import Decimal
from functools import cache
from itertools import permutations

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


@pytest.mark.parametrize(("name", "shrink"), SIMILARITIES)
def test_item_knn_with_more_links_than_are_kept(log, monkeypatch, name, shrink):
    monkeypatch.setattr(item_to_item, "KEPT_LINKS", 1)
    for size in (1, 7, 1000, "all"):
        expected = (log[0] > 0) @ nearest(log[0].T > 0, name, shrink, size).T
        assert_scores(log, expected, "item-knn", similarity=name, shrink=shrink, neighbors=size)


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

    by_users = np.argsort(-(times > 0).sum(axis=0), kind="stable")
    leading = vectors.copy()
    leading[by_users] *= (vectors[by_users] > 0).cumsum(axis=0) <= 2
    assert (leading != vectors).any()
    expected = decayed(times, 0.6) @ vectors @ leading.T
    assert_scores(log, expected, "affinity", attribute=names, separator="|", decay=0.6, items_per_value=2)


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


def test_ease_on_the_leading_items_is_ease_on_a_log_of_only_those(log):
    times = log[0]
    leading = np.sort(np.argsort(-(times > 0).sum(axis=0), stable=True)[:9])
    expected = np.zeros(times.shape)
    expected[:, leading] = all_scores(factor("ease", l2=3), training(times[:, leading]))[0]
    assert_scores(log, expected, "ease", l2=3, max_items=9)


def normalised(has):
    return has / np.sqrt(np.outer(has.sum(axis=1), has.sum(axis=0)).clip(min=1))


def test_item_knn_with_full_damping_is_the_normalised_gram_matrix(log):
    has = log[0] > 0
    links = normalised(has).T @ normalised(has)
    np.fill_diagonal(links, 0)
    assert_scores(log, has @ links, "item-knn", damping=1)


def test_user_knn_counts_recent_and_rare_items_more(log):
    has = log[0] > 0
    overlaps = decayed(log[0], 0.6) * has.sum(axis=0).clip(min=1) ** -0.3 @ has.T
    similarities = overlaps / np.sqrt(np.outer(has.sum(axis=1), has.sum(axis=1)).clip(min=1))
    np.fill_diagonal(similarities, 0)
    assert_scores(log, similarities @ has, "user-knn", decay=0.6, damping=0.3)


def test_spectral(log):
    has = log[0] > 0
    vectors, roots = np.linalg.svd(normalised(has))[2][:8].T, np.sqrt(has.sum(axis=0).clip(min=1))
    expected = decayed(log[0], 0.5) / roots @ vectors @ vectors.T * roots
    assert_scores(log, expected, "spectral", atol=1e-4, dimensions=8, decay=0.5)


def strongest(matrix, count):
    """Keeps what exceeds each row's entry number count + 1."""
    rounded = np.pad(matrix, ((0, 0), (0, count))).round(6)
    return matrix * (matrix.round(6) > -np.sort(-rounded)[:, [count]])


@pytest.mark.parametrize(("window", "size"), [(1, 100), (3, 5)])
def test_co_visitation(log, window, size):
    times = log[0]
    counts = np.zeros((times.shape[1],) * 2)
    for row in times:
        for (one, age), (other, other_age) in permutations(ages(row).items(), 2):
            if abs(age - other_age) <= window:
                counts[one, other] += 1 / max(abs(age - other_age), 1)
    links = strongest(counts / counts.sum(axis=1, keepdims=True).clip(min=1e-9), size)
    first_hop, options = decayed(times, 0.6) @ links, {"atol": 1e-5, "window": window, "neighbors": size}
    assert_scores(log, first_hop, "co-visitation", **options)
    assert_scores(log, strongest(first_hop, size) @ links, "co-visitation", hops=2, **options)


def test_co_visitation_counts_each_visit_to_an_item():
    train = training([[1, 2, 4]])
    # The user chose the items 0, 1, 0 and 2, in that order.
    items, steps, starts = np.int32([0, 0, 1, 2]), np.int32([1, 3, 2, 4]), np.int32([0, 4])
    train = replace(train, histories=replace(train.histories, items=items, steps=steps, starts=starts))
    scores = all_scores(factor("co-visitation", window=1, decay=0.5), train)
    of_first = 0.5 + 0.5**3
    np.testing.assert_allclose(scores[0, 0], [1 + 0.25, of_first * 2 / 3, of_first / 3], rtol=1e-6)


def faded(times, days):
    return ((times > 0) * 0.5 ** ((times.max() - times) / days)).sum(axis=0)


def test_a_half_life_may_be_a_share_of_the_events(log):
    times = log[0]
    later = (times[..., None] < times[times > 0]).mean(axis=2)
    assert_scores(log, [((times > 0) * 0.5 ** (later / 0.2)).sum(axis=0)] * 40, "popularity", half_life="20%")


def test_popularity_among_established_users(log):
    times = log[0]
    first_days = np.where(times > 0, times, 99).min(axis=1, keepdims=True)
    assert_scores(log, [(times >= first_days + 3).sum(axis=0)] * 40, "popularity", skip_first="3d")


def test_trend(log):
    recent, usual = faded(log[0], 1), faded(log[0], 7)
    expected = log[0].any(axis=0) * (recent / recent.sum() * usual.sum() + 5) / (usual + 5)
    assert_scores(log, [expected] * 40, "trend", half_life="1d", baseline="1w")


def test_item_age(log):
    times, known = log[0], log[0].any(axis=0)
    since_first = np.where(times > 0, times.max() - times, 0).max(axis=0)
    since_last = times.max() - times.max(axis=0)
    assert_scores(log, [known * 2 / (2 + since_last)] * 40, "item-age", since="last", midpoint="2d")
    assert_scores(log, [since_first / (2 + since_first)] * 40, "item-age", prefer="old", midpoint="2d")
