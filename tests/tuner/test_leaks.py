"""Attributes that were set after the held-out events are not recommended. Honest ones are, however strong."""

import csv
import json
from collections import Counter

import numpy as np
import pytest

from tuner import InputError, Study
from tuner.dashboard.ranking import LiveRanking
from tuner.workspace import Workspace

N_USERS, N_ITEMS, DAY = 900, 300, 86_400
START = 1_700_000_000
SPLITS = [{"kind": "forward"}, {"kind": "last", "n": 1, "min_items": 2, "tune_users": 200, "test_users": 100}]
BY_USER = {"kind": "popularity", "by": "trait"}
BY_ITEM = {"kind": "affinity", "attribute": "trait", "separator": "|"}


def random_choices(events_a_user=4, n_groups=1, n_items=N_ITEMS):
    """Each user's items in time order, drawn evenly from the catalogue of the user's group."""
    rng = np.random.default_rng(0)
    catalogues = [np.arange(group, n_items, n_groups) for group in range(n_groups)]
    return [rng.choice(catalogues[user % n_groups], events_a_user, replace=False) for user in range(N_USERS)]


def study_of(folder, choices, side, traits, factor, **keys):
    rng = np.random.default_rng(1)
    rows = [
        f"u{user},i{item},{time}\n"
        for user, items in enumerate(choices)
        for item, time in zip(items, np.sort(rng.integers(START, START + 100 * DAY, len(items))), strict=True)
    ]
    (folder / "events.csv").write_text("user,item,time\n" + "".join(rows))
    described = "".join(f"{side[0]}{number},v{trait}\n" for number, trait in enumerate(traits))
    (folder / "traits.csv").write_text(f"{side},trait\n{described}")
    return {
        "metric": "ndcg@10",
        "events": {"path": folder / "events.csv"},
        f"{side}s": {"path": folder / "traits.csv"},
        "factors": {"popular": {"kind": "popularity"}, "trait": factor},
        "search": {"trials": 20},
    } | keys


def leaks(folder, *arguments, **keys):
    return Workspace(study_of(folder, *arguments, **keys), dir=folder).leaks


def test_a_present_favourite_is_recommended_nowhere(tmp_path):
    choices = random_choices(n_items=60)
    keys = study_of(tmp_path, choices, "user", [items[-1] for items in choices], BY_USER)
    keys["factors"]["knn"] = {"kind": "user-knn"}
    keys["production"] = {"weights": {"trait": 1}}
    trusting = keys | {"users": keys["users"] | {"trusted": ["trait"]}}
    flattered = Study(trusting, dir=tmp_path).run(workers=1)  # whose trials stay in the database
    assert "trait" in flattered.recommended.weight_set.used and flattered.recommended.test > 0.4

    study = Study(keys, dir=tmp_path)
    report = study.run(workers=1)
    assert all("trait" not in result.weight_set.used + result.factors for result in report.results)
    assert report.recommended.test < 0.15 and report.production is None
    assert report.fallback.weight_set.used == ("popular",)
    assert (
        '"trait" is left out' in report.verdict()[-1] and 'users.trusted = ["trait"]' in report.verdict()[-1]
    )
    assert study.evaluate(report.recommended, users="test").metrics["ndcg@10"] == report.recommended.test

    export = study.export(tmp_path / "weights.json")
    assert "trait" not in json.dumps([export[key] for key in ("recommended", "adaptive", "weight_sets")])
    with pytest.raises(InputError, match="is left out"):
        study.export(tmp_path / "named.json", combination=["trait"])
    study.report(html=tmp_path / "report.html", csv=tmp_path / "report.csv")
    with (tmp_path / "report.csv").open(newline="") as file:
        assert not [column for column in next(csv.reader(file)) if "trait" in column]
    ranking = LiveRanking(lambda: Workspace(keys, dir=tmp_path)).current()
    assert {name for row in ranking.rows for name in row.weight_set.weights} == {"knn", "popular"}
    assert [*ranking.verdict.sentences, *ranking.verdict.warnings] == report.verdict()
    assert study.status()["finished"]


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("favourite", ["last item", "last item's category", "any item"])
def test_favourites_are_noticed(tmp_path, split, favourite):
    choices = random_choices(n_items=100)
    traits = {
        "last item": [items[-1] for items in choices],
        "last item's category": [items[-1] % 5 for items in choices],
        "any item": [items[user % 4] for user, items in enumerate(choices)],
    }
    assert list(leaks(tmp_path, choices, "user", traits[favourite], BY_USER, split=split)) == ["trait"]


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize(("n_groups", "n_items"), [(3, 300), (30, 300), (30, 3000)])
@pytest.mark.parametrize("side", ["user", "item"])
def test_countries_with_their_own_catalogues_pass(tmp_path, split, n_groups, n_items, side):
    countries = np.arange(N_USERS if side == "user" else n_items) % n_groups
    factor = BY_USER if side == "user" else BY_ITEM
    assert not leaks(tmp_path, random_choices(3, n_groups, n_items), side, countries, factor, split=split)


