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
from factors.rules import ItemRules
from tuner.ranking.blending import RankedList, Ranking
from tuner.ranking.skyband import lasting
from tuner.ranking.sums import UNRANKED
from tuner.rules.relaxing import NONE, Relaxation, arrays_of, fewest_values_first
from tuner.rules.selection import Numbers, choose, order_of_pool

LEADING_PER_SLOT = 4  # in the first pool
QUOTA_DEPTH = 48  # The first pool has this many items for each quota, besides its slots.
GROWTH = 4
DEEP_POOL = 1_000  # If even so many leading items give no list, room under the caps is saved for the end.

Best = Callable[..., RankedList]  # `Ranking.best`, still to be given k and `wanted`


class RuleKeeper:
    """Makes the lists of any requests that share the rules and the `wanted` items. Threads may share it.

    `allowed` marks the items that can be candidates at all. Both masks have shape (items,). A keeper
    `is_lasting` if it will serve many requests.
    """

    def __init__(
        self, rules: ItemRules, allowed: Mask, wanted: Mask | None = None, *, is_lasting: bool = False
    ) -> None:
        self._rules, self._arrays, self._allowed, self._wanted = rules, arrays_of(rules), allowed, wanted
        self._for_quotas = [meets if wanted is None else meets & wanted for meets in rules.meets]
        if is_lasting:
            self._for_quotas = list(map(lasting, self._for_quotas))
        self._caps, self._quotas = rules.limits[: rules.n_caps], rules.limits[rules.n_caps :]
        self._deepest_quota = max((quota + QUOTA_DEPTH for quota in self._quotas), default=0)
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
        found = self._ruled(ranking, best, slots)
        if slots == k:
            return found
        plain = best(k, wanted=self._wanted)
        others = len(found.items) + np.flatnonzero(~np.isin(plain.items, found.items))[: k - slots]
        return _picked(
            _joined([found, plain]), np.append(np.arange(len(found.items)), others), found.unmet_rules
        )

    def _ruled(self, ranking: Ranking, best: Best, k: int) -> RankedList:
        rules, scale = self._rules, 1
        masks = self._for_quotas if self._wanted is None else [self._wanted, *self._for_quotas]
        while True:
            depth = LEADING_PER_SLOT * k * scale
            ranking.expect(max(depth, self._deepest_quota * scale), masks)
            leading = best(depth, wanted=self._wanted)
            if len(leading.items) < depth:
                return self._from_all(leading, k)
            parts, reachable = [leading], self._caps.copy()
            for wanted, quota in zip(self._for_quotas, self._quotas, strict=True):
                parts.append(best((quota + QUOTA_DEPTH) * scale, wanted=wanted))
                reachable.append(min(quota, len(parts[-1].items)))
            found = _joined(parts)
            # If all scores tie, each part is in the order of the tie-break, which must not be shuffled.
            places = order_of_pool(
                found.items, found.scores, len(found.items) if found.no_opinion else depth, k
            )
            pool = found.items[places] + self._first_row if self._first_row else found.items[places]

            key = (k, *reachable)
            limits = self._relaxed[key] if key in self._relaxed else np.array(reachable)
            chosen = choose(pool, depth, k, self._arrays, limits, NONE, NONE)
            if not len(chosen) and self._first_row is None and key not in self._relaxed:
                self._relaxed[key] = limits = self._relaxed_limits(k, reachable)
                chosen = choose(pool, depth, k, self._arrays, limits, NONE, NONE)
            if not len(chosen) and depth >= DEEP_POOL:
                chosen = choose(pool, depth, k, self._arrays, limits, fewest_values_first(rules, pool), NONE)
            if len(chosen):
                return _picked(found, places[chosen], self._unmet(limits))
            scale *= GROWTH

    def _from_all(self, everything: RankedList, k: int) -> RankedList:
        """Chooses from a ranking of all the request's candidates, which also settles what can't be met."""
        rules, pool = self._rules, everything.items.astype(np.int64) + (self._first_row or 0)
        counts = rules.meets[:, pool].sum(axis=1).tolist()
        reachable = [*self._caps, *map(min, self._quotas, counts)]
        limits, k = np.array(reachable), min(k, len(pool))
        chosen = choose(pool, len(pool), k, self._arrays, limits, NONE, NONE)
        if len(chosen) < k:
            limits, known = Relaxation(rules, pool, k).solve(reachable)
            chosen = choose(pool, len(pool), k, self._arrays, limits, NONE, NONE)
            if not len(chosen):
                chosen = choose(
                    pool, len(pool), k, self._arrays, limits, fewest_values_first(rules, pool), known
                )
        return _picked(everything, chosen, self._unmet(limits))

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
        vars(train)["keeper"] = RuleKeeper(train.rules, train.allowed, is_lasting=True)
    keeper: RuleKeeper = vars(train)["keeper"]
    return keeper


def places_in(lists: Sequence[RankedList], items: Indices) -> Indices:
    """Where each of some lists has each item, from 0, or UNRANKED. It has shape (items, lists)."""
    places = np.empty((len(items), len(lists)), np.int32)
    for column, found in zip(places.T, lists, strict=True):
        listed = {item: place for place, item in enumerate(found.items.tolist())}
        column[:] = [listed.get(item, UNRANKED) for item in items.tolist()]
    return places


def _joined(parts: Sequence[RankedList]) -> RankedList:
    """The parts' items one after the other."""
    first = parts[0]
    if len(parts) == 1:
        return first
    items, scores = np.concatenate([p.items for p in parts]), np.concatenate([p.scores for p in parts])
    shares = {name: np.concatenate([p.shares[name] for p in parts]) for name in first.shares}
    return RankedList(items, scores, shares, first.no_opinion)


def _picked(found: RankedList, places: Numbers, unmet_rules: tuple[int, ...]) -> RankedList:
    shares = {name: own[places] for name, own in found.shares.items()}
    return RankedList(found.items[places], found.scores[places], shares, found.no_opinion, unmet_rules)
