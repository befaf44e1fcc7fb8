"""Applies blends to requests. Measuring, the adaptive blend's fit, reports and serving all rank here.

Only the search has another path, the kernel, which tests hold to the same ranks.

A *column* is a factor with one choice from each of its lists. An item's *sum* is its columns' log scores (see
`scaling.py`) times the weights, added up. The *plain* blend ranks by the sums, and an *adaptive* blend then
reorders its best few items, which are called the *pool*.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from factors.data import Indices, Mask
from factors.folds import Requests
from tuner.adaptive.reordering import HistorySummary, Pool, Reorderer, best_first, reordered
from tuner.ranking.log_scores import Column, Scaler
from tuner.ranking.rows import Rows
from tuner.ranking.scaling import LAST, UNITS_PER_NAT, Scaling
from tuner.ranking.sums import Floats, count_ahead, top_items, weighted_sum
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


class Blender:
    """Applies some weight sets, plain or adaptive. Columns that several of them read are scaled once."""

    def __init__(self, weight_sets: Sequence[WeightSet]) -> None:
        self.weight_sets = weight_sets
        self.reorderers = [Reorderer(w.adaptive) if w.adaptive else None for w in weight_sets]
        self._inputs: list[tuple[str, Choices]] = []  # each column's factor and choices
        # For each weight set, the column of each factor that has a weight.
        self.columns = [{name: self._column(w, name) for name in w.support} for w in weight_sets]
        # Weight sets × columns, as whole numbers that sum to WEIGHT_STEPS.
        self.weights = np.zeros((len(weight_sets), len(self._inputs)))
        for weights, weight_set, columns in zip(self.weights, weight_sets, self.columns, strict=True):
            for name, column in columns.items():
                weights[column] = weight_set.weights[name] * WEIGHT_STEPS

    def apply(
        self, requests: Requests, scores: BlockScores, only: Sequence[int] | None = None
    ) -> Iterator["Ranking"]:
        """Ranks each request, or `only` some. A ranking is valid until the next one is made."""
        plain = Scaler([Column(scores.rows(*column), scores.scaling(*column)) for column in self._inputs])
        adaptive = {}  # the inputs of each adaptive weight set, by its number
        for n, weight_set in enumerate(self.weight_sets):
            if weight_set.adaptive:
                chosen, inputs = weight_set.options, weight_set.adaptive.inputs
                rows = [scores.rows(name, chosen.get(name, {}) | options) for name, options in inputs]
                adaptive[n] = Scaler([Column(variant, UNSCALED) for variant in rows])
        for request in range(len(requests)) if only is None else only:
            yield Ranking(self, requests, request, plain, adaptive)

    def _column(self, weight_set: WeightSet, name: str) -> int:
        """Returns the number of the column that the weight set reads of a factor, and adds it if it's new."""
        if (column := (name, weight_set.options.get(name, {}))) not in self._inputs:
            self._inputs.append(column)
        return self._inputs.index(column)


