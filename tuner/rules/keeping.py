"""Turns a request's ranking into a list that keeps the rules.

The list is chosen from a *pool*: the ranking's leading items, and the best that meet each quota. The pool
grows only when it holds no such list. A list is never short for the sake of a rule, and stays in score order.
"""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial

import numpy as np
from numpy.typing import NDArray

from factors.candidates.lists import ListRequests
from factors.data import Indices, Mask, Training
from factors.folds import Requests
from factors.mapping import read_only
from factors.rules import ItemRules
from tuner.ranking.blending import RankedList, Ranking
from tuner.ranking.sums import UNRANKED, Floats
from tuner.rules.relaxing import NONE, Relaxation, arrays_of, fewest_values_first
from tuner.rules.selection import Numbers, choose, order_of_pool

LEADING_PER_SLOT = 4  # in the first pool
QUOTA_DEPTH = 64  # The first pool has this many items for each quota, besides its slots.
GROWTH = 4
DEEP_POOL = 1_000  # If even so many leading items give no list, room under the caps is saved for the end.

Best = Callable[..., RankedList]  # `Ranking.best`, still to be given k and `wanted`


class RuleKeeper:
    """Makes the lists of any requests that share the rules and the `wanted` items. Threads may share it.

    `allowed` marks the items that can be candidates at all. Both masks have shape (items,).
    """

    def __init__(self, rules: ItemRules, allowed: Mask, wanted: Mask | None = None) -> None:
        self._rules, self._arrays, self._allowed, self._wanted = rules, arrays_of(rules), allowed, wanted
        self._for_quotas = [read_only(meets if wanted is None else meets & wanted) for meets in rules.meets]
        self._quotas = rules.limits[rules.n_caps :]
        self._first_row: int | None = None  # of a list of candidates, among the rows that the rules know
        # The limits that the wanted items can keep, where those are not the rules' own, by k and `reachable`.
        self._relaxed: dict[tuple[int, ...], Numbers] = {}
        self._widest = wanted  # the items that `_relaxed` is about

    def narrowed(self, wanted: Mask) -> "RuleKeeper":
        """A keeper for all but a few of its items. It shares what this one finds out about the rules."""
        own = RuleKeeper(self._rules, self._allowed, wanted)
        own._relaxed, own._widest = self._relaxed, self._widest
        return own

    def for_request(self, requests: Requests, n: int) -> "RuleKeeper":
        """Itself or, among lists of candidates, a keeper for the n-th one's rows."""
        if not isinstance(requests, ListRequests):
            return self
        first, stop = requests.events.starts[requests.rows[n] :][:2].tolist()
        own = copy(self)
        own._first_row, own._for_quotas = first, [meets[first:stop] for meets in self._for_quotas]
        return own

    def best(
        self,
        ranking: Ranking,
        k: int,
        blend: int = 0,
        *,
        with_shares: bool = False,
        tie_break: NDArray[np.intp] | None = None,
    ) -> RankedList:
        """As `Ranking.best`, but within the rules. Its `unmet_rules` are those that no list could meet."""
        best = partial(ranking.best, blend=blend, with_shares=with_shares, tie_break=tie_break)
        slots = min(k, self._rules.within or k)
        found = self._ruled(best, slots)
        if slots == k:
            return found
        plain = best(k, wanted=self._wanted)
        others = len(found.items) + np.flatnonzero(~np.isin(plain.items, found.items))[: k - slots]
        return _picked([found, plain], np.append(np.arange(len(found.items)), others), found.unmet_rules)

    def _ruled(self, best: Best, k: int) -> RankedList:
        rules, scale = self._rules, 1
        while True:
            leading = best(depth := LEADING_PER_SLOT * k * scale, wanted=self._wanted)
            if len(leading.items) < depth:
                return self._from_all(leading, k)
            parts, reachable = [leading], rules.limits[: rules.n_caps]
            for wanted, quota in zip(self._for_quotas, self._quotas, strict=True):
                parts.append(best((quota + QUOTA_DEPTH) * scale, wanted=wanted))
                reachable.append(min(quota, len(parts[-1].items)))
            pool, places = _pool(parts, k)
            pool = pool + self._first_row if self._first_row else pool

            limits = self._relaxed.get(key := (k, *reachable), np.array(reachable))
            chosen = choose(pool, depth, k, self._arrays, limits, NONE, NONE)
            if not len(chosen) and self._first_row is None and key not in self._relaxed:
                self._relaxed[key] = limits = self._relaxed_limits(k, reachable)
                chosen = choose(pool, depth, k, self._arrays, limits, NONE, NONE)
            if not len(chosen) and depth >= DEEP_POOL:
                chosen = choose(pool, depth, k, self._arrays, limits, fewest_values_first(rules, pool), NONE)
            if len(chosen):
                return _picked(parts, chosen if places is None else places[chosen], self._unmet(limits))
            scale *= GROWTH

    def _from_all(self, everything: RankedList, k: int) -> RankedList:
        """Chooses from a ranking of all the request's candidates, which also settles what can't be met."""
        rules, pool = self._rules, everything.items.astype(np.int64) + (self._first_row or 0)
        counts = rules.meets[:, pool].sum(axis=1).tolist()
        reachable = [*rules.limits[: rules.n_caps], *map(min, self._quotas, counts)]
        limits, k = np.array(reachable), min(k, len(pool))
        chosen = choose(pool, len(pool), k, self._arrays, limits, NONE, NONE)
        if len(chosen) < k:
            limits, known = Relaxation(rules, pool, k).solve(reachable)
            chosen = choose(pool, len(pool), k, self._arrays, limits, NONE, NONE)
            if not len(chosen):
                chosen = choose(
                    pool, len(pool), k, self._arrays, limits, fewest_values_first(rules, pool), known
                )
        return _picked([everything], chosen, self._unmet(limits))

    def _relaxed_limits(self, k: int, reachable: list[int]) -> Numbers:
        """The limits that the wanted items can keep. No request, with its fewer candidates, can do better."""
        items = np.flatnonzero(self._allowed if self._widest is None else self._allowed & self._widest)
        return Relaxation(self._rules, items, k).solve(reachable)[0]

    def _unmet(self, limits: Numbers) -> tuple[int, ...]:
        kept, asked = limits.tolist(), self._rules.limits
        return () if kept == asked else tuple(rule for rule, limit in enumerate(asked) if kept[rule] != limit)


