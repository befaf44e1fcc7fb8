"""A generation's weight vectors, or lanes, laid out for the counting loop.

That loop works with gaps: a lane's threshold less a rival's score, summed in float32. The threshold is the
held-out item's score plus a margin for the rounding. So a negative gap surely beats the item, a gap of two
margins or more surely loses, and one between is too close to call.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, float64, int32, uint32

from factors.compiled import compiled_inner
from factors.data import Floats, Indices
from tuner.ranking.kernel.tree import COLUMNS, FANOUT, Words
from tuner.ranking.kernel.vectors import above, add, add_product, larger, load, narrowed, splat, store
from tuner.ranking.scaling import LAST, LogScores
from tuner.spec.weights import WEIGHT_STEPS

LANES = 32  # the most weight vectors in a generation: a bit for each fits in a word
MOST_SHARED = 4  # columns that all lanes read, and that stay in registers meanwhile

# Where each row of `Generation.lanes` starts. It has a word for each lane, and weights are negated float32.
AHEAD = 0  # how many rivals beat the held-out item so far
THRESHOLD = LANES
SHARED = 2 * LANES  # a row of weights for each shared column
OTHERS = SHARED + MOST_SHARED * LANES  # for each other factor, a row of places and one of weights; then zeros


class Generation(NamedTuple):
    """Up to LANES weight vectors. A column's place is its position in a node's row of the tree's table."""

    n_lanes: int
    lanes: Words
    shared: Words  # the places of the shared columns
    used: Words  # the places that any lane reads
    weights: Floats  # (used places, LANES)
    rounding: float  # the most that a gap can be off, for each unit of the highest log score
    own_scores: Floats  # the held-out item's score in each lane

    @classmethod
    def of(cls, columns: Indices, weights: Floats) -> "Generation":
        """Lays out `columns` and `weights`, which both have shape (lanes, factors)."""
        n_lanes, n_factors = weights.shape
        places, rough = (COLUMNS + columns.T).astype(uint32), (-weights.T).astype(float32).view(uint32)
        alike = np.flatnonzero((places == places[:, :1]).all(axis=1)).tolist()
        shared = alike[: min(MOST_SHARED, n_factors - 1)]  # the loop expects at least one other
        others = [factor for factor in range(n_factors) if factor not in shared]
        lanes = np.zeros((OTHERS // LANES + 2 * len(others) + 1, LANES), uint32)
        rows = lanes[:, :n_lanes]
        rows[SHARED // LANES :][: len(shared)] = rough[shared]
        rows[OTHERS // LANES : -1 : 2], rows[OTHERS // LANES + 1 :: 2] = places[others], rough[others]
        used = np.unique(places)
        exact = np.zeros((len(used), LANES))
        exact[np.searchsorted(used, places), np.arange(n_lanes)] = weights.T
        # Each term rounds as a product, and again in a sum that can be twice the highest score.
        rounding = (3 * n_factors + 2) * 2.0**-24 * WEIGHT_STEPS
        return cls(n_lanes, lanes.ravel(), places[shared, 0], used, exact, rounding, np.empty(LANES))


@compiled_inner
def aim_at(
    generation: Generation, log_scores: LogScores, bottoms: LogScores, margin: float
) -> tuple[int, int]:
    """Starts the count for a held-out item. `log_scores` and `bottoms` have shape (columns,).

    Returns two sets of lanes, as bits: those in which no item can score less than it, and those in which its
    product is 0.
    """
    last = zeroed = 0
    for first in range(0, LANES, FANOUT):
        score = least = splat(0.0)
        for n, place in enumerate(generation.used):
            weights, column = load(generation.weights, n * LANES + first, float64), uint32(place - COLUMNS)
            score = add_product(score, weights, splat(float64(log_scores[column])))
            least = add_product(least, weights, splat(float64(bottoms[column])))
        score = larger(score, splat(LAST))
        store(generation.own_scores, first, score)
        store(generation.lanes, THRESHOLD + first, narrowed(add(score, splat(margin))))
        store(generation.lanes, AHEAD + first, splat(int32(0)))
        last |= int(~above(score, larger(least, splat(LAST)))) << first
        zeroed |= int(~above(score, splat(LAST))) << first
    return last, zeroed