class Ranking:
    """One request's candidates under each of a blender's weight sets. `blend` is a weight set's number."""

    def __init__(
        self, blender: Blender, requests: Requests, request: int, plain: Scaler, adaptive: dict[int, Scaler]
    ) -> None:
        self._blender, self._requests, self._request, self._adaptive = blender, requests, request, adaptive
        self._candidates = requests.candidates(request)
        # The log scores are columns × items. A column's top is its log score at a scaled score of 1.
        self._log_scores, self._tops = plain.log_scores(request, self._candidates)

    def ranks(self, items: Indices) -> Indices:
        """Where each weight set puts each of the items, from 0, as items × weight sets."""
        ranks = count_ahead(items, self._log_scores, self._blender.weights, self._candidates)
        for blend, reorderer in enumerate(self._blender.reorderers):
            if reorderer and ranks[:, blend].min() < reorderer.coefficients.top:
                ranks[:, blend] = reordered(ranks[:, blend], reorderer.scores(self.pool(blend)))
        return ranks

    def best(
        self,
        k: int,
        blend: int = 0,
        *,
        wanted: Mask | None = None,
        with_shares: bool = False,
        tie_break: Floats | None = None,
    ) -> RankedList:
        """Returns the best k of the `wanted` items, or of all the candidates.

        If the blend scores all candidates alike, the highest `tie_break` comes first. That and `wanted` have
        shape (items,).
        """
        sums = order = self._sums(blend)
        n_candidates = np.count_nonzero(self._candidates)
        no_opinion = bool(n_candidates > 1 and np.count_nonzero(sums == sums.max()) == n_candidates)
        if no_opinion and tie_break is not None:
            order = np.where(self._candidates, tie_break, -np.inf)
        elif reorderer := self._blender.reorderers[blend]:
            return self._adaptive_list(k, blend, reorderer, sums, wanted, with_shares)
        return self._plain_list(k, blend, sums, order, wanted, with_shares)._replace(no_opinion=no_opinion)

    def pool(self, blend: int = 0, sums: Floats | None = None) -> Pool:
        """The items that an adaptive blend reorders. An item whose plain score is 0 is never among them."""
        reorderer = self._blender.reorderers[blend]
        assert reorderer
        sums = self._sums(blend) if sums is None else sums
        items = top_items(sums, reorderer.coefficients.top)
        items = items[sums[items] > LAST]
        inputs = self._adaptive[blend].log_scores(self._request, self._candidates)[0][:, items]
        histories = self._requests.histories
        history = HistorySummary(
            len(histories.items_of(self._request)), histories.idle_seconds(self._request)
        )
        plain = sums[items] / SUM_UNITS_PER_NAT
        return Pool.of(
            items,
            plain,
            inputs.astype(np.float64) / UNITS_PER_NAT,
            len(reorderer.coefficients.factors),
            history,
        )

    def plain_terms(self, items: NDArray[np.intp], blend: int = 0) -> dict[str, Floats]:
        """Each factor's term in the logarithm of the items' plain scores."""
        weights = self._blender.weights[blend]
        return {
            name: self._log_scores[column, items].astype(np.float64) * weights[column] / SUM_UNITS_PER_NAT
            for name, column in self._blender.columns[blend].items()
        }

    def _sums(self, blend: int) -> Floats:
        """Each item's sum, with shape (items,). It is −∞ for an item that is no candidate."""
        return weighted_sum(self._log_scores, self._blender.weights[blend], self._candidates)

    def _products(self, sums: Floats, blend: int) -> Floats:
        """The plain scores that users see, which are products of powers."""
        products: Floats = np.exp((sums - self._blender.weights[blend] @ self._tops) / SUM_UNITS_PER_NAT)
        return products

    def _plain_list(
        self, k: int, blend: int, sums: Floats, order: Floats, wanted: Mask | None, with_shares: bool
    ) -> RankedList:
        """Lists the k items that are highest in `order`, with the scores that their `sums` give."""
        items = top_items(order if wanted is None else np.where(wanted, order, -np.inf), k)
        scores = self._products(sums[items], blend)
        if not with_shares:
            return RankedList(items, scores, {})
        shares = self._plain_shares(items, blend) * (scores > 0)
        return RankedList(items, scores, dict(zip(self._blender.columns[blend], shares, strict=True)))

    def _plain_shares(self, items: NDArray[np.intp], blend: int) -> Floats:
        """Each factor's share in lifting an item above its weakest candidate, as factors × items."""
        columns = list(self._blender.columns[blend].values())
        log_scores, weights = self._log_scores[columns], self._blender.weights[blend, columns]
        counted = self._candidates & (log_scores > LAST)  # A scaled score of 0 has no logarithm.
        weakest = log_scores.min(axis=1, where=counted, initial=np.inf, keepdims=True)
        lifts = weights[:, None] * np.maximum(log_scores[:, items].astype(np.float64) - weakest, 0)
        shares: Floats = lifts / np.maximum(lifts.sum(axis=0), 1)  # Lifts are whole, so only 0 is below 1.
        return shares

    def _adaptive_list(
        self, k: int, blend: int, reorderer: Reorderer, sums: Floats, wanted: Mask | None, with_shares: bool
    ) -> RankedList:
        """Lists the reordered pool, and then the other items in their plain order.

        The pool's scores are scaled so that the lowest equals its lowest plain score. So the whole list's
        scores fall from first to last.
        """
        pool = self.pool(blend, sums)
        logs = reorderer.scores(pool)
        first = best_first(logs)
        first = (first if wanted is None else first[wanted[pool.items[first]]])[:k]
        lifts = np.exp(np.minimum(logs[first] - logs.min(initial=np.inf), MOST_LIFT))
        lowest_plain = self._products(sums[pool.items[-1:]], blend)  # empty if the pool is
        found = RankedList(pool.items[first], lowest_plain * lifts, {})
        if with_shares:
            names = self._blender.weight_sets[blend].used
            shares = reorderer.shares(pool, self.plain_terms(pool.items, blend), names)
            found.shares.update(zip(names, shares[:, first], strict=True))
        if len(first) == k:
            return found
        others = sums.copy()
        others[pool.items] = -np.inf
        rest = self._plain_list(k - len(first), blend, sums, others, wanted, with_shares)
        no_share = np.zeros(len(rest.items))
        return RankedList(
            np.append(found.items, rest.items),
            np.append(found.scores, rest.scores),
            {name: np.append(own, rest.shares.get(name, no_share)) for name, own in found.shares.items()},
        )