def test_items_that_list_all_their_buyers_are_noticed(tmp_path):
    choices = random_choices()
    buyers = [
        "|v".join(str(u) for u, items in enumerate(choices) if item in items) for item in range(N_ITEMS)
    ]
    assert "on items with 5 users or more" in leaks(tmp_path, choices, "item", buyers, BY_ITEM)["trait"]


def test_all_time_bestsellers_are_noticed(tmp_path):
    """Five items sell only in the last days, and the table puts them in the top tier with one older item."""
    choices = [np.append(0, items + 1) for items in random_choices()]
    keys = study_of(tmp_path, choices, "item", [], BY_ITEM)
    hits = [N_ITEMS + 1 + user % 5 for user in range(N_USERS)]
    with (tmp_path / "events.csv").open("a") as file:
        file.writelines(
            f"u{user},i{item},{START + 100 * DAY + 900 * user}\n" for user, item in enumerate(hits)
        )
    sales = Counter([*np.concatenate(choices).tolist(), *hits])
    tiers = "".join(f"i{item},{'top' if count > 100 else ''}\n" for item, count in sales.items())
    (tmp_path / "traits.csv").write_text(f"item,trait\n{tiers}")
    keys["items"]["include_new"] = True
    assert "even with another user's history" in Workspace(keys, dir=tmp_path).leaks["trait"]


def test_a_study_of_nothing_but_leaks_is_refused(tmp_path):
    choices = random_choices(n_items=60)
    keys = study_of(
        tmp_path, choices, "user", [items[-1] for items in choices], BY_USER, factors={"a": BY_USER}
    )
    with pytest.raises(InputError, match=r'No factor is left to tune\. "a" is left out'):
        Study(keys, dir=tmp_path).run(workers=1)


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("source", ["all events", "a stated taste"])
def test_a_favourite_category_fails_only_if_it_comes_from_all_events(tmp_path, split, source):
    rng, categories = np.random.default_rng(2), np.arange(N_ITEMS) % 10
    stated = np.arange(N_USERS) % 10
    odds = [np.where(categories == taste, 4, 1) for taste in stated]
    choices = [rng.choice(N_ITEMS, 4, replace=False, p=weights / weights.sum()) for weights in odds]
    chosen = [categories[rng.choice(items)] for items in choices]
    keys = study_of(
        tmp_path, choices, "user", chosen if source == "all events" else stated, BY_USER, split=split
    )
    keys["items"] = {"derive": {"category": "'v' || item[2:]::INTEGER % 10"}}
    found = Workspace(keys, dir=tmp_path).leaks
    assert ["had not yet chosen" in reason for reason in found.values()] == [True] * (source == "all events")


def drifting_choices():
    """Each user mostly keeps to one of ten categories, and now and then moves on to another."""
    rng, choices = np.random.default_rng(3), []
    for _ in range(N_USERS):
        tastes = rng.integers(10, size=6)[np.cumsum(rng.random(6) < 0.25) % 6]
        choices.append(tastes + 10 * rng.integers(10, size=6))
    return choices


ROLLING = {"window": "1d", "tune_windows": 20, "test_windows": 20}


@pytest.mark.parametrize("predict", ["window", "next"])
@pytest.mark.parametrize("favourite", ["most frequent item", "most frequent category", "first category"])
def test_the_most_frequent_of_all_events_is_noticed_in_short_windows(tmp_path, predict, favourite):
    choices = drifting_choices()
    traits = {
        "most frequent item": [np.bincount(items).argmax() for items in choices],
        "most frequent category": [np.bincount(items % 10).argmax() for items in choices],
        "first category": [items[0] % 10 for items in choices],
    }
    keys = {"split": ROLLING | {"predict": predict}}
    if favourite == "most frequent item":  # No table gives the categories.
        keys["items"] = {"derive": {"name": "'v' || item[2:]"}}
    found = leaks(tmp_path, choices, "user", traits[favourite], BY_USER, **keys)
    assert bool(found) == (favourite != "first category")


def test_short_windows_are_pooled(tmp_path):
    choices = random_choices()
    buyers = [
        "|v".join(str(u) for u, items in enumerate(choices) if item in items) for item in range(N_ITEMS)
    ]
    assert leaks(tmp_path, choices, "item", buyers, BY_ITEM, split=ROLLING | {"window": "2h"})


@pytest.mark.parametrize("predict", ["next", "together"])
def test_a_history_is_not_swapped_for_the_same_users(tmp_path, predict):
    split = {"predict": predict, "kind": "users"}
    assert not leaks(tmp_path, random_choices(6, 30), "item", np.arange(N_ITEMS) % 30, BY_ITEM, split=split)
