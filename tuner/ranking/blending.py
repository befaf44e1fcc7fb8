"""Applies blends to requests. Measuring, the adaptive blend's fit, reports and serving all rank here.

Only the search has another path, the kernel, which tests hold to the same ranks.

A *column* is a factor with one choice from each of its lists. An item's *sum* is its columns' log scores (see
`scaling.py`) times the weights, added up. The *plain* blend ranks by the sums, and an *adaptive* blend then
reorders its best few items, which are called the *pool*.
"""

from collections.abc import Iterator, Sequence
from operator import mul
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from factors.data import Floats, Indices, Mask
from factors.folds import UNKNOWN_ITEM, Requests
from tuner.adaptive.reordering import HistorySummary, Pool, Reorderer, best_first, reordered
from tuner.ranking.contenders import Contenders, Narrower
from tuner.ranking.log_scores import Scaler
from tuner.ranking.rows import Rows
from tuner.ranking.scaling import LAST, UNITS_PER_NAT, Column, LogScores, Scaling
from tuner.ranking.sums import UNRANKED, all_tie, count_ahead, top_items, weighted_sum
from tuner.spec.weights import WEIGHT_STEPS, Choices, WeightSet

UNSCALED = Scaling("global", 0.0, 1.0)  # Its log scores are those of the raw scores, less their lowest.
SUM_UNITS_PER_NAT = UNITS_PER_NAT * WEIGHT_STEPS  # Dividing a sum by this gives a natural logarithm.
MOST_LIFT = 700  # A larger exponent would overflow float64.


class BlockScores(Protocol):
    """The factors' raw scores for a block of requests."""

    def rows(self, factor: str, choices: Choices, /) -> Rows: ...

    def scaling(self, factor: str, choices: Choices, /) -> Scaling: ...


class RankedList(NamedTuple):
    """A request's best entries, best first. Every array has shape (listed items,)."""

    items: NDArray[np.intp]
    scores: Floats
    shares: dict[str, Floats]  # each factor's share in each score, if they were asked for
    no_opinion: bool = False  # whether the plain blend scores all the candidates alike
    unmet_rules: tuple[int, ...] = ()  # the numbers of the study's rules that the list couldn't meet


class Blender:
    """Applies some weight sets, plain or adaptive. Columns that several of them read are scaled once."""

    def __init__(self, weight_sets: Sequence[WeightSet]) -> None:
        self.weight_sets = weight_sets
        self.reorderers = [Reorderer(w.adaptive) if w.adaptive else None for w in weight_sets]
        self.pool_size = max((w.adaptive.top for w in weight_sets if w.adaptive), default=0)
        self._inputs: list[tuple[str, Choices]] = []  # each column's factor and choices
        # For each weight set, the column of each factor that has a weight.
        self.columns = [{name: self._column(w, name) for name in w.support} for w in weight_sets]
        # Weight sets × columns, as whole numbers that sum to WEIGHT_STEPS.
        self.weights = np.zeros((len(weight_sets), len(self._inputs)))
        for weights, weight_set, columns in zip(self.weights, weight_sets, self.columns, strict=True):
            for name, column in columns.items():
                weights[column] = weight_set.weights[name] * WEIGHT_STEPS
        # The variants that the adaptive weight sets read, and for each weight set its inputs' places there.
        self._variants: list[tuple[str, Choices]] = []
        self.variants = [self._variants_of(weight_set) for weight_set in weight_sets]

    def apply(
        self, requests: Requests, scores: BlockScores, only: Sequence[int] | None = None
    ) -> Iterator["Ranking"]:
        """Ranks each request, or `only` some. A ranking is valid until the next one is made."""
        plain = Scaler([Column(scores.rows(*column), scores.scaling(*column)) for column in self._inputs])
        adaptive = Scaler([Column(scores.rows(*variant), UNSCALED) for variant in self._variants])
        block = _Block(
            self, requests, Narrower(requests, [*plain.columns, *adaptive.columns]), plain, adaptive
        )
        for request in range(len(requests)) if only is None else only:
            yield Ranking(block, request)

    def _column(self, weight_set: WeightSet, name: str) -> int:
        """Returns the number of the column that the weight set reads of a factor, and adds it if it's new."""
        return _place_in(self._inputs, (name, weight_set.options.get(name, {})))

    def _variants_of(self, weight_set: WeightSet) -> NDArray[np.intp]:
        chosen, inputs = weight_set.options, weight_set.adaptive.inputs if weight_set.adaptive else []
        places = [_place_in(self._variants, (name, chosen.get(name, {}) | own)) for name, own in inputs]
        return np.array(places, np.intp)


