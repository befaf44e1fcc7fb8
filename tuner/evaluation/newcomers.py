"""Chooses what to recommend to users who have no history yet, and measures it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from factors.data import Indices
from factors.fingerprint import fingerprint
from factors.folds import Answers, Fold, Phase, Requests
from tuner.evaluation.measuring import Ranks
from tuner.ranking.blending import Blender
from tuner.ranking.rows import Rows
from tuner.ranking.scaling import Scaling
from tuner.spec.metric import Metric
from tuner.spec.weights import Choices, WeightSet
from tuner.store.keyed import KeyedFactor, KeyedFactors
from tuner.store.store import Store


@dataclass(frozen=True)
class Fallback:
    """The best of the factors that need no history, by the tuning folds' new users."""

    weight_set: WeightSet
    tune: float
    test_ranks: Ranks | None  # None if no test fold has a new user


def choose_fallback(store: Store, factors: KeyedFactors, metric: Metric) -> Fallback | None:
    usable = {name: f for name, f in factors.items() if f.factor and not f.factor.needs_history()}
    if not usable or not store.folds.refits_for_test:
        return None
    # If nobody was new, or every factor missed the new users, the known users stand in with no history.
    strangers = {n: _as_strangers(fold) for n, fold in enumerate(store.folds.tune)}
    for tuning in filter(None, (_newcomers(store, "tune"), strangers)):
        score, best = _best_alone(store, usable, metric, tuning)
        if score:
            testing = _newcomers(store, "test")
            test_ranks = _ranks(store, usable[best.support[0]], [best], testing)[0] if testing else None
            return Fallback(best, score, test_ranks)
    return None


def _best_alone(
    store: Store, factors: KeyedFactors, metric: Metric, folds: dict[int, Fold]
) -> tuple[float, WeightSet]:
    """The highest score that one factor reaches, and with which choices."""
    tried: list[tuple[float, WeightSet]] = []
    for name, factor in factors.items():
        # Alone, a factor ranks alike under every floor and scale, so the first of each variant will do.
        choices = factor.all_choices()[:: factor.n_columns // factor.n_variants]
        weight_sets = [WeightSet({name: 1.0}, {name: choice} if choice else {}) for choice in choices]
        scores = [ranks.mean(metric) for ranks in _ranks(store, factor, weight_sets, folds)]
        tried += zip(scores, weight_sets, strict=True)
    return max(tried, key=lambda trial: trial[0])


@dataclass(frozen=True)
class _OneFactorsScores:
    store: Store
    factor: KeyedFactor
    variants: list[Rows]

    def rows(self, _: str, choices: Choices) -> Rows:
        return self.variants[self.factor.variant_of(choices)]

    def scaling(self, _: str, choices: Choices) -> Scaling:
        return self.store.scaling(self.factor, choices)


def _newcomers(store: Store, phase: Phase) -> dict[int, Fold]:
    """Returns the phase's folds of newcomers, by the number of the fold whose fit serves them."""
    return {n: new for n in store.folds.numbers(phase) if (new := store.folds.all[n].newcomers)}


def _as_strangers(fold: Fold) -> Fold:
    strangers = np.full(len(fold.requests), -1, np.int32)
    return replace(fold, requests=Requests(fold.train.histories, strangers, fold.train.allowed))


def _ranks(
    store: Store, factor: KeyedFactor, weight_sets: Sequence[WeightSet], folds: dict[int, Fold]
) -> list[Ranks]:
    options = [weight_set.options for weight_set in weight_sets]
    users = [fold.requests.rows for fold in folds.values()]
    key = f"newcomers-{fingerprint(list(folds), factor.fingerprint, factor.keys, options, *users)}"
    if (ranks := store.recall(key)) is None:
        blender = Blender(weight_sets)
        ranks = np.concatenate([_rank_fold(store, factor, blender, *fold) for fold in folds.items()])
        store.remember(key, ranks)
    answers = Answers.joined([fold.answers for fold in folds.values()])
    return [Ranks(answers, column) for column in ranks.T]


def _rank_fold(store: Store, factor: KeyedFactor, blender: Blender, number: int, fold: Fold) -> Indices:
    """The answers' ranks, as items × weight sets. Strangers all get one list, so it is made only once."""
    answers = fold.answers
    users, user_of_item = np.unique(fold.requests.rows[answers.requests], return_inverse=True)
    by_user = np.split(np.argsort(user_of_item, kind="stable"), np.bincount(user_of_item).cumsum()[:-1])
    ranks, size = np.empty((len(answers.items), len(blender.weight_sets)), np.int32), fold.requests.block_size
    for start in range(0, len(users), size):
        block = replace(fold.requests, rows=users[start : start + size])
        scores = _OneFactorsScores(store, factor, store.compute(factor, number, block))
        for ranking, entries in zip(blender.apply(block, scores), by_user[start : start + size], strict=True):
            items, item_of_entry = np.unique(answers.items[entries], return_inverse=True)
            ranks[entries] = ranking.ranks(items)[item_of_entry]
    return ranks
