"""CMA-ES over the square roots of the weights and one continuous axis for each list."""

import warnings

import numpy as np

from tuner.ranking.blend import Floats
from tuner.ranking.lanes import LANES
from tuner.search.space import Brief, Sampler, Space
from tuner.weights import WeightSet

with warnings.catch_warnings(action="ignore"):  # it misses matplotlib
    import cma

WEIGHT_SPREAD, AXIS_SPREAD = 0.15, 0.25
EVEN_SHARE = 0.3  # of the first mean; at a weight of 0 its square root would have no side to prefer
PATIENCE = 8  # generations without a better score before a restart


def sample(brief: Brief) -> Sampler:
    space, best, best_score = brief.space, brief.start, -1.0
    while True:
        strategy = _strategy(space, best, brief.random)
        record, stale = -1.0, 0
        while stale < PATIENCE:
            vectors = strategy.ask()
            points = [_decode(space, vector) for vector in vectors]
            scores = yield points
            strategy.tell(vectors, [-score for score in scores])
            top = max(scores)
            record, stale = (top, 0) if top > record else (record, stale + 1)
            if top > best_score:
                best, best_score = points[scores.index(top)], top


def _strategy(space: Space, centre: WeightSet, random: np.random.Generator) -> "cma.CMAEvolutionStrategy":
    n = len(space.factors)
    roots = [np.sqrt((1 - EVEN_SHARE) * centre.weights[name] + EVEN_SHARE / n) for name in space.factors]
    places = [(axis.index_in(centre) + 0.5) / len(axis.values) for axis in space.axes]
    options = {
        "popsize": LANES,
        "CMA_stds": [WEIGHT_SPREAD] * n + [AXIS_SPREAD] * len(places),
        # Our own generator: pycma would reseed NumPy's global one.
        "seed": np.nan,
        "randn": lambda *shape: random.standard_normal(shape),
        # No output, and no files read or written.
        "verbose": -9,
        "verb_log": 0,
        "signals_filename": "",
    }
    return cma.CMAEvolutionStrategy(roots + places, 1.0, options)


def _decode(space: Space, vector: Floats) -> WeightSet:
    """Squares and mirrors make every vector valid, so the strategy needs no bounds."""
    numbers, n = vector.tolist(), len(space.factors)
    indices = [
        min(int(abs((place + 1) % 2 - 1) * len(axis.values)), len(axis.values) - 1)
        for axis, place in zip(space.axes, numbers[n:], strict=True)
    ]
    return space.point([root * root for root in numbers[:n]], indices)