def _place_in(known: list[tuple[str, Choices]], wanted: tuple[str, Choices]) -> int:
    if wanted not in known:
        known.append(wanted)
    return known.index(wanted)


class _Block(NamedTuple):
    """What the rankings of one block of requests share."""

    blender: Blender
    requests: Requests
    narrower: Narrower
    plain: Scaler
    adaptive: Scaler  # the inputs of all the adaptive weight sets


class Ranking:
    """One request's candidates under each of a blender's weight sets. `blend` is a weight set's number.

    It scores only the contenders for as long a list as it is asked for (see `contenders.py`).
    """

    def __init__(self, block: _Block, request: int) -> None:
        self._block, self._request = block, request
        self._scores: _EntryScores | None = None
        self._depth, self._masks = 0, list[Mask]()  # what `_scores` were narrowed for

    def expect(self, k: int, masks: Sequence[Mask]) -> None:
        """Prepares for calls of `best` with any of these as `wanted`, which then share one scoring."""
        self._narrowed(max(k, self._block.blender.pool_size), *masks)

    def ranks(self, items: Indices, depth: int = UNRANKED) -> Indices:
        """Where each weight set puts each of the items, from 0, as items × weight sets.

        An item that is not among the best `depth` gets UNRANKED.
        """
        blender = self._block.blender
        reach = max(depth, blender.pool_size)
        scores = self._narrowed(reach)
        entries = scores.contenders.entries_of(items)
        if (entries == UNKNOWN_ITEM).all():
            return np.full((len(items), len(blender.weights)), UNRANKED, np.int32)
        ranks = count_ahead(entries, scores.log_scores, blender.weights, scores.contenders.candidates, reach)
        for blend, reorderer in enumerate(blender.reorderers):
            if reorderer and ranks[:, blend].min() < reorderer.coefficients.top:
                ranks[:, blend] = reordered(ranks[:, blend], scores.pool_scores(blend, reorderer))
        ranks[ranks >= depth] = UNRANKED
        return ranks

    def best(
        self,
        k: int,
        blend: int = 0,
        *,
        wanted: Mask | None = None,
        with_shares: bool = False,
        tie_break: NDArray[np.intp] | None = None,
    ) -> RankedList:
        """Returns the best k of the `wanted` items, or of all the candidates. `wanted` has shape (items,).

        If the blend scores all candidates alike, they are listed in the order of `tie_break`, which holds
        every allowed item.
        """
        scores = self._narrowed(max(k, self._block.blender.pool_size), *([] if wanted is None else [wanted]))
        of_entries = None if wanted is None else scores.contenders.among(wanted)
        no_opinion = scores.has_no_opinion(blend)
        if no_opinion and tie_break is not None:
            return self._in_order(tie_break, k, wanted, scores.plain_list(k, blend, of_entries, with_shares))
        if reorderer := self._block.blender.reorderers[blend]:
            found, no_opinion = scores.adaptive_list(k, blend, reorderer, of_entries, with_shares), False
        else:
            found = scores.plain_list(k, blend, of_entries, with_shares)
        return RankedList(scores.contenders.items_at(found.items), found.scores, found.shares, no_opinion)

    def pool(self, blend: int = 0) -> Pool:
        """The items that an adaptive blend reorders. An item whose plain score is 0 is never among them."""
        scores = self._narrowed(self._block.blender.pool_size)
        pool = scores.pool(blend)
        return pool._replace(items=scores.contenders.items_at(pool.items))

    def plain_terms(self, items: NDArray[np.intp], blend: int = 0) -> dict[str, Floats]:
        """Each factor's term in the logarithm of the plain scores of some items of the pool."""
        scores = self._narrowed(self._block.blender.pool_size)
        return scores.plain_terms(scores.contenders.entries_of(items), blend)

    def _narrowed(self, depth: int, *masks: Mask) -> "_EntryScores":
        """The scores of the contenders. The last ones serve again if they hold all that is needed."""
        if self._scores is not None:
            is_enough = depth <= self._depth and set(map(id, masks)).issubset(map(id, self._masks))
            if is_enough or self._scores.contenders.items is None:
                return self._scores
        contenders = self._block.narrower.contenders(self._request, depth, masks)
        self._scores = _EntryScores(self._block, self._request, contenders)
        self._depth, self._masks = depth, list(masks)
        return self._scores

    def _in_order(self, order: NDArray[np.intp], k: int, wanted: Mask | None, tied: RankedList) -> RankedList:
        """Replaces the items of a list whose scores all tie by the first candidates in `order`."""
        ruled_out = self._block.requests.histories.ruled_out(self._request)
        first = (order if wanted is None else order[wanted[order]])[: k + len(ruled_out)]
        return tied._replace(items=first[~np.isin(first, ruled_out)][:k], no_opinion=True)


