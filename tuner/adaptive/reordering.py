"""Scores one request's pool: the plain blend's best items, as the adaptive blend sees them.

All logarithms here are natural ones.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from factors.compiled import compiled, compiled_inner
from factors.data import Floats
from tuner.adaptive.coefficients import VIEW_FLOOR, VIEWS, Coefficients

LOWEST_PLAIN = -10  # Without a floor, the logarithm of the plain blend has no lower bound.
MOST_SPREADS = 2  # Evidence is clipped at this many standard deviations from its mean.


class HistorySummary(NamedTuple):
    """What the adaptive blend knows of a request's history."""

    length: int  # its number of distinct items
    idle_seconds: float  # since its last event; NaN if that isn't known


class Pool(NamedTuple):
    """The plain blend's best items for one request, with the features that reorder them."""

    items: NDArray[np.intp]  # best first
    plain: Floats  # the logarithm of each item's plain score, over the best item's
    views: Floats  # (VIEWS × inputs) × items, from 0 to 1
    # The logarithms of 1 + the history's length, of each factor's best score, and of 1 + the idle hours.
    evidence: Floats

    @classmethod
    def of(
        cls, items: NDArray[np.intp], plain: Floats, inputs: Floats, n_factors: int, history: HistorySummary
    ) -> "Pool":
        """`plain` is the logarithm of each item's plain score, and `inputs` those of the raw scores.

        `inputs` has the shape inputs × items. Its first `n_factors` rows are factors, the rest variants.
        """
        views, best_scores = _views(np.ascontiguousarray(inputs))
        idle_hours = math.inf if math.isnan(history.idle_seconds) else history.idle_seconds / 3600
        lengths = np.log1p([history.length, idle_hours])
        evidence = np.concatenate([lengths[:1], best_scores[:n_factors], lengths[1:]])
        return cls(items, np.maximum(plain - plain[:1], LOWEST_PLAIN), views, evidence)

    def with_inputs(self, inputs: NDArray[np.intp]) -> "Pool":
        """The pool as a blend sees it that has only the inputs with these ascending numbers."""
        n_factors, length_and_idle = len(self.evidence) - 2, self.evidence[[0, -1]]
        evidence = np.insert(length_and_idle, 1, self.evidence[1 + inputs[inputs < n_factors]])
        return self._replace(
            views=self.views[np.ravel(VIEWS * inputs[:, None] + range(VIEWS))], evidence=evidence
        )

    @property
    def history_length(self) -> int:
        return round(float(np.expm1(self.evidence[0])))


@compiled
def _views(inputs: Floats) -> tuple[Floats, Floats]:
    """Returns each input's two views of each item, and its best score, which is −∞ if all are alike.

    The views are the item's share of the best score, and its reciprocal rank. Equal scores share their best
    rank. A pool is so short that comparing all pairs is quicker than sorting.
    """
    n_inputs, n_items = inputs.shape
    views, best_scores = np.zeros((VIEWS * n_inputs, n_items)), np.full(n_inputs, -np.inf)
    of_ranks = np.empty(n_items)
    for n_better in range(n_items):
        of_ranks[n_better] = _view(1 / (1 + n_better))
    for row in range(n_inputs):
        scores, best, worst = inputs[row], -np.inf, np.inf
        for score in scores:
            best, worst = max(best, score), min(worst, score)
        if best <= worst:
            continue
        best_scores[row] = best
        for item in range(n_items):
            own = scores[item]
            share = math.exp(own - best) if own - best > -800 else 0.0  # A lower exponent gives 0 slowly.
            views[VIEWS * row, item] = _view(share) if share else 0.0
            if share > 1e-100:
                n_better = 0
                for other in range(n_items):
                    n_better += int(scores[other] > own)
                views[VIEWS * row + 1, item] = of_ranks[n_better]
    return views, best_scores


@compiled_inner
def _view(share: float) -> float:
    """Raises the share to VIEW_FLOOR, and maps its logarithm to the range from 0 to 1."""
    return math.log1p(share * (1 / VIEW_FLOOR - 1)) / -math.log(VIEW_FLOOR)


def standardised(evidence: Floats, centres: Floats, spreads: Floats) -> Floats:
    """The evidence that has coefficients, in standard deviations from its mean."""
    deviations: Floats = (evidence[: len(centres)] - centres) / spreads
    return np.minimum(np.maximum(deviations, -MOST_SPREADS), MOST_SPREADS)  # `clip` takes longer.


class Reorderer:
    """Applies an adaptive blend's coefficients to pools."""

    def __init__(self, coefficients: Coefficients) -> None:
        self.coefficients = coefficients
        self._centres, self._spreads = np.array(coefficients.centres), np.array(coefficients.spreads)
        self._linear, self._pairs = np.array(coefficients.linear)[:, None], np.array(coefficients.pairs)
        self._evidence = np.array(coefficients.evidence)

    def scores(self, pool: Pool) -> Floats:
        """The logarithm of each item's score. It is rounded, so that alike items tie and keep their order."""
        terms = self._exponents(pool, pool.views) * pool.views
        scores: Floats = self.coefficients.plain * pool.plain + terms.sum(axis=0)
        return scores.round(9)

    def shares(self, pool: Pool, plain_terms: Mapping[str, Floats], names: Sequence[str]) -> Floats:
        """Each named factor's share in lifting each item above the pool's average item, as names × items.

        `plain_terms` has each factor's term in the logarithm of the items' plain scores.
        """
        lifts, size = np.zeros((len(names), len(pool.items))), max(len(pool.items), 1)
        for name, term in plain_terms.items():
            lifts[names.index(name)] = self.coefficients.plain * (term - term.sum() / size)
        mean = pool.views.sum(axis=1, keepdims=True) / size
        terms = self._exponents(pool, pool.views + mean) * (pool.views - mean)  # as a² − b² = (a + b)(a − b)
        for n, (name, _) in enumerate(self.coefficients.inputs):
            lifts[names.index(name)] += terms[VIEWS * n : VIEWS * (n + 1)].sum(axis=0)
        lifts = np.maximum(lifts, 0)
        shares: Floats = lifts / np.maximum(lifts.sum(axis=0), 1e-12)
        return shares

    def _exponents(self, pool: Pool, views: Floats) -> Floats:
        """Each view's exponent for each item. It moves with the evidence and with the item's other views."""
        exponents, n_paired = self._linear.repeat(len(pool.items), axis=1), len(self._pairs)
        moved = self._evidence @ standardised(pool.evidence, self._centres, self._spreads)
        exponents[:n_paired] += moved[:, None] + self._pairs @ views[:n_paired]
        return exponents


def best_first(scores: Floats) -> NDArray[np.intp]:
    return np.argsort(-scores, kind="stable")


def reordered(plain_ranks: NDArray[np.int32], pool_scores: Floats) -> NDArray[np.int32]:
    """Turns some items' ranks under the plain blend into those once the pool is sorted by its scores."""
    ranks, in_pool = plain_ranks.copy(), plain_ranks < len(pool_scores)
    ranks[in_pool] = best_first(pool_scores).argsort()[ranks[in_pool]]
    return ranks
