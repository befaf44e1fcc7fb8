"""Notices an outside model that seems to have been trained on the held-out items.

A high score alone proves little: a small model that saw the answers may still trail user-kNN. But an honest
model ranks the items it was trained on far above the held-out ones, and one that saw both can't tell them
apart.
"""

from typing import NamedTuple

import numpy as np

from factors.data import UNKNOWN_ITEM, Indices, Training
from factors.fingerprint import fingerprint
from tuner.ranking.blend import Floats
from tuner.ranking.rows import MISSING, Rows
from tuner.reports.intervals import Interval
from tuner.spec.study_file import parse_factor
from tuner.store.keyed import KeyedFactor, KeyedFactors
from tuner.store.store import Store, block_size

SAMPLED_USERS = 1000
MOST_TIMES_BETTER = 2  # than every simple method, in mean reciprocal rank
# A lift is how much higher than popularity a model ranks some items, in mean log rank.
LEAST_OWN_LIFT = 0.5  # below this, the model doesn't remember its training items
MOST_LIFT_RATIO = 0.75  # held-out over own. Honest ALS models measured up to 0.43, and leaky ones from 0.96


class Places(NamedTuple):
    """Each sampled user's means, from ranks among the items that are new to the user."""

    held_reciprocal: Floats
    held_log: Floats
    own_log: Floats  # where the user's training items would come


def leak_warnings(store: Store, factors: KeyedFactors) -> list[str]:
    """Looks at tuning users only."""
    outside = {name: factor for name, factor in factors.items() if factor.is_external}
    if not outside:
        return []
    train = store.split.tune.train
    kinds = ["popularity", "user-knn", *(["transitions"] if train.histories.steps is not None else [])]
    simple = [_places(store, KeyedFactor.of(parse_factor({"kind": kind}), store.split))[0] for kind in kinds]
    return [
        f'Warning: "{name}" ({source}) ranks held-out items suspiciously well: {sign}. If it was trained '
        "on them, every score with it is too high. Train it on train.csv from `tuner split`."
        for name, factor in outside.items()
        for source, places in zip(
            factor.options.get("path", ["a function"]), _places(store, factor), strict=True
        )
        if (sign := _sign_of_a_leak(places, simple))
    ]


def _sign_of_a_leak(model: Places, simple: list[Places]) -> str | None:
    if len(model.held_log) < 2:
        return None
    if all(
        Interval.of(model.held_reciprocal - MOST_TIMES_BETTER * s.held_reciprocal).low > 0 for s in simple
    ):
        reached, usual = model.held_reciprocal.mean(), max(s.held_reciprocal.mean() for s in simple)
        return f"its mean reciprocal rank is {reached:.3f}, and simple methods reach {usual:.3f}"
    popularity = simple[0]
    own_lift, held_lift = popularity.own_log - model.own_log, popularity.held_log - model.held_log
    if (
        own_lift.mean() > LEAST_OWN_LIFT
        and Interval.of(held_lift - MOST_LIFT_RATIO * own_lift).low > 0
        and all(s.held_log.mean() > model.held_log.mean() for s in simple)
    ):
        held, own = np.exp(model.held_log.mean()), np.exp(model.own_log.mean())
        return f"typically at place {held:,.0f}, much like the users' training items, at {own:,.0f}"
    return None


def _places(store: Store, factor: KeyedFactor) -> list[Places]:
    """One for each variant."""
    key, train = f"places-{fingerprint(factor.keys, SAMPLED_USERS)}", store.split.tune.train
    if (kept := store.recall(key)) is not None:
        return [Places(*variant) for variant in kept]
    found = []
    for shard in store.shards("tune")[: -(-SAMPLED_USERS // block_size(train))]:
        part, variants = store.shard("tune", shard), store.rows(factor, "tune", shard)
        for n, user in enumerate(part.users):
            own = train.matrix.indices[train.matrix.indptr[user] : train.matrix.indptr[user + 1]]
            own, held = own[train.allowed[own]], np.setdiff1d(part.held(n), [UNKNOWN_ITEM, *own])
            if len(own) and len(held):
                found.append([_user_places(train, rows, n, own, held) for rows in variants])
    places = np.reshape(found, (-1, len(factor.keys), len(Places._fields))).transpose(1, 2, 0)
    store.remember(key, places)
    return [Places(*variant) for variant in places]


def _user_places(train: Training, rows: Rows, row: int, own: Indices, held: Indices) -> list[float]:
    scores, stretch = np.full(len(train.allowed), MISSING), slice(rows.starts[row], rows.stops[row])
    values = rows.values[stretch]
    scores[rows.items[stretch] if len(rows.items) else slice(len(values))] = values
    new = train.allowed.copy()
    new[own] = False
    rivals = np.sort(scores[new])

    def ranks(items: Indices) -> Floats:
        """Equal scores share their middle rank."""
        below, up_to = (rivals.searchsorted(scores[items], side) for side in ("left", "right"))
        return np.maximum(len(rivals) - (below + up_to - 1) / 2, 1)

    return [(1 / ranks(held)).mean(), np.log(ranks(held)).mean(), np.log(ranks(own)).mean()]
