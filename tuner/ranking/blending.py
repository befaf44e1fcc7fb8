"""Applies blends to requests. Measuring, the adaptive blend's fit, reports and serving all rank here.

Only the search has another path, the kernel, which tests hold to the same ranks.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from factors.data import Indices, Mask
from factors.folds import Requests
from tuner.adaptive.reordering import History, Pool, Reorderer, best_first, reordered
from tuner.ranking.log_scores import Column, Scaler
from tuner.ranking.rows import Rows
from tuner.ranking.scaling import LAST, UNITS_PER_NAT, Scaling
from tuner.ranking.sums import Floats, count_ahead, top_items, weighted_sum
from tuner.spec.weights import WEIGHT_STEPS, Choices, WeightSet

UNSCALED = Scaling("global", 0.0, 1.0)  # Its log scores are those of the raw scores, less their lowest.
SUM_UNITS_PER_NAT = UNITS_PER_NAT * WEIGHT_STEPS
MOST_LIFT = 700  # in nats; any more would overflow


class BlockScores(Protocol):
    """The factors' raw scores for a block of requests."""

    def rows(self, factor: str, choices: Choices, /) -> Rows: ...

    def scaling(self, factor: str, choices: Choices, /) -> Scaling: ...


class RankedList(NamedTuple):
    """A request's best entries, best first."""

    items: NDArray[np.intp]
    scores: Floats
    shares: dict[str, Floats]  # each factor's share in each score, if they were asked for
    no_opinion: bool = False  # whether the plain blend scores all the candidates alike


class Blender:
    """Applies some weight sets, plain or adaptive. Columns that several of them read are scaled once."""

    def __init__(self, weight_sets: Sequence[WeightSet]) -> None:
        self.weight_sets = weight_sets
        self.reorderers = [Reorderer(w.adaptive) if w.adaptive else None for w in weight_sets]
        self._inputs: list[tuple[str, Choices]] = []
        # For each weight set, the column of each factor that has a weight.
        self.columns = [{name: self._column(w, name) for name in w.support} for w in weight_sets]
        self.steps = np.zeros((len(weight_sets), len(self._inputs)))  # the weights, as whole numbers
        for steps, weight_set, columns in zip(self.steps, weight_sets, self.columns, strict=True):
            for name, column in columns.items():
                steps[column] = weight_set.weights[name] * WEIGHT_STEPS

    def apply(
        self, requests: Requests, scores: BlockScores, only: Sequence[int] | None = None
    ) -> Iterator["Ranking"]:
        """Ranks each request, or `only` some. A ranking is valid until the next one is made."""
        plain = Scaler([Column(scores.rows(*column), scores.scaling(*column)) for column in self._inputs])
        adaptive = {}
        for n, weight_set in enumerate(self.weight_sets):
            if weight_set.adaptive:
                chosen, inputs = weight_set.options, weight_set.adaptive.inputs
                rows = [scores.rows(name, chosen.get(name, {}) | options) for name, options in inputs]
                adaptive[n] = Scaler([Column(variant, UNSCALED) for variant in rows])
        for request in range(len(requests)) if only is None else only:
            yield Ranking(self, requests, request, plain, adaptive)

    def _column(self, weight_set: WeightSet, name: str) -> int:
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
        self._log_scores, self._tops = plain.log_scores(request, self._candidates)

    def ranks(self, items: Indices) -> Indices:
        """Where each weight set puts each of the items, from 0, as items × weight sets."""
        ranks = count_ahead(items, self._log_scores, self._blender.steps, self._candidates)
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
        """The best k of the `wanted` items. If the blend has no opinion, `tie_break` orders them."""
        sums = order = self._sums(blend)
        no_opinion = bool(1 < np.count_nonzero(sums == sums.max()) == np.count_nonzero(self._candidates))
        if no_opinion and tie_break is not None:
            order = np.where(self._candidates, tie_break, -np.inf)
        elif reorderer := self._blender.reorderers[blend]:
            return self._adaptive_list(k, blend, reorderer, sums, wanted, with_shares)
        return self._plain_list(k, blend, sums, order, wanted, with_shares)._replace(no_opinion=no_opinion)

    def pool(self, blend: int = 0, sums: Floats | None = None) -> Pool:
        """The items that an adaptive blend reorders. An item with a d of 0 is never among them."""
        reorderer = self._blender.reorderers[blend]
        assert reorderer
        sums = self._sums(blend) if sums is None else sums
        items = top_items(sums, reorderer.coefficients.top)
        items = items[sums[items] > LAST]
        inputs = self._adaptive[blend].log_scores(self._request, self._candidates)[0][:, items]
        histories = self._requests.histories
        history = History(len(histories.items_of(self._request)), histories.idle_seconds(self._request))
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
        steps = self._blender.steps[blend]
        return {
            name: self._log_scores[column, items].astype(np.float64) * steps[column] / SUM_UNITS_PER_NAT
            for name, column in self._blender.columns[blend].items()
        }

    def _sums(self, blend: int) -> Floats:
        return weighted_sum(self._log_scores, self._blender.steps[blend], self._candidates)

    def _products(self, sums: Floats, blend: int) -> Floats:
        """The plain scores that users see, which are products of powers."""
        products: Floats = np.exp((sums - self._blender.steps[blend] @ self._tops) / SUM_UNITS_PER_NAT)
        return products

    def _plain_list(
        self, k: int, blend: int, sums: Floats, order: Floats, wanted: Mask | None, with_shares: bool
    ) -> RankedList:
        items = top_items(order if wanted is None else np.where(wanted, order, -np.inf), k)
        scores = self._products(sums[items], blend)
        if not with_shares:
            return RankedList(items, scores, {})
        shares = self._plain_shares(items, blend) * (scores > 0)
        return RankedList(items, scores, dict(zip(self._blender.columns[blend], shares, strict=True)))

    def _plain_shares(self, items: NDArray[np.intp], blend: int) -> Floats:
        """Each factor's share in lifting an item above its weakest candidate, as factors × items."""
        columns = list(self._blender.columns[blend].values())
        log_scores, steps = self._log_scores[columns], self._blender.steps[blend, columns]
        counted = self._candidates & (log_scores > LAST)  # A d of 0 has no logarithm.
        weakest = log_scores.min(axis=1, where=counted, initial=np.inf, keepdims=True)
        lifts = steps[:, None] * np.maximum(log_scores[:, items].astype(np.float64) - weakest, 0)
        shares: Floats = lifts / np.maximum(lifts.sum(axis=0), 1)  # Lifts are whole, so only 0 is below 1.
        return shares

    def _adaptive_list(
        self, k: int, blend: int, reorderer: Reorderer, sums: Floats, wanted: Mask | None, with_shares: bool
    ) -> RankedList:
        """The reordered pool, whose scores rise from its lowest plain score, and then the other items."""
        pool = self.pool(blend, sums)
        logs = reorderer.scores(pool)
        first = best_first(logs)
        first = (first if wanted is None else first[wanted[pool.items[first]]])[:k]
        lifts = np.exp(np.minimum(logs[first] - logs.min(initial=np.inf), MOST_LIFT))
        found = RankedList(pool.items[first], self._products(sums[pool.items[-1:]], blend) * lifts, {})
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