def keeper_for(train: Training) -> RuleKeeper:
    """The keeper of these training events' rules. It is kept, with what it has found out about them."""
    assert train.rules
    if "keeper" not in vars(train):
        vars(train)["keeper"] = RuleKeeper(train.rules, train.allowed)
    keeper: RuleKeeper = vars(train)["keeper"]
    return keeper


def places_in(lists: Sequence[RankedList], items: Indices) -> Indices:
    """Where each of some lists has each item, from 0, or UNRANKED. It has shape (items, lists)."""
    places = np.empty((len(items), len(lists)), np.int32)
    for column, found in zip(places.T, lists, strict=True):
        listed = {item: place for place, item in enumerate(found.items.tolist())}
        column[:] = [listed.get(item, UNRANKED) for item in items.tolist()]
    return places


def _pool(parts: Sequence[RankedList], k: int) -> tuple[Numbers, Numbers | None]:
    """The leading items and then the quotas' items, best first, with each one's place among the parts' items.

    New items often have no score but the floor. So that one of them doesn't get every reserved slot, ties
    among the quotas' items are broken in an order that changes with the leading items.
    """
    leading = parts[0]
    if len(parts) == 1:
        return leading.items, None
    items = np.concatenate([part.items for part in parts])
    if leading.no_opinion:  # Each part is in the order of the tie-break, which its scores don't show.
        return items, None
    scores = np.concatenate([part.scores for part in parts])
    places = order_of_pool(items, scores, len(leading.items), k)
    return items[places], places


def _picked(parts: Sequence[RankedList], places: Numbers, unmet_rules: tuple[int, ...]) -> RankedList:
    """The list of the items at these places, where the parts' items are counted one after the other."""

    def picked(arrays: list[Floats]) -> Floats:
        return np.concatenate(arrays)[places]

    shares = {name: picked([part.shares[name] for part in parts]) for name in parts[0].shares}
    items = np.concatenate([part.items for part in parts])[places]
    return RankedList(
        items, picked([part.scores for part in parts]), shares, parts[0].no_opinion, unmet_rules
    )
