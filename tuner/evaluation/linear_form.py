"""The adaptive blend as a linear score, which is the form that it is fitted in."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from tuner.evaluation.softmax import Fold
from tuner.ranking.adaptive import Pool, Reorderer, best_first, evidence_of
from tuner.ranking.blend import Floats
from tuner.spec.adaptive import VIEWS, Adaptive

MOST_HELD = 20  # of one user
LEAST_SPREAD = 0.5  # or the drift of a score that is alike for all users would pass for evidence
EVIDENCE_SCALE = 0.3  # penalises its terms more


class LinearForm:
    """Its features are the plain score, the views, their products, and a mark for each `lucky` item."""

    def __init__(
        self, blank: Adaptive, pools: Sequence[Pool], are_personal: Sequence[bool], lucky: NDArray[np.intp]
    ) -> None:
        self.lucky = lucky
        self.scales = EVIDENCE_SCALE * np.array([True, *are_personal])
        self.blank, self.n_core = blank, VIEWS * len(blank.factors)
        signs = np.ma.masked_invalid([pool.signs[: 1 + len(blank.factors)] for pool in pools])
        self.centres = rounded(signs.mean(axis=0).filled(0))
        self.spreads = rounded(np.maximum(signs.std(axis=0).filled(0), LEAST_SPREAD))
        self.pairs = np.triu_indices(self.n_core)
        self.ends = np.cumsum([1, len(pools[0].views), self.n_core * len(self.centres), len(self.pairs[0])])

    def fold(self, pools: Sequence[Pool], held: Sequence[tuple[NDArray[np.int32], Floats]]) -> Fold:
        """`held` has each user's held-out items: their ranks under the plain blend, and their grades."""
        width = max(1, *(len(pool.items) for pool in pools))
        features = np.zeros((len(pools), width, self.ends[-1] + len(self.lucky)), np.float32)
        grades, places, weights = np.full((len(pools), width), np.inf), [], []
        for pool, (ranks, own), rows, graded in zip(pools, held, features, grades, strict=True):
            pooled = np.flatnonzero(ranks < (length := len(pool.items)))
            if length:
                rows[:length] = self._features(pool)
            graded[:length] = 0
            graded[ranks[pooled]] = own[pooled]
            kept = pooled[best_first(own[pooled])[:MOST_HELD]]
            places.append(ranks[kept])
            # One user's items say less than as many users' would.
            weights.append(own[kept] / own.max() / np.sqrt(max(len(kept), 1)))
        users, at = (
            np.arange(len(pools)).repeat(list(map(len, places))),
            np.concatenate(places).astype(np.intp),
        )
        contest = (grades[users] < grades[users, at, None]) | (np.arange(width) == at[:, None])
        return Fold(features, users, at, contest, np.concatenate(weights))

    def ridge(self, penalty: float, of_luck: float) -> Floats:
        """The plain score is spared, so a strong penalty leaves the order that it gives."""
        return np.repeat([0.01, penalty, of_luck], [1, self.ends[-1] - 1, len(self.lucky)])

    def adaptive(self, coefficients: Floats) -> Adaptive:
        plain, linear, evidence, upper, _ = np.split(coefficients, self.ends)
        pairs = np.zeros((self.n_core, self.n_core))
        pairs[self.pairs] = upper
        arrays = {
            "centres": self.centres,
            "spreads": self.spreads,
            "plain": plain[0],
            "linear": linear,
            "evidence": evidence.reshape(self.n_core, -1) * self.scales,
            "pairs": (pairs + pairs.T) / 2,
        }
        return Adaptive.model_validate(dict(self.blank) | {k: rounded(a).tolist() for k, a in arrays.items()})

    def scores(self, coefficients: Floats) -> Callable[[Pool], Floats]:
        """Those of the blend that the coefficients give, with the window's luck."""
        reorderer, luck = Reorderer(self.adaptive(coefficients)), coefficients[self.ends[-1] :]
        return lambda pool: reorderer.scores(pool) + luck @ (self.lucky[:, None] == pool.items)

    def _features(self, pool: Pool) -> NDArray[np.float32]:
        """Items × features. Centred, which changes no order and spares float32's digits."""
        core = pool.views[: self.n_core].astype(np.float32)
        evidence = (evidence_of(pool.signs, self.centres, self.spreads) * self.scales).astype(np.float32)
        moved = (core[:, None] * evidence[:, None]).reshape(-1, len(pool.items))
        rows = [pool.plain[None], pool.views, moved, core[self.pairs[0]] * core[self.pairs[1]]]
        features = np.concatenate([*rows, self.lucky[:, None] == pool.items], dtype=np.float32)
        features -= features.mean(axis=1, keepdims=True)
        return features.T


def rounded(numbers: Floats) -> Floats:
    return np.round(numbers, 4) + 0.0