class _EntryScores:
    """The scores of one request's contenders. Its lists and pools hold entries, where others hold items."""

    def __init__(self, block: _Block, request: int, contenders: Contenders) -> None:
        self._block, self._blender, self._request = block, block.blender, request
        self.contenders = contenders
        self._scaled: tuple[LogScores, list[float]] | None = None
        self._adaptive_inputs: LogScores | None = None
        self._sums: dict[int, Floats] = {}
        self._pools: dict[int, Pool] = {}
        self._pool_scores: dict[int, Floats] = {}

    @property
    def log_scores(self) -> LogScores:
        """Columns × entries."""
        return self._log_scores_and_tops()[0]

    def sums(self, blend: int) -> Floats:
        """Each entry's sum. It is −∞ for one that is no candidate."""
        if blend not in self._sums:
            weights, candidates = self._blender.weights[blend], self.contenders.candidates
            self._sums[blend] = weighted_sum(self.log_scores, weights, candidates)
        return self._sums[blend]

    def has_no_opinion(self, blend: int) -> bool:
        """Whether the plain blend scores all the candidates alike."""
        return all_tie(self.sums(blend))

    def pool(self, blend: int) -> Pool:
        if blend in self._pools:
            return self._pools[blend]
        reorderer, sums = self._blender.reorderers[blend], self.sums(blend)
        assert reorderer
        entries = top_items(sums, reorderer.coefficients.top)
        entries = entries[sums[entries] > LAST]
        if self._adaptive_inputs is None:
            self._adaptive_inputs = self._block.adaptive.log_scores(self._request, self.contenders)[0]
        inputs = self._adaptive_inputs.take(entries, axis=1).take(self._blender.variants[blend], axis=0)
        histories = self._block.requests.histories
        history = HistorySummary(
            len(histories.items_of(self._request)), histories.idle_seconds(self._request)
        )
        self._pools[blend] = Pool.of(
            entries,
            sums[entries] / SUM_UNITS_PER_NAT,
            inputs.astype(np.float64) / UNITS_PER_NAT,
            len(reorderer.coefficients.factors),
            history,
        )
        return self._pools[blend]

    def pool_scores(self, blend: int, reorderer: Reorderer) -> Floats:
        if blend not in self._pool_scores:
            self._pool_scores[blend] = reorderer.scores(self.pool(blend))
        return self._pool_scores[blend]

    def plain_terms(self, entries: NDArray[np.integer], blend: int) -> dict[str, Floats]:
        weights = self._blender.weights[blend]
        return {
            name: self.log_scores[column, entries].astype(np.float64) * weights[column] / SUM_UNITS_PER_NAT
            for name, column in self._blender.columns[blend].items()
        }

    def plain_list(self, k: int, blend: int, wanted: Mask | None, with_shares: bool) -> RankedList:
        """Lists the k wanted entries with the highest sums."""
        sums = self.sums(blend)
        entries = top_items(sums if wanted is None else np.where(wanted, sums, -np.inf), k)
        scores = self._products(entries, blend)
        if not with_shares:
            return RankedList(entries, scores, {})
        shares = self._plain_shares(entries, blend) * (scores > 0)
        return RankedList(entries, scores, dict(zip(self._blender.columns[blend], shares, strict=True)))

    def adaptive_list(
        self, k: int, blend: int, reorderer: Reorderer, wanted: Mask | None, with_shares: bool
    ) -> RankedList:
        """Lists the reordered pool, and then the other entries in their plain order.

        The pool's scores are scaled so that the lowest equals its lowest plain score. So the whole list's
        scores fall from first to last.
        """
        pool = self.pool(blend)
        logs = self.pool_scores(blend, reorderer)
        first = best_first(logs)
        first = (first if wanted is None else first[wanted[pool.items[first]]])[:k]
        lifts = np.exp(np.minimum(logs[first] - logs.min(initial=np.inf), MOST_LIFT))
        lowest_plain = self._products(pool.items[-1:], blend)  # empty if the pool is
        found = RankedList(pool.items[first], lowest_plain * lifts, {})
        if with_shares:
            names = self._blender.weight_sets[blend].used
            shares = reorderer.shares(pool, self.plain_terms(pool.items, blend), names)
            found.shares.update(zip(names, shares[:, first], strict=True))
        if len(first) == k:
            return found
        others = np.ones(len(self.contenders.candidates), bool) if wanted is None else wanted.copy()
        others[pool.items] = False
        rest = self.plain_list(k - len(first), blend, others, with_shares)
        no_share = np.zeros(len(rest.items))
        return RankedList(
            np.append(found.items, rest.items),
            np.append(found.scores, rest.scores),
            {name: np.append(own, rest.shares.get(name, no_share)) for name, own in found.shares.items()},
        )

    def _log_scores_and_tops(self) -> tuple[LogScores, list[float]]:
        """A column's top is its log score at a scaled score of 1."""
        if self._scaled is None:
            self._scaled = self._block.plain.log_scores(self._request, self.contenders)
        return self._scaled

    def _products(self, entries: NDArray[np.intp], blend: int) -> Floats:
        """The plain scores that users see, which are products of powers."""
        top = sum(map(mul, self._blender.weights[blend].tolist(), self._log_scores_and_tops()[1]))
        products: Floats = np.exp((self.sums(blend).take(entries) - top) / SUM_UNITS_PER_NAT)
        return products

    def _plain_shares(self, entries: NDArray[np.intp], blend: int) -> Floats:
        """Each factor's share in lifting an entry above its weakest candidate, as factors × entries."""
        columns = list(self._blender.columns[blend].values())
        log_scores, weights = self.log_scores[columns], self._blender.weights[blend, columns]
        counted = self.contenders.candidates & (log_scores > LAST)  # A scaled score of 0 has no logarithm.
        weakest = log_scores.min(axis=1, where=counted, initial=np.inf, keepdims=True)
        lifts = weights[:, None] * np.maximum(log_scores[:, entries].astype(np.float64) - weakest, 0)
        shares: Floats = lifts / np.maximum(lifts.sum(axis=0), 1)  # Lifts are whole, so only 0 is below 1.
        return shares
