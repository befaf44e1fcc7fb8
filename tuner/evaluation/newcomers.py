"""Chooses what to recommend to users who have no history yet, and measures it."""

from dataclasses import dataclass, replace

import numpy as np

from factors.data import Holdout, HoldoutName
from factors.fingerprint import fingerprint
from tuner.evaluation.measuring import Ranks
from tuner.ranking.blend import ranks_of
from tuner.ranking.log_scores import walk_log_scores
from tuner.spec.metric import Metric
from tuner.spec.weights import WEIGHT_STEPS, Choices, WeightSet
from tuner.store.keyed import KeyedFactor, KeyedFactors
from tuner.store.store import Store, block_size


@dataclass(frozen=True)
class Fallback:
    """The best of the factors that need no history, by the tuning window's new users."""

    weight_set: WeightSet
    tune: float
    test_ranks: Ranks | None  # None if the test window has no new user


def choose_fallback(store: Store, factors: KeyedFactors, metric: Metric) -> Fallback | None:
    split = store.split
    usable = {
        name: keyed for name, keyed in factors.items() if keyed.factor and not keyed.factor.needs_history()
    }
    if not usable or not split.trains_twice:
        return None
    # Where nobody was new, or every factor missed the new users, the known users stand in with no history.
    for tuning in (split.tune.newcomers, replace(split.tune, users=np.full_like(split.tune.users, -1))):
        score, name, choice = _best_alone(store, usable, metric, tuning) if tuning else (0.0, "", {})
        if score:
            break
    else:
        return None
    new = split.test.newcomers
    tested = _ranks(store, usable[name], [choice], "test", new)[0] if new else None
    return Fallback(WeightSet({name: 1.0}, {name: choice} if choice else {}), score, tested)


def _best_alone(
    store: Store, usable: dict[str, KeyedFactor], metric: Metric, tuning: Holdout
) -> tuple[float, str, Choices]:
    """The highest score of one factor, with its name and its choices."""
    tried = []
    for name, keyed in usable.items():
        # Alone, a factor ranks alike under every floor and scale.
        choices = list({keyed.variant_of(choice): choice for choice in keyed.all_choices()[::-1]}.values())[
            ::-1
        ]
        found = _ranks(store, keyed, choices, "tune", tuning)
        tried += [(ranks.mean(metric), name, choice) for ranks, choice in zip(found, choices, strict=True)]
    return max(tried, key=lambda trial: trial[0])


def _ranks(
    store: Store, factor: KeyedFactor, choices: list[Choices], name: HoldoutName, new: Holdout
) -> list[Ranks]:
    """Most new users are strangers, who all get one list."""
    key = f"newcomers-{fingerprint(name, factor.fingerprint, factor.test_keys, choices, new.users)}"
    if (ranks := store.recall(key)) is None:
        ranks, size = np.empty((len(new.items), len(choices)), np.int32), block_size(new.train)
        owners = new.users.repeat(np.diff(new.starts))
        order = np.argsort(owners, kind="stable")
        users, firsts = np.unique(owners[order], return_index=True)
        places = iter(np.split(order, firsts[1:]))
        for block in np.split(users, range(size, len(users), size)):
            columns = store.scaled(factor, choices, store.compute(factor, name, block))
            for user in walk_log_scores(new.train, block, columns):
                held, alike = np.unique(new.items[own := next(places)], return_inverse=True)
                ranks[own] = ranks_of(
                    held, user.log_scores, np.eye(len(choices)) * WEIGHT_STEPS, user.candidates
                )[alike]
        store.remember(key, ranks)
    return [Ranks(new, column) for column in ranks.T]
