"""Chooses what to recommend to users who have no history yet, and measures it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from factors.data import Indices
from factors.fingerprint import fingerprint
from factors.folds import Answers, Fold, Phase, Requests
from tuner.evaluation.measuring import Ranks, groups_to_fit
from tuner.execution.workers import Workers
from tuner.ranking.blending import Blender
from tuner.ranking.rows import Rows
from tuner.ranking.scaling import Scaling
from tuner.rules.keeping import keeper_for, places_in
from tuner.spec.metric import Metric
from tuner.spec.weights import Choices, WeightSet
from tuner.store.keyed import KeyedFactor, KeyedFactors
from tuner.store.store import Store
from tuner.store.tasks import Fit, Task, run_tasks


@dataclass(frozen=True)
class Fallback:
    """The best of the factors that need no history, by the tuning folds' new users."""

    weight_set: WeightSet
    tune: float
    test_ranks: Ranks | None  # None if no test fold has a new user


def choose_fallback(store: Store, factors: KeyedFactors, metric: Metric, workers: Workers) -> Fallback | None:
    usable = {name: f for name, f in factors.items() if f.factor and not f.factor.needs_history()}
    if not usable or not store.folds.refits_for_test:
        return None
    # If nobody was new, or every factor missed the new users, the known users stand in with no history.
    strangers = [_Strangers(n, were_new=False) for n in store.folds.numbers("tune")]
    alone = [weight_set for name, factor in usable.items() for weight_set in _variants_alone(name, factor)]
    for tuning in filter(None, (_newcomers(store, "tune"), strangers)):
        scores = [ranks.mean(metric) for ranks in _ranks(store, usable, alone, tuning, workers, metric.k)]
        if score := max(scores):
            best, testing = alone[scores.index(score)], _newcomers(store, "test")
            if not testing:
                return Fallback(best, score, None)
            (test_ranks,) = _ranks(store, usable, [best], testing, workers, metric.k, with_rules=True)
            return Fallback(best, score, test_ranks)
    return None


def _variants_alone(name: str, factor: KeyedFactor) -> list[WeightSet]:
    """Alone, a factor ranks alike under every floor and scale, so the first of each variant will do."""
    choices = factor.all_choices()[:: factor.n_columns // factor.n_variants]
    return [WeightSet({name: 1.0}, {name: choice} if choice else {}) for choice in choices]


class _Strangers(NamedTuple):
    """Names the requests with no history that one fold's fit serves."""

    number: int  # of the fold
    were_new: bool  # whether they are its newcomers, or its known users without their histories

    def fold(self, store: Store) -> Fold:
        fold = store.folds.all[self.number]
        if self.were_new:
            assert fold.newcomers
            return fold.newcomers
        nobody = np.full(len(fold.requests), -1, np.int32)
        return replace(fold, requests=Requests(fold.train.histories, nobody, fold.train.allowed))


@dataclass(frozen=True)
class _BlockScores:
    """The raw scores of some strangers. Each fit's are computed on first use."""

    store: Store
    factors: KeyedFactors
    fold: int
    requests: Requests
    _variants: dict[int, list[Rows]] = field(default_factory=dict)  # by the id of their group

    def rows(self, name: str, choices: Choices) -> Rows:
        group, position = self.factors[name].group_of(choices)
        if id(group) not in self._variants:
            self._variants[id(group)] = self.store.compute(group, self.fold, self.requests)
        return self._variants[id(group)][position]

    def scaling(self, name: str, choices: Choices) -> Scaling:
        return self.store.scaling(self.factors[name], choices)


def _newcomers(store: Store, phase: Phase) -> list[_Strangers]:
    return [_Strangers(n, were_new=True) for n in store.folds.numbers(phase) if store.folds.all[n].newcomers]


def _ranks(
    store: Store,
    factors: KeyedFactors,
    weight_sets: Sequence[WeightSet],
    strangers: Sequence[_Strangers],
    workers: Workers,
    k: int,
    with_rules: bool = False,
) -> list[Ranks]:
    """Ranks the strangers' answers under each weight set, with a task for each fold.

    They are ranked in lists of k items, which `with_rules` keep the study's rules, if it has any.
    """
    used = {name: factors[name] for weight_set in weight_sets for name in weight_set.used}
    about = [w.as_json() for w in weight_sets], [(f.fingerprint, f.keys) for f in used.values()]
    key = f"newcomers-{fingerprint(strangers, k, with_rules, *about)}"
    if (ranks := store.recall(key)) is None:
        groups = groups_to_fit(used, weight_sets)
        tasks = [
            Task(
                partial(_rank_fold, store, used, weight_sets, of_fold, k, with_rules),
                [Fit(group, of_fold.number) for group in groups],
            )
            for of_fold in strangers
        ]
        ranks = np.concatenate(run_tasks(store, tasks, workers))
        store.remember(key, ranks)
    answers = Answers.joined([of_fold.fold(store).answers for of_fold in strangers])
    return [Ranks(answers, column) for column in ranks.T]


def _rank_fold(
    store: Store,
    factors: KeyedFactors,
    weight_sets: Sequence[WeightSet],
    strangers: _Strangers,
    k: int,
    with_rules: bool,
) -> Indices:
    """The answers' ranks, as items × weight sets. Strangers all get one list, so it is made only once."""
    fold, blender = strangers.fold(store), Blender(weight_sets)
    answers = fold.answers
    users, user_of_item = np.unique(fold.requests.rows[answers.requests], return_inverse=True)
    by_user = np.split(np.argsort(user_of_item, kind="stable"), np.bincount(user_of_item).cumsum()[:-1])
    ranks, size = np.empty((len(answers.items), len(blender.weight_sets)), np.int32), fold.requests.block_size
    for start in range(0, len(users), size):
        block = replace(fold.requests, rows=users[start : start + size])
        scores = _BlockScores(store, factors, strangers.number, block)
        for ranking, entries in zip(blender.apply(block, scores), by_user[start : start + size], strict=True):
            items, item_of_entry = np.unique(answers.items[entries], return_inverse=True)
            if with_rules and fold.train.rules:
                keeper, blends = keeper_for(fold.train), range(len(weight_sets))
                of_items = places_in([keeper.best(ranking, k, blend) for blend in blends], items)
            else:
                of_items = ranking.ranks(items, k)
            ranks[entries] = of_items[item_of_entry]
    return ranks
