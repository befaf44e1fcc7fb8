"""The adaptive blend's order of one user's best items. Fitting, testing and serving all get it here."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.ranking.blend import Floats, top_items
from tuner.ranking.scaling import LAST, UNITS_PER_NAT, LogScores, Scaling
from tuner.spec.adaptive import VIEWS, Adaptive
from tuner.spec.weights import WEIGHT_STEPS

UNSCALED = Scaling("global", 0.0, 1.0)  # its log scores are log(x − lo)
VIEW_FLOOR = 0.01
MOST_BEHIND = 10  # in nats: without a floor, the plain blend's logarithm has no bound
MOST_SPREADS = 2


class Pool(NamedTuple):
    """What the adaptive blend sees of the plain blend's best items."""

    items: NDArray[np.intp]  # best first
    plain: Floats  # the logarithm of each one's share of the best score
    views: Floats  # VIEWS rows for each input × items, from 0 to 1
    signs: Floats  # of evidence: the logarithms of 1 + the history's length, and of each input's best score

    @classmethod
    def of(cls, blended: Floats, unscaled: LogScores, history_length: int, top: int) -> "Pool":
        """`unscaled` is inputs × all items, under UNSCALED."""
        items = top_items(blended, top)
        items = items[blended[items] > LAST]  # a d of 0 stays a veto
        plain = (blended[items] - blended[items[:1]]) / (UNITS_PER_NAT * WEIGHT_STEPS)
        logs = unscaled[:, items]
        best = logs.max(axis=1, initial=-np.inf, keepdims=True)
        has_opinion = best > logs.min(axis=1, initial=np.inf, keepdims=True)
        shares = np.exp((logs.astype(np.float64) - best) / UNITS_PER_NAT) * has_opinion
        ranks = 1 + np.array([row.searchsorted(own) for row, own in zip(np.sort(-logs), -logs, strict=True)])
        both = np.stack([shares, (shares > 1e-100) / ranks], axis=1).reshape(VIEWS * len(logs), len(items))
        views = np.log1p(both * (1 / VIEW_FLOOR - 1)) / -np.log(VIEW_FLOOR)
        signs = np.append(np.log1p(history_length), np.where(has_opinion, best / UNITS_PER_NAT, -np.inf))
        return cls(items, np.maximum(plain, -MOST_BEHIND), views, signs)


def evidence_of(signs: Floats, centres: Floats, spreads: Floats) -> Floats:
    """For one user, or for a row each."""
    evidence: Floats = (signs[..., : len(centres)] - centres) / spreads
    return evidence.clip(-MOST_SPREADS, MOST_SPREADS)


class Reorderer:
    def __init__(self, adaptive: Adaptive) -> None:
        self.adaptive = adaptive
        self._centres, self._spreads = np.array(adaptive.centres), np.array(adaptive.spreads)
        self._linear, self._pairs = np.array(adaptive.linear)[:, None], np.array(adaptive.pairs)
        self._evidence = np.array(adaptive.evidence)

    def scores(self, pool: Pool) -> Floats:
        """In log space. Rounded, so that items which are alike tie, and keep the plain blend's order."""
        terms = self._exponents(pool, pool.views) * pool.views
        scores: Floats = self.adaptive.plain * pool.plain + terms.sum(axis=0)
        return scores.round(9)

    def shares(self, pool: Pool, plain_parts: Mapping[str, Floats], names: Sequence[str]) -> Floats:
        """Each named factor's part in lifting an item above one with the pool's mean views.

        `plain_parts` has each factor's weight in steps, times its log scores of the pool's items.
        """
        lifts, size = np.zeros((len(names), len(pool.items))), max(len(pool.items), 1)
        for name, part in plain_parts.items():
            nats = (part - part.sum() / size) / (UNITS_PER_NAT * WEIGHT_STEPS)
            lifts[names.index(name)] = self.adaptive.plain * nats
        mean = pool.views.sum(axis=1, keepdims=True) / size
        terms = self._exponents(pool, pool.views + mean) * (pool.views - mean)  # as a² − b² = (a + b)(a − b)
        for n, (name, _) in enumerate(self.adaptive.inputs):
            lifts[names.index(name)] += terms[VIEWS * n : VIEWS * (n + 1)].sum(axis=0)
        lifts = np.maximum(lifts, 0)
        shares: Floats = lifts / np.maximum(lifts.sum(axis=0), 1e-12)
        return shares

    def _exponents(self, pool: Pool, views: Floats) -> Floats:
        """Of each view, for each item. They move with the evidence and with the item's other views."""
        exponents, n_core = self._linear.repeat(len(pool.items), axis=1), len(self._pairs)
        moved = self._evidence @ evidence_of(pool.signs, self._centres, self._spreads)
        exponents[:n_core] += moved[:, None] + self._pairs @ views[:n_core]
        return exponents


def best_first(scores: Floats) -> NDArray[np.intp]:
    return np.argsort(-scores, kind="stable")
