"""The lists that keep the rules, against a search of every possible list."""

from collections import Counter
from itertools import combinations

import numpy as np
import pytest

from factors.events.rules import item_rules
from factors.rules import RuleOptions
from factors.tables.coding import coded
from tuner.ranking.blending import RankedList
from tuner.rules import keeping
from tuner.rules.keeping import RuleKeeper


class GivenRanking:
    """Ranks the candidates by given scores, and notes how many items it was asked for."""

    def __init__(self, scores, candidates=None):
        self.scores, self.deepest = np.asarray(scores, float), 0
        self.candidates = np.ones(len(scores), bool) if candidates is None else candidates

    def expect(self, k, masks):
        pass

    def best(self, k, blend=0, *, wanted=None, with_shares=False, tie_break=None):
        self.deepest = max(self.deepest, k)
        order = np.argsort(-self.scores, kind="stable")
        items = order[(self.candidates if wanted is None else self.candidates & wanted)[order]][:k]
        return RankedList(items, self.scores[items], {"only": self.scores[items]} if with_shares else {})


def keeper_of(caps=(), quotas=(), wanted=None, within=None):
    """Caps are pairs of cells and a limit, and quotas pairs of a mask and a limit."""
    options = RuleOptions(
        at_most={f"cap{n}": limit for n, (_, limit) in enumerate(caps)},
        at_least={f"quota{n}": limit for n, (_, limit) in enumerate(quotas)},
        within=within,
    )
    rules = item_rules(options, [coded(cells) for cells, _ in caps], [meets for meets, _ in quotas])
    return RuleKeeper(rules, np.ones(len(rules.starts) - 1, bool), wanted)


def broken(items, caps, quotas):
    counts = [Counter(v for item in items for v in set(cells[item].split("|")) if v) for cells, _ in caps]
    over = [max(count.values(), default=0) > limit for count, (_, limit) in zip(counts, caps, strict=True)]
    under = [sum(meets[item] for item in items) < limit for meets, limit in quotas]
    return {rule for rule, is_broken in enumerate(over + under) if is_broken}


def random_rules(random, n_items, n_caps, n_quotas, most_values):
    def cell(n_values):
        size = random.choice(most_values + 1, p=[0.1, *[0.9 / most_values] * most_values])
        return "|".join(random.choice(list("abcdef"[:n_values]), size))

    caps = [
        ([cell(n_values) for _ in range(n_items)], int(random.integers(1, 3)))
        for n_values in random.integers(2, 7, n_caps)
    ]
    quotas = [(random.random(n_items) < 0.3, int(random.integers(1, 3))) for _ in range(n_quotas)]
    return caps, quotas


@pytest.fixture(params=["whole", "growing"])
def pools(request, monkeypatch):
    """With the first pool as small as can be, a dozen items take the paths of a large catalogue."""
    if request.param == "growing":
        for name, value in {"LEADING_PER_SLOT": 1, "QUOTA_DEPTH": 0, "GROWTH": 2, "DEEP_POOL": 6}.items():
            monkeypatch.setattr(keeping, name, value)


def test_a_list_never_breaks_a_rule_that_could_be_met(pools):
    random, outcomes = np.random.default_rng(0), Counter()
    for _ in range(150):
        n_items, k, n_caps = random.integers(3, 13), int(random.integers(1, 6)), random.integers(0, 4)
        caps, quotas = random_rules(random, n_items, n_caps, random.integers(n_caps == 0, 4), 3)
        wanted = random.random(n_items) < 0.9
        keeper = keeper_of(caps, quotas, wanted)
        for _ in range(2):  # The second request meets what the first has left in the keeper.
            ranking = GivenRanking(random.permutation(n_items), random.random(n_items) < 0.9)
            found = keeper.best(ranking, k, with_shares=True)
            order = ranking.best(n_items, wanted=wanted).items.tolist()
            assert found.items.tolist() == [item for item in order if item in found.items]
            assert len(found.items) == min(k, len(order))
            assert (
                found.scores.tolist() == found.shares["only"].tolist() == ranking.scores[found.items].tolist()
            )
            ours = broken(found.items, caps, quotas)
            assert ours == set(found.unmet_rules)
            others = (broken(items, caps, quotas) for items in combinations(order, len(found.items)))
            assert not ours or not any(theirs < ours for theirs in others)
            outcomes[bool(ours)] += 1
    assert min(outcomes[True], outcomes[False]) > 60


def test_under_a_cap_and_a_quota_it_is_the_list_that_starts_best():
    random, compared = np.random.default_rng(1), 0
    for _ in range(200):
        caps, quotas = random_rules(random, 12, 1, 1, 1)
        ranking, k = GivenRanking(random.permutation(12)), int(random.integers(2, 6))
        lists = combinations(ranking.best(12).items.tolist(), k)
        if best := next((items for items in lists if not broken(items, caps, quotas)), None):
            assert keeper_of(caps, quotas).best(ranking, k).items.tolist() == list(best)
            compared += 1
    assert compared > 100


def test_rules_that_cannot_be_met_give_way_as_little_as_they_can(pools):
    ranking, only_last = GivenRanking(-np.arange(12)), np.arange(12) == 11
    found = keeper_of([(list("aaaaaabbbbbb"), 1)], [(only_last, 2)]).best(ranking, 4)
    assert (found.items.tolist(), found.unmet_rules) == ([0, 1, 6, 11], (0, 1))


def test_a_filter_on_a_capped_value_does_not_search_the_catalogue():
    categories, brands = ["lamps", "rugs"] * 5_000, [str(n // 6) for n in range(10_000)]
    keeper = keeper_of([(categories, 2), (brands, 1)], wanted=np.arange(10_000) % 2 == 0)
    found = keeper.best(ranking := GivenRanking(-np.arange(10_000)), 4)
    assert (found.items.tolist(), found.unmet_rules) == ([0, 6, 12, 18], (0,))
    assert ranking.deepest < 100


def test_items_that_tie_take_turns_in_a_reserved_slot():
    random, is_new = np.random.default_rng(2), np.arange(500) >= 460
    keeper = keeper_of(quotas=[(is_new, 1)])
    last = Counter(keeper.best(GivenRanking(random.random(500) * ~is_new), 10).items[-1] for _ in range(400))
    assert last.keys() == set(range(460, 500))
    assert max(last.values()) < 25


def test_slots_after_within_follow_the_ranking():
    found = keeper_of([(list("aaabbb"), 1)], within=2).best(GivenRanking(-np.arange(6)), 5)
    assert (found.items.tolist(), found.unmet_rules) == ([0, 3, 1, 2, 4], ())
