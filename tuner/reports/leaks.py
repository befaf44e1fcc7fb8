"""Notices an outside model that seems to have been trained on the held-out items.

A high score alone proves little: a small model that saw the answers may still trail user-kNN. But an honest
model ranks the items it was trained on far above the held-out ones, and one that saw both can't tell them
apart.
"""

from typing import NamedTuple

import numpy as np

from factors.data import UNKNOWN_ITEM, HoldoutName, Indices, Training
from factors.factor import Factor
from factors.fingerprint import fingerprint
from factors.kinds.baselines import TRENDING, simple_factors
from factors.kinds.outside.masks import MISSING
from factors.kinds.scores import OutsideScores
from tuner.ranking.blend import Floats
from tuner.ranking.rows import Rows
from tuner.reports.intervals import Interval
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
    """Looks at the test users only where they have training events of their own."""
    warnings: dict[tuple[str, str], str] = {}
    files: dict[HoldoutName, str] = {"tune": "train.csv", "test": "test-train.csv"}
    outside = {name: keyed for name, keyed in factors.items() if keyed.is_external}
    for holdout in list(files)[: 1 + store.split.trains_twice] if outside else []:
        simple, trending = _simple_methods(store, holdout)
        for name, keyed in outside.items():
            assert isinstance(keyed.factor, OutsideScores)
            for source, places in zip(
                keyed.factor.sources(testing=holdout == "test"), _places(store, keyed, holdout), strict=True
            ):
                if (name, source) not in warnings and (sign := _sign_of_a_leak(places, simple, trending)):
                    warnings[name, source] = (
                        f'Warning: "{name}" ({source}) ranks held-out items suspiciously well: {sign}. If it '
                        f"was trained on them, every score with it is too high. Train it on {files[holdout]} "
                        "from `tuner split`."
                    )
    return list(warnings.values())


def _simple_methods(store: Store, holdout: HoldoutName) -> tuple[list[Places], list[Places]]:
    """Those of any log, and trending items, which are hard to beat where the future is held out."""

    def places(factor: Factor) -> list[Places]:
        return _places(store, KeyedFactor.of(factor, store.split), holdout)

    events = store.split.holdout(holdout).train.histories
    trends = store.split.trains_twice and events.elapsed is not None
    return [places(factor)[0] for factor in simple_factors(events)], places(TRENDING) if trends else []


def _sign_of_a_leak(model: Places, simple: list[Places], trending: list[Places]) -> str | None:
    if len(model.held_log) < 2:
        return None
    rivals = [rival.held_reciprocal for rival in (*simple, *trending)]
    if all(Interval.of(model.held_reciprocal - MOST_TIMES_BETTER * rival).low > 0 for rival in rivals):
        reached, usual = model.held_reciprocal.mean(), max(rival.mean() for rival in rivals)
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


def _places(store: Store, factor: KeyedFactor, holdout: HoldoutName) -> list[Places]:
    """One for each variant."""
    whole = store.split.holdout(holdout)
    key, train = f"places-{fingerprint(factor.keys_for(holdout), holdout, SAMPLED_USERS)}", whole.train
    if (kept := store.recall(key)) is not None:
        return [Places(*variant) for variant in kept]
    found = []
    for shard in store.shards(holdout)[: -(-SAMPLED_USERS // block_size(train))]:
        part, variants = store.shard(holdout, shard), store.rows(factor, holdout, shard)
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
